//! The [`Fit`] loop, and its parts for a loop of your own: flags, a progress bar, Ctrl-C, a summary,
//! checkpoints that resume exactly, curves, and a page of pictures.
#![forbid(unsafe_code)]

mod args;
mod claims;
mod console;
mod earlier;
mod epoch_loop;
mod estimate;
mod files;
mod fit;
mod gallery;
mod log;
mod memory_use;
mod page;
mod plain_file;
mod run;
mod run_log;
mod saving;
mod signals;
mod summary;
mod terminal;
mod tolerate;

pub use args::RunArgs;
pub use console::main;
pub use epoch_loop::{Course, Provenance, recorded_flags};
pub use fit::{Fit, FitArgs, Metric};
pub use gallery::Gallery;
pub use log::Log;
pub use plimsoll_alloc::ExitWhenExhausted;
pub use plimsoll_nn::{check_writable, write_atomically};
pub use run::Run;
pub use tolerate::tolerate;
