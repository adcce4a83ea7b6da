//! Plimsoll's layers, losses and weight files.

mod files;

pub use files::{WeightFile, write_atomically};
