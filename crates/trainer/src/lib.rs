//! Plimsoll's optimizers, step transaction, recovery, checkpoints and reports. Programs use the
//! `plimsoll` crate instead.
#![forbid(unsafe_code)]

mod checkpoint;
mod commit;
mod dry_run;
mod evaluation;
mod extend;
mod leak;
mod loss_scale;
pub mod optim;
pub mod program;
mod ranks;
mod reach;
mod recovery;
mod report;
mod split;
mod step;
mod trainer;

pub use dry_run::DryRun;
pub use optim::{Adam, AdamW, Optimizer, Schedule, Sgd};
pub use ranks::wait_for_ranks;
pub use report::StepReport;
pub use step::Step;
pub use trainer::{OptimizerId, Trainer, TrainerOptions};
