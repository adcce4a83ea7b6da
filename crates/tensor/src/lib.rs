//! Plimsoll's tensor, its ops, and the devices that they run on. Programs use the `plimsoll` crate instead.
//!
//! A [`Tensor`] is a [`RawTensor`] and its place in the graph. A raw tensor is a [`Layout`] over shared
//! storage. Every computation is an [`Op`], and runs through [`Device::apply`] or [`Device::update`].

// `#[locate_errors]` names this crate.
extern crate self as plimsoll_tensor;

mod apply;
mod axes;
mod bucket;
mod context;
mod device;
mod dtype;
mod elements;
mod error;
pub mod follow;
mod free;
mod fusion;
mod indices;
mod label;
mod launch;
mod layout;
mod ledger;
mod location;
pub mod math;
mod notice;
mod op;
mod open;
pub mod ops;
mod options;
mod pieces;
mod pin;
mod random_stream;
pub mod rank;
mod raw;
mod rehearsal;
mod residency;
mod setting;
mod shortage;
mod state;
mod storage;
mod tensor;
mod tiling;
mod transfer;
mod widening;

pub use axes::Axes;
use axes::{IndexKind, Linear};
pub use bucket::Bucket;
pub use context::{
    Evictable, enable_grad, eval_mode, frozen_statistics, is_training, no_grad, train_mode,
};
pub use device::Device;
pub use dtype::{DType, Element};
pub use elements::{Elements, ElementsMut};
pub use error::{Error, Result};
pub use follow::couple_samples;
pub use label::{Label, watch_layers};
pub use layout::{Layout, Order};
pub use location::located;
pub use notice::{from_this_rank, print_unless_subscribed};
pub use op::{CpuLaunch, CudaLaunch, Op, Plan};
pub use ops::{
    Arrays, AttentionOptions, ConvOptions, GridSampling, INFER, Indexer, Indexers, Interpolation,
    Kernel, PadWith, Rotation,
};
pub use options::{DeviceKind, DeviceOptions, MemoryLimit, Precision};
pub use pieces::Sink;
pub use plimsoll_alloc::Usage;
use plimsoll_cpu::Draw;
pub use plimsoll_cpu::{AdamStep, Descent, Direction, PaddingMode, random_bits};
pub use plimsoll_cuda::{CudaKernel, Fault, Nccl};
pub use plimsoll_derive::locate_errors;
pub use random_stream::{MicroBatchScope, manual_seed, random_calls, sample_keys, shared_by_batch};
pub use rank::Rank;
pub use raw::RawTensor;
pub use rehearsal::{Demand, LargestOp, is_rehearsing, measure, rehearse};
pub use residency::{Evictions, Memory, SourceFile, more_room};
pub use setting::{Setting, name_flags};
pub use state::{
    Buffer, Counter, Observation, Parameter, ParameterCell, PreparedTransaction, RunningStatistics,
    Stash, Transaction,
};
pub use tensor::{
    Axis, GradOptions, Gradients, Operand, Position, Sides, Size2d, Size3d, Tensor, accumulation,
    check_teaches, grad,
};
pub use tiling::Staging;
use tiling::{Index, Indices, Reach, Rows, Tile};

/// Locks a cell whose value is whole at every moment, so a panic elsewhere cannot have spoilt it.
pub fn lock<T>(cell: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    cell.lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Bytes, as messages show them.
pub fn size(bytes: usize) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes as u64)
}
