//! The built-in ops. Each file holds ops and the [`RawTensor`](crate::RawTensor) methods that put
//! the inputs in the layout that the kernel wants and apply them.

/// The methods of an op whose kernels take tensors of every type as they are.
macro_rules! takes_every_type {
    () => {
        fn takes(&self, _: usize, _: crate::DType) -> bool {
            true
        }

        fn cpu_takes_half(&self, _: usize) -> bool {
            true
        }

        fn cuda_takes_half(&self, _: usize) -> bool {
            true
        }
    };
}

mod assemble;
mod attention;
mod batch_norm;
mod conv;
mod conv_window;
mod cross_entropy;
mod curves;
mod elementwise;
mod filter;
mod formula;
mod group_norm;
mod lanes;
mod lookup;
mod matmul;
mod norm;
mod overwrite;
mod own;
mod random;
mod resample;
mod rows;
mod sum;
mod update;

pub use attention::Attending;
pub use batch_norm::{Moments, Normalisation};
pub use conv::Epilogue;
pub use conv_window::ConvWindow;
pub use cross_entropy::SavedLogits;
pub use curves::curve_name;
pub use elementwise::unary_name;
pub use filter::Resizing;
pub use group_norm::GroupNormalisation;
pub use lanes::fold_name;
pub use own::{Arrays, Kernel};
pub use resample::PoolWindow;
