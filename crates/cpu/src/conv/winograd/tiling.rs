//! Cutting a sweep into tiles that never write the same pixel.

use std::ops::Range;

use super::SIDE;
use crate::conv::sweep::Sweep;

/// The tiles along one axis.
pub struct Tiling {
    pub sweep: Sweep,
    windows: Range<usize>,
    pub count: usize,
}

/// Where one output of a tile goes along one axis.
#[derive(Clone, Copy)]
pub struct Landing {
    pub pixel: usize,
    /// The output that has this pixel as its own: another one, if this is its mirror image.
    pub output: usize,
}

impl Tiling {
    pub fn new(sweep: Sweep) -> Tiling {
        let windows = sweep.windows();
        Tiling {
            sweep,
            count: windows.len().div_ceil(SIDE),
            windows,
        }
    }

    /// A tile's first window. The last tile starts early if that is what it takes to hold both a
    /// mirrored position and the pixel that it lands on.
    fn start(&self, tile: usize) -> usize {
        let latest = self.windows.end - 2 * self.sweep.mirrored - 1;
        if tile < self.count {
            latest.min(self.windows.start + SIDE * tile)
        } else {
            self.windows.end
        }
    }

    pub fn source(&self, tile: usize) -> isize {
        self.sweep.source(self.sweep.phase(0), self.start(tile))
    }

    /// Where a tile's outputs go, and how many of them go anywhere.
    pub fn landings(&self, tile: usize) -> ([Landing; SIDE], usize) {
        let (start, len) = (self.start(tile), self.start(tile + 1) - self.start(tile));
        let first_pixel = self.windows.start + self.sweep.mirrored;
        let landings = std::array::from_fn(|index| {
            let pixel = self.sweep.target(start + index.min(len - 1));
            Landing {
                pixel,
                output: first_pixel + pixel - start,
            }
        });
        (landings, len)
    }
}
