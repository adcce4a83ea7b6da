//! Batched products, softmax, attention, layer norms and the losses on classes.

use super::Case;

#[rustfmt::skip]
pub const CASES: &[Case] = &[];
