//! The values that a setting may have.

use std::ops::Range;

use plimsoll_tensor::{Error, Result};

pub(super) const ANY_SIZE: Range<f64> = 0.0..f64::INFINITY;
pub(super) const FRACTION: Range<f64> = 0.0..1.0;

pub(super) fn check_within(name: &str, value: f64, range: Range<f64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let Range { start, end } = range;
    Err(Error::Input(format!(
        "the {name} must be at least {start} and below {end}, not {value}"
    )))
}
