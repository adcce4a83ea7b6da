//! Plimsoll's raw tensors, ops and devices. Programs use the `plimsoll` crate instead.
//!
//! A [`RawTensor`] is a [`Layout`] over shared storage and knows nothing of gradients. Every
//! computation is an [`Op`], and every op runs through [`Device::apply`] or [`Device::update`].

mod apply;
mod device;
mod dtype;
mod error;
mod launch;
mod layout;
mod notice;
mod op;
mod open;
mod ops;
mod options;
mod pin;
mod raw;
mod storage;
mod transfer;

pub use device::Device;
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use layout::{Layout, Order};
pub use op::{CpuLaunch, CudaLaunch, Op, Plan};
pub use ops::{ConvWindow, Draw};
pub use options::{DeviceKind, DeviceOptions, MemoryLimit, Precision};
pub use plimsoll_alloc::Usage;
pub use plimsoll_cpu::{AdamStep, Binary, Distribution, PaddingMode, Unary, random_bits};
pub use plimsoll_cuda::Fault;
pub use raw::RawTensor;

#[doc(hidden)]
pub use notice::print_unless_subscribed;
