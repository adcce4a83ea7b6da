//! Plimsoll's optimizers, step transaction, recovery, checkpoints and reports. Programs use the
//! `plimsoll` crate instead.
#![forbid(unsafe_code)]

mod adam;
mod checkpoint;
mod leak;
mod optimizer;
pub mod program;
mod reach;
mod recovery;
mod report;
mod schedule;
mod step;
mod trainer;

pub use adam::Adam;
pub use optimizer::Optimizer;
pub use report::StepReport;
pub use schedule::Schedule;
pub use step::Step;
pub use trainer::{OptimizerId, Trainer, TrainerOptions};

fn size(bytes: usize) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes as u64)
}
