//! Elementwise maths, comparisons, reductions and indexing.

use super::Case;

#[rustfmt::skip]
pub const CASES: &[Case] = &[];
