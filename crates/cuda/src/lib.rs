//! Plimsoll's kernels and memory on NVIDIA GPUs. They work on ranges of device memory and know
//! nothing of tensors.
//!
//! The driver and NVIDIA's libraries are loaded at run time, so building needs no toolkit, and a
//! machine without them gets an [`Error`]. Every kernel is a method of [`Gpu`], computes what the
//! method of that name in `plimsoll_cpu` does, and keeps these rules:
//!
//! - It is queued on one stream, and returns without waiting.
//! - Working memory is the caller's `scratch`, sized in `f32` elements by the matching `_scratch`
//!   method. Where that takes a bound, less scratch gives a slower algorithm, and none is enough.
//! - The same arguments and size of scratch give the same bits on the same card and libraries.
//! - A [`Span`] of the wrong length is a bug in the caller, and panics before anything is queued.

#![allow(unsafe_code)]

mod api;
mod card;
mod compile;
mod context;
mod cudnn;
mod driver_heap;
mod error;
mod gpu;
mod memory;
mod module;
mod nccl;
mod ops;
mod own_kernel;
mod pages;
mod search;
mod source;
mod span;
mod transfer;

pub use card::{Card, driver_version};
pub use compile::Compiler;
pub use driver_heap::{DriverBlock, DriverHeap};
pub use error::{Error, Fault, Result};
pub use gpu::{Gpu, Products};
pub use nccl::Nccl;
pub use ops::AttentionInputs;
pub use ops::Strided;
pub use own_kernel::CudaKernel;
pub use search::{Installed, Library};
pub use source::kernel_source;
pub use span::{Format, Span};
pub use transfer::HostBuffer;
