//! The last stage of the forward pass and of the input gradient: from a tile's points to its pixels.

use std::ops::Range;

use super::{MAX_SIDE, tiling::Tiles, transform::transform_runs};
use crate::{conv::target::Target, simd::Vector};

/// Target channels finished at a time.
pub const BAND: usize = 64;

pub struct Finisher<'a> {
    pub tiles: &'a Tiles,
    pub target: &'a Target<'a>,
    /// The channels to finish, which are whole vectors.
    pub band: &'a Range<usize>,
    /// The distance between the points of a tile's results.
    pub pitch: usize,
}

impl Finisher<'_> {
    pub const SCRATCH: usize = MAX_SIDE * MAX_SIDE * BAND;

    /// # Safety
    /// `results` must hold every point, and no other task may use this band of the tile's pixels.
    pub unsafe fn finish<V: Vector>(&self, tile: usize, results: &[f32], scratch: &mut [f32]) {
        let (sample, landings) = self.tiles.landings(tile);
        let [rows, columns] = landings.each_ref().map(|(landings, len)| &landings[..*len]);
        let [height, width] = self.tiles.sweeps().map(|sweep| sweep.size);
        let (side, len) = (self.tiles.side, self.band.len());
        let bias = self.target.bias(self.band.clone()).as_ptr();
        let outputs = scratch[..Self::SCRATCH].as_mut_ptr();
        let output = |y: usize, x: usize| outputs.wrapping_add((side * y + x) * BAND);
        V::enter(
            // SAFETY: each output has a band of the scratch, and the caller vouches for the rest.
            #[inline(always)]
            || unsafe {
                transform_runs::<V>(
                    [6, side],
                    len,
                    (results.as_ptr(), self.pitch),
                    (outputs, BAND),
                );
                for (y, row) in rows.iter().enumerate() {
                    for (x, column) in columns.iter().enumerate() {
                        if (row.output, column.output) != (y, x) {
                            add::<V>(output(row.output, column.output), output(y, x), len);
                        }
                    }
                }
                for (y, row) in rows.iter().enumerate() {
                    for (x, column) in columns.iter().enumerate() {
                        if (row.output, column.output) == (y, x) {
                            add::<V>(output(y, x), bias, len);
                            let pixel = (sample * height + row.pixel) * width + column.pixel;
                            let index = self.target.index(pixel, self.band.start);
                            let sums = std::slice::from_raw_parts(output(y, x), len);
                            self.target.store::<V>(index, sums);
                            // The next tile is most often the one to the right.
                            let next = index + side * self.target.pitch;
                            self.target.prefetch::<V>(next..next + len);
                        }
                    }
                }
            },
        );
    }
}

/// # Safety
/// Both runs must be valid for `len` elements, in whole vectors.
#[inline(always)]
unsafe fn add<V: Vector>(sums: *mut f32, terms: *const f32, len: usize) {
    for at in (0..len).step_by(V::LANES) {
        // SAFETY: the vector lies in both runs.
        unsafe {
            V::load(sums.add(at))
                .add(V::load(terms.add(at)))
                .store(sums.add(at))
        };
    }
}
