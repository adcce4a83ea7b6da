//! Finding the pixels under a tile's windows.

use std::ops::Range;

use super::{WINDOWS, ahead::Ahead};
use crate::{
    conv::{
        image::Image,
        sweep::{Leg, Sweep},
    },
    product::{LINE_BYTES, ZEROS},
    simd::Vector,
};

pub const MAX_TAPS: usize = 7;
/// The runs that a kernel takes at a time.
const BATCH: usize = 16;
/// The same for the longest runs, where a vector is less than a line. Pixels of many channels fall into few sets of the cache, and more would not stay
/// there for the second half of their lines.
const WIDE_BATCH: usize = 4;

/// Taps along one row of the weights. Under tap `j`, window `t` has pixel `t + j`.
#[derive(Clone, Copy)]
pub struct Run {
    /// Padding is a pixel of zeros.
    pub pixels: [*const u8; WINDOWS + MAX_TAPS - 1],
    /// From 1 to 4, or [`MAX_TAPS`].
    pub taps: usize,
    /// The place in the weights of the first tap, and the distance to the next.
    pub first: usize,
    pub step: isize,
    /// Pixels of this row, if no earlier row of windows has read it.
    pub ahead: Option<Ahead>,
}

/// Gathers the runs of one tile after another.
pub struct Runs<'a> {
    image: Image<'a>,
    sweeps: &'a [Sweep; 2],
    start: *const u8,
    element: usize,
    batch: Batch,
}

impl<'a> Runs<'a> {
    pub fn new<V: Vector>(image: Image<'a>, sweeps: &'a [Sweep; 2]) -> Self {
        let (start, element) = image.data.address(0);
        let empty = Run {
            pixels: [padding(); _],
            taps: 1,
            first: 0,
            step: 0,
            ahead: None,
        };
        Runs {
            image,
            sweeps,
            start,
            element,
            batch: Batch {
                runs: [empty; BATCH],
                len: 0,
                most_wide: if V::LANES * element < LINE_BYTES {
                    WIDE_BATCH
                } else {
                    BATCH
                },
            },
        }
    }

    /// Gives `take` the runs of the windows that land on some `places` of a stripe, a batch at a
    /// time and at least once. The rows' legs have one window each.
    #[inline(always)]
    pub fn for_tile(
        &mut self,
        sample: usize,
        [rows, columns]: [&[Option<Leg>]; 2],
        places: Range<usize>,
        mut take: impl FnMut(&[Run]),
    ) {
        let [down, across] = self.sweeps;
        let is_dense = across.gap == 1 && self.image.channels == self.image.pitch;
        for row in rows.iter().flatten() {
            for tap in 0..row.phase.taps {
                let position = row.origin + (tap * down.gap) as isize;
                let Some(y) = self.image.mode.resolve(position, self.image.size[0]) else {
                    continue;
                };
                for leg in columns.iter().flatten().filter(|leg| leg.reaches(&places)) {
                    let line = Line {
                        image: &self.image,
                        sweeps: self.sweeps,
                        start: self
                            .start
                            .wrapping_add(self.image.offset(sample, y, 0) * self.element),
                        element: self.element,
                        first: down.kernel_index(row.phase, tap) * across.kernel,
                        is_fresh: is_dense && tap + down.stride >= row.phase.taps,
                        leg,
                        places: &places,
                    };
                    line.add_to(&mut self.batch, &mut take);
                }
            }
        }
        self.batch.hand_over(&mut take);
    }
}

struct Batch {
    runs: [Run; BATCH],
    len: usize,
    most_wide: usize,
}

impl Batch {
    #[inline(always)]
    fn hand_over(&mut self, take: &mut impl FnMut(&[Run])) {
        take(&self.runs[..std::mem::take(&mut self.len)]);
    }

