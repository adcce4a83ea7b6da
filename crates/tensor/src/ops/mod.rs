//! The ops. Each file has all that is true of its own: the [`Tensor`](crate::Tensor) method, the axes,
//! the gradient rule, the plan and the launches. In a rule, `g` is the gradient of the result.
//!
//! What this module exports is for layers and losses: the fused forms that `Tensor` has no method for.

mod arrange;
mod attention;
mod attention_options;
mod batch_norm;
pub(crate) mod blend;
mod concat;
mod conv;
mod conv1d;
mod conv_op;
mod conv_options;
mod convert;
mod create;
mod cross_entropy;
mod dropout;
mod elementwise;
mod fold;
mod functions;
mod group_norm;
mod instance_norm;
mod linear_cross_entropy;
mod lookup;
mod matmul;
mod max_pool;
pub(crate) mod moments;
mod norm;
mod operators;
mod own;
mod resize;
mod rotary;
mod rows;
mod scan;
mod sort;
mod squares;
mod statistics;
mod sum;
mod update;
mod upsample;
mod view;

pub use arrange::PadWith;
pub use attention_options::{AttentionOptions, has_ambiguous_mask};
pub use batch_norm::{Rectifier, batch_norm};
pub(crate) use concat::CopyWindow;
pub use conv::{Epilogue, conv_transpose2d, conv2d, convolve};
pub use conv_options::ConvOptions;
pub use conv1d::{conv_transpose1d, conv1d};
pub use cross_entropy::cross_entropy;
pub use functions::huber;
pub use instance_norm::instance_norm;
pub use linear_cross_entropy::linear_cross_entropy;
pub use matmul::product_in_f32;
pub use max_pool::{PoolWindow, max_pool};
pub use own::{Arrays, Kernel};
pub use resize::{Resizing, resize};
pub use rotary::Rotation;
