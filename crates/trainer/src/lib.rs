//! Plimsoll's optimizers, step transaction, recovery, checkpoints and reports. Programs use the
//! `plimsoll` crate instead.
#![forbid(unsafe_code)]

mod adam;
mod checkpoint;
mod commit;
mod dry_run;
mod leak;
mod loss_scale;
mod optimizer;
pub mod program;
mod reach;
mod recovery;
mod report;
mod schedule;
mod split;
mod step;
mod trainer;

pub use adam::Adam;
pub use dry_run::DryRun;
pub use optimizer::Optimizer;
pub use report::StepReport;
pub use schedule::Schedule;
pub use step::Step;
pub use trainer::{OptimizerId, Trainer, TrainerOptions};
