//! The numbers that the table names.

use std::f32::consts::FRAC_1_SQRT_2;
pub use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

/// 1 / √(2π).
pub const DENSITY_AT_ZERO: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
pub const GELU_SLOPE: f32 = 4.0 * DENSITY_AT_ZERO;
pub const GELU_BEND: f32 = 0.044_715 * GELU_SLOPE;
