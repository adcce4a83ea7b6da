//! The built-in ops. Each file holds ops and the [`RawTensor`](crate::RawTensor) methods that put
//! the inputs in the layout that the kernel wants and apply them.

mod adam;
mod assemble;
mod batch_norm;
mod conv;
mod conv_window;
mod elementwise;
mod matmul;
mod norm;
mod overwrite;
mod random;
mod resample;
mod sum;

pub use batch_norm::{Moments, Normalisation};
pub use conv::Epilogue;
pub use conv_window::ConvWindow;
pub use random::Draw;
pub use resample::PoolWindow;
