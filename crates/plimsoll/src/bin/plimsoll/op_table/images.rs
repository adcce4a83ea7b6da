//! Grouped and dilated convolution, group norm, average pooling and interpolation.

use super::Case;

#[rustfmt::skip]
pub const CASES: &[Case] = &[];
