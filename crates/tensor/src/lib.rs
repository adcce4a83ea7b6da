//! Plimsoll's raw tensors, ops and devices. Programs use the `plimsoll` crate instead.
//!
//! A [`RawTensor`] is a [`Layout`] over shared storage and knows nothing of gradients. Every
//! computation is an [`Op`], and every op runs through [`Device::apply`] or [`Device::update`].

mod apply;
mod axes;
mod axis;
mod backward;
mod bucket;
mod context;
mod create;
mod device;
mod display;
mod dtype;
mod elements;
mod error;
pub mod follow;
mod free;
mod graph;
mod indices;
mod label;
mod launch;
mod layout;
mod ledger;
mod notice;
mod op;
mod open;
mod operand;
mod operators;
mod ops;
mod options;
mod pieces;
mod pin;
mod rank;
mod raw;
mod rehearsal;
mod residency;
mod rules;
mod scope;
mod shortage;
mod size;
mod state;
mod storage;
mod tensor;
mod transfer;
mod widening;

pub use axes::{Axes, Index, IndexKind, Linear};
pub use axis::{Axis, Position};
pub use backward::Gradients;
pub use bucket::Bucket;
pub use context::{
    MicroBatchScope, eval_mode, frozen_statistics, is_training, manual_seed, no_grad, random_calls,
    sample_keys, shared_by_batch, train_mode,
};
pub use device::Device;
pub use dtype::{DType, Element};
pub use elements::{Elements, ElementsMut};
pub use error::{Error, Result};
pub use follow::couple_samples;
pub use graph::graph_time;
pub use label::{Label, watch_layers};
pub use layout::{Layout, Order, broadcast_shapes};
pub use op::{CpuLaunch, CudaLaunch, Op, Plan};
pub use operand::Operand;
pub use ops::{
    Arrays, Attending, ConvWindow, Epilogue, GroupNormalisation, Kernel, Moments, Normalisation,
    PoolWindow, Resizing, SavedLogits, curve_name, fold_name, unary_name,
};
pub use options::{DeviceKind, DeviceOptions, MemoryLimit, Precision};
pub use pieces::Sink;
pub use plimsoll_alloc::Usage;
pub use plimsoll_cpu::{
    AdamStep, Attention, Binary, Curve, Descent, Direction, Distribution, Draw, Fold, Formula,
    PaddingMode, RowFunction, RowNorm, Unary, random_bits,
};
pub use plimsoll_cuda::{CudaKernel, Fault, Nccl};
pub use rank::Rank;
pub use raw::RawTensor;
pub use rehearsal::{Demand, LargestOp, PausedRehearsal};
pub use residency::{Evictions, Staging};
pub use rules::{AttentionOptions, ConvEpilogue, ConvOptions, PadWith};
pub use scope::{Evictable, current_layer, in_layer, is_rehearsing, peek, scoped};
pub use size::Size2d;
pub use state::{
    Buffer, Counter, Parameter, PreparedTransaction, RunningStatistics, Sighting, Stash,
    Transaction,
};
pub use tensor::Tensor;

#[doc(hidden)]
pub use notice::{from_this_rank, print_unless_subscribed};

/// Locks a cell whose value is whole at every moment, so a panic elsewhere cannot have spoilt it.
pub fn lock<T>(cell: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    cell.lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Bytes, as messages show them.
pub fn size(bytes: usize) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes as u64)
}