    #[inline(always)]
    fn next(&mut self, take: &mut impl FnMut(&[Run])) -> &mut Run {
        if self.len == BATCH || (self.len == self.most_wide && self.runs[0].taps == MAX_TAPS) {
            self.hand_over(take);
        }
        self.len += 1;
        &mut self.runs[self.len - 1]
    }
}

/// A row of the image, as one leg of a tile sees it through one row of the weights.
struct Line<'a> {
    image: &'a Image<'a>,
    sweeps: &'a [Sweep; 2],
    start: *const u8,
    element: usize,
    /// Where that row of the weights starts.
    first: usize,
    /// Whether it is read for the first time, and in whole pixels.
    is_fresh: bool,
    leg: &'a Leg,
    places: &'a Range<usize>,
}

impl Line<'_> {
    #[inline(always)]
    fn add_to(&self, batch: &mut Batch, take: &mut impl FnMut(&[Run])) {
        let (across, phase) = (&self.sweeps[1], self.leg.phase);
        // Windows share the pixels of taps that are a stride apart, unless they are mirrored.
        for offset in 0..across.stride.min(phase.taps) {
            let mut tap = offset;
            while tap < phase.taps {
                let has = |&taps: &usize| {
                    (taps - 1).saturating_mul(across.stride) < phase.taps - tap
                        && !self.leg.is_mirrored()
                };
                let run = batch.next(take);
                run.taps = [MAX_TAPS, 4, 3, 2].into_iter().find(has).unwrap_or(1);
                run.first = self.first + across.kernel_index(phase, tap);
                run.step = across.kernel_step() * across.stride as isize;
                run.ahead = (self.is_fresh && tap == offset).then(|| self.ahead(offset));
                self.find_pixels(tap, run);
                tap = tap.saturating_add(run.taps.saturating_mul(across.stride));
            }
        }
    }

    #[inline(always)]
    fn find_pixels(&self, tap: usize, run: &mut Run) {
        let (across, width, places) = (&self.sweeps[1], self.image.size[1], self.places);
        let position = |window: usize| {
            self.leg.origin + ((window * across.stride + tap) * across.gap) as isize
        };
        let used = places.len() + run.taps - 1;
        let is_inside =
            position(places.start) >= 0 && position(places.start + used - 1) < width as isize;
        if is_inside && places.len() == WINDOWS && !self.leg.is_mirrored() {
            return run.pixels = std::array::from_fn(|at| self.pixel(position(places.start + at)));
        }
        for (at, pixel) in run.pixels[..WINDOWS + run.taps - 1].iter_mut().enumerate() {
            let window = match self.leg.is_mirrored() {
                true => self.leg.window(places.start + at),
                false => (at < used).then_some(places.start + at),
            };
            let x = window.and_then(|window| self.image.mode.resolve(position(window), width));
            *pixel = x.map_or(padding(), |x| self.pixel(x as isize));
        }
    }

    #[inline(always)]
    fn pixel(&self, x: isize) -> *const u8 {
        (self.start).wrapping_offset(x.wrapping_mul((self.image.pitch * self.element) as isize))
    }

    /// With a stride, each offset of the taps fetches a share.
    #[inline(always)]
    fn ahead(&self, offset: usize) -> Ahead {
        let ([down, across], width) = (self.sweeps, self.image.size[1] as isize);
        let (tile, shared) = (
            WINDOWS * across.stride,
            self.leg.phase.taps.saturating_sub(across.stride),
        );
        let x = self.leg.origin
            + (self.places.start * across.stride + shared + offset * WINDOWS) as isize;
        // After this row, the same tap reads the one a stride below.
        let skipped = if x + tile as isize >= width {
            (down.stride as isize - 1).wrapping_mul(width)
        } else {
            0
        };
        Ahead::of(
            self.pixel(x.wrapping_add(skipped)),
            self.element,
            tile.wrapping_mul(self.image.pitch * self.element),
        )
    }
}

fn padding() -> *const u8 {
    ZEROS.as_ptr().cast()
}
