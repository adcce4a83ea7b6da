//! Plimsoll's layers, losses and weight files. Programs use the `plimsoll` crate instead.
#![forbid(unsafe_code)]

// The derive writes `::plimsoll::Module`, which here means this crate.
extern crate self as plimsoll;

mod files;
pub mod layers;
mod load_report;
pub mod loss;
mod module;
mod summary;
mod weights;

pub use files::{WeightFile, check_writable, write_atomically};
pub use layers::Layer;
pub use load_report::{LoadReport, Misshapen, some_of};
pub use module::{Inventory, Module, Walk};
pub use plimsoll_derive::Module;
pub use summary::{LayerSummary, Summary};
pub use weights::TensorFile;
