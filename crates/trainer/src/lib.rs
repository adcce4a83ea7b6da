//! Plimsoll's optimizers, step transaction, recovery, checkpoints and reports. Programs use the
//! `plimsoll` crate instead.
#![forbid(unsafe_code)]

mod attempt;
mod checkpoint;
mod commit;
mod dry_run;
mod evaluation;
mod examine;
mod extend;
mod image_pool;
mod leak;
mod loss_scale;
mod masked;
pub mod optim;
mod policy;
pub mod ranks;
mod reach;
mod recovery;
mod report;
mod split;
mod step;
mod terms;
mod trainer;

pub use checkpoint::extra::read_extra;
pub use dry_run::{DryRun, build_measured};
pub use image_pool::ImagePool;
pub use optim::{Adam, AdamW, Optimizer, OptimizerId, RmsProp, Schedule, Sgd};
pub use ranks::wait_for_ranks;
pub use report::{StepReport, memory_after, step_number};
pub use step::Step;
pub use trainer::{Trainer, TrainerOptions};
