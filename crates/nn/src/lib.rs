//! Plimsoll's layers, losses and weight files. Programs use the `plimsoll` crate instead.
#![forbid(unsafe_code)]

// The macros write paths from `::plimsoll`, which here means this crate.
extern crate self as plimsoll;
use plimsoll_tensor::{Result, Tensor, math as math_terms};

mod files;
pub mod init;
pub mod layers;
mod load_report;
pub mod loss;
mod module;
mod summary;
mod weights;

pub use files::{WeightFile, check_writable, write_atomically};
pub use layers::{Apply, Layer};
pub use load_report::{LoadReport, Misshapen, some_of};
pub use loss::cross_entropy::with_classes_last;
pub use module::{Inventory, Module, Walk};
pub use plimsoll_derive::{Module, math, model};
pub use summary::{LayerSummary, Summary};
pub use weights::TensorFile;
