//! Cutting a sweep into tiles that never write the same pixel.

use std::ops::Range;

use super::{Corner, MAX_SIDE, side, tile_count, tile_start};
use crate::conv::{Conv, ConvPass, sweep::Sweep};

/// The tiles of a batch, numbered by sample, row and column.
pub struct Tiles {
    axes: [Tiling; 2],
    pub count: usize,
    pub side: usize,
}

impl Tiles {
    pub fn new(conv: &Conv, pass: ConvPass) -> Tiles {
        let axes = Sweep::both(conv, pass).map(|sweep| Tiling::new(sweep, side(conv)));
        Tiles {
            count: conv.batch * axes[0].count * axes[1].count,
            axes,
            side: side(conv),
        }
    }

    pub fn sweeps(&self) -> [Sweep; 2] {
        [self.axes[0].sweep, self.axes[1].sweep]
    }

    /// A tile's sample, and its place down and across.
    fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let [down, across] = [self.axes[0].count, self.axes[1].count];
        (tile / across / down, [tile / across % down, tile % across])
    }

    pub(super) fn source(&self, tile: usize) -> Corner {
        let (sample, place) = self.locate(tile);
        let origin = [0, 1].map(|axis| self.axes[axis].source(place[axis]));
        Corner {
            sample,
            origin,
            gap: self.sweeps().map(|sweep| sweep.gap),
            side: self.side,
        }
    }

    /// A tile's sample, and for each axis where its outputs go and how many of them go anywhere.
    pub fn landings(&self, tile: usize) -> (usize, [([Landing; MAX_SIDE], usize); 2]) {
        let (sample, place) = self.locate(tile);
        (
            sample,
            [0, 1].map(|axis| self.axes[axis].landings(place[axis])),
        )
    }
}

/// The tiles along one axis.
struct Tiling {
    sweep: Sweep,
    side: usize,
    windows: Range<usize>,
    count: usize,
}

/// Where one output of a tile goes along one axis.
#[derive(Clone, Copy)]
pub struct Landing {
    pub pixel: usize,
    /// The output that has this pixel as its own: another one, if this is its mirror image.
    pub output: usize,
}

impl Tiling {
    fn new(sweep: Sweep, side: usize) -> Tiling {
        let windows = sweep.windows();
        Tiling {
            sweep,
            side,
            count: tile_count(windows.len(), side, sweep.gap),
            windows,
        }
    }

    /// A tile's first window. The last tile starts early if that is what it takes to hold both a
    /// mirrored position and the pixel that it lands on.
    fn start(&self, tile: usize) -> usize {
        let latest = self.windows.end - 2 * self.sweep.mirrored - 1;
        if tile < self.count {
            latest.min(self.windows.start + tile_start(tile, self.side, self.sweep.gap))
        } else {
            self.windows.end
        }
    }

    fn source(&self, tile: usize) -> isize {
        self.sweep.window(self.start(tile)).1
    }

    fn landings(&self, tile: usize) -> ([Landing; MAX_SIDE], usize) {
        let (start, gap) = (self.start(tile), self.sweep.gap);
        if gap > 1 {
            let (first, len) = (
                self.sweep.target(start),
                (self.windows.end - start).div_ceil(gap),
            );
            let landings = std::array::from_fn(|output| Landing {
                pixel: first + output * gap,
                output,
            });
            return (landings, len.min(self.side));
        }
        let len = self.start(tile + 1) - start;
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
