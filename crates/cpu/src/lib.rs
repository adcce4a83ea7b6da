//! Plimsoll's threaded SIMD kernels.
