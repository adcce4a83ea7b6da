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
    pub mirrored: bool,
}

impl Tiling {
    pub fn new(sweep: Sweep) -> Tiling {
        let windows = sweep.windows(sweep.phase(0), &(0..sweep.size));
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

    pub fn landings(&self, tile: usize) -> impl Iterator<Item = Landing> + Clone {
        let (phase, margin) = (self.sweep.phase(0), self.sweep.mirrored);
        let inside = self.windows.start + margin..self.windows.end - margin;
        (self.start(tile)..self.start(tile + 1)).map(move |window| Landing {
            pixel: self.sweep.target(phase, window),
            mirrored: !inside.contains(&window),
        })
    }
}
