//! Bicubic resampling, one axis at a time, in the fixed point that makes it agree with Pillow.

use plimsoll_tensor::Result;

use crate::Image;
use crate::pictures::image::{check_size, zeroed};

/// Leaves an `i32` room for an 8-bit value, a sign and the filter's overshoot.
const FRACTION_BITS: u32 = 22;
const HALF: i32 = 1 << (FRACTION_BITS - 1);

impl Image {
    /// Resizes with an antialiased bicubic filter, as Pillow's `BICUBIC` does.
    pub fn resize(&self, width: usize, height: usize) -> Result<Self> {
        check_size(width, height)?;
        if height == self.height() {
            return with_width(self, width);
        }
        if width == self.width() {
            return with_height(self, height);
        }
        // Shrinking first keeps the picture between the passes small. The order affects the rounding,
        // and this rule gives that of Pillow 13.
        if self.height().saturating_sub(height) > 2 * self.width().saturating_sub(width) {
            with_width(&with_height(self, height)?, width)
        } else {
            with_height(&with_width(self, width)?, height)
        }
    }
}

fn with_width(image: &Image, width: usize) -> Result<Image> {
    let channels = image.channels();
    let windows = Vec::from_iter((0..width).map(|x| Window::new(x, image.width(), width)));
    let mut pixels = zeroed((width * channels).saturating_mul(image.height()))?;
    for (row, source) in pixels.chunks_exact_mut(width * channels).zip(image.rows()) {
        match channels {
            3 => resample_row::<3>(source, &windows, row),
            _ => resample_row::<1>(source, &windows, row),
        }
    }
    Image::from_pixels(width, image.height(), channels, pixels)
}

fn resample_row<const CHANNELS: usize>(source: &[u8], windows: &[Window], row: &mut [u8]) {
    let source = source.as_chunks::<CHANNELS>().0;
    for (pixel, window) in row.as_chunks_mut().0.iter_mut().zip(windows) {
        let mut sums = [HALF; CHANNELS];
        for (values, &weight) in source[window.first..].iter().zip(&window.weights) {
            accumulate(&mut sums, values, weight);
        }
        *pixel = sums.map(to_byte);
    }
}

fn with_height(image: &Image, height: usize) -> Result<Image> {
    let row_len = image.width() * image.channels();
    let mut pixels = zeroed(row_len.saturating_mul(height))?;
    let mut sums = vec![0; row_len];
    for (y, row) in pixels.chunks_exact_mut(row_len).enumerate() {
        let window = Window::new(y, image.height(), height);
        sums.fill(HALF);
        for (values, &weight) in image.rows().skip(window.first).zip(&window.weights) {
            accumulate(&mut sums, values, weight);
        }
        for (value, &sum) in row.iter_mut().zip(&sums) {
            *value = to_byte(sum);
        }
    }
    Image::from_pixels(image.width(), height, image.channels(), pixels)
}

#[inline(always)]
fn accumulate(sums: &mut [i32], values: &[u8], weight: i32) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum += i32::from(value) * weight;
    }
}

fn to_byte(sum: i32) -> u8 {
    (sum >> FRACTION_BITS).clamp(0, 255) as u8
}

/// The run of old pixels that one new pixel is a weighted sum of.
struct Window {
    first: usize,
    weights: Vec<i32>,
}

impl Window {
    fn new(position: usize, old_len: usize, new_len: usize) -> Self {
        let scale = old_len as f64 / new_len as f64;
        // Widening the filter when shrinking is what prevents aliasing.
        let stretch = scale.max(1.0);
        let centre = (position as f64 + 0.5) * scale;
        let first = (centre - 2.0 * stretch + 0.5) as usize;
        let end = old_len.min((centre + 2.0 * stretch + 0.5) as usize);
        let weights = (first..end).map(|old| cubic((old as f64 - centre + 0.5) / stretch));
        let total: f64 = weights.clone().sum();
        let fixed = |weight: f64| (weight / total * f64::from(1 << FRACTION_BITS)).round() as i32;
        Self {
            first,
            weights: weights.map(fixed).collect(),
        }
    }
}

/// The Catmull-Rom kernel.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x if x < 2.0 => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}
