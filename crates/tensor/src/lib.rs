//! Plimsoll's raw tensors, ops and devices.

mod error;

pub use error::{Error, Result};
