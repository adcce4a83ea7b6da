//! A deep-learning training framework whose runs do not die of running out of memory.
//!
//! A [`Trainer`] runs each step as a transaction. When memory runs out it frees cached blocks,
//! halves the micro-batch, tries again, and accumulates gradients to keep the effective batch.
//! When one sample is too much, or splitting would change the result, tensors are recomputed and offloaded, in any loop.
//!
//! ```
//! use plimsoll::DeviceKind;
//! use plimsoll::nn::{Linear, Sequential, Tanh};
//! use plimsoll::prelude::*;
//!
//! # fn main() -> plimsoll::Result<()> {
//! let options = DeviceOptions::new(DeviceKind::Cpu).memory_limit("4MiB".parse()?);
//! let device = Device::open(&options.threads(2))?;
//! let model = Sequential::new()
//!     .then(Linear::new(1, 128, &device)?)
//!     .then(Tanh)
//!     .then(Linear::new(128, 1, &device)?);
//! let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
//! let optimizer = trainer.optimizer(Adam::new(0.01), &model)?;
//!
//! // The activations of these 4,096 samples do not fit in 4 MiB.
//! let x = Tensor::uniform(-1.0, 1.0, &[4096, 1], &device)?;
//! let batch = (x.clone(), x.square()?);
//! for number in 1..=200 {
//!     let report = trainer.step(&batch, |step, (x, y)| {
//!         step.minimize(&optimizer, [("error", loss::mse(&model.forward(x)?, y)?)])
//!     })?;
//!     assert!(report.micro_batch < 4096);
//!     assert!(number < 200 || report.loss("error") < Some(0.01));
//! }
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

pub use plimsoll_nn::{
    Apply, Layer, LayerSummary, LoadReport, Misshapen, Module, Summary, Walk, WeightFile, loss,
    math, model,
};
pub use plimsoll_tensor::{
    AttentionOptions, Axis, Buffer, ConvOptions, GradOptions, Gradients, GridSampling, INFER,
    Indexer, Indexers, Interpolation, Label, Operand, PadWith, PaddingMode, Parameter, Position,
    Size2d, Size3d, Stash, Tensor, couple_samples, enable_grad, eval_mode, frozen_statistics, grad,
    is_training, manual_seed, no_grad, shared_by_batch, train_mode,
};
pub use plimsoll_tensor::{
    DType, Device, DeviceKind, DeviceOptions, Element, Error, Fault, MemoryLimit, Precision, Rank,
    Result,
};
pub use plimsoll_trainer::{
    Adam, AdamW, DryRun, Optimizer, OptimizerId, RmsProp, Schedule, Sgd, Step, StepReport, Trainer,
    TrainerOptions, wait_for_ranks,
};

#[doc(hidden)]
pub use plimsoll_tensor::math as math_terms;

#[cfg(feature = "program")]
#[doc(inline)]
pub use plimsoll_run as program;

/// What most programs need: `use plimsoll::prelude::*`.
pub mod prelude {
    pub use crate::{
        Adam, AdamW, Apply, Buffer, DType, Device, DeviceOptions, Error, INFER, Layer, Module,
        Parameter, Result, RmsProp, Schedule, Sgd, Tensor, Trainer, TrainerOptions, eval_mode,
        is_training, loss, math, model, nn, no_grad,
    };
}

/// Layers, with PyTorch's defaults, initial values and parameter names.
pub mod nn {
    #[doc(inline)]
    pub use plimsoll_nn::init;
    pub use plimsoll_nn::layers::{
        AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AvgPool1d, AvgPool2d, AvgPool3d,
        BatchNorm1d, BatchNorm2d, BatchNorm3d, Conv1d, Conv2d, Conv3d, ConvTranspose1d,
        ConvTranspose2d, ConvTranspose3d, DropPath, Dropout, Embedding, Flatten, Gelu, GroupNorm,
        Gru, Identity, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d, KeyValueCache, LayerNorm,
        LeakyRelu, Linear, Lora, Lstm, MaxPool1d, MaxPool2d, MaxPool3d, MultiheadAttention,
        PixelShuffle, PixelUnshuffle, Relu, RmsNorm, Rotary, Sampler, Sequential, Sigmoid, Silu,
        Softmax, Tanh, Upsample,
    };
    pub use plimsoll_tensor::Rotation;
    pub use plimsoll_trainer::ImagePool;
}

/// Ops of your own. See [`Tensor::from_kernel`] and [`Tensor::with_gradient`].
pub mod ops {
    pub use plimsoll_tensor::{Arrays, Axes, CudaKernel, Kernel};
}

/// Parameter groups, plateaus, and optimizers of your own.
pub mod optim {
    pub use plimsoll_trainer::optim::{Group, Plateau, Settings, Update, UpdateRule};
}

/// Pictures, data sets, batches and the prefetching loader.
pub mod data {
    pub use plimsoll_data::{
        Batch, Batches, Dataset, Loader, Random, Sample, Share, Shares, from_fn,
    };
    #[cfg(feature = "pictures")]
    pub use plimsoll_data::{ClassFolders, Image, ImageFolder, Mask, PixelRange};
    #[cfg(feature = "pictures")]
    #[doc(inline)]
    pub use plimsoll_data::{mnist, transforms};
}

/// Compares allocators, your own among them, on recorded traces. It needs the `replay` feature.
#[cfg(feature = "replay")]
#[doc(inline)]
pub use plimsoll_replay as replay;

/// The allocator behind a [`Device`], and its books.
pub mod memory {
    pub use plimsoll_alloc::{Allocator, Cause, OutOfMemory, Stats, Usage};
    pub use plimsoll_tensor::{Evictions, LargestOp};
}
