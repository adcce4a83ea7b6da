//! One tile: a range of each index, and the windows of the tensors that those stand for.

use std::ops::Range;

use plimsoll_cpu::Matrices;

use super::Indices;
use crate::layout::Few;
use crate::{DType, Layout};

/// A part of an op's work.
pub struct Tile {
    /// Those of the launch: dense, with each tensor's own order and repeats.
    pub(crate) layouts: Few<Layout>,
    /// Whether earlier tiles have begun the outputs that lack a reduced index.
    pub(crate) continues: bool,
    /// Where each tensor's part lies in its value, without repeats.
    pub(super) windows: Few<Layout>,
    /// Along each axis of each tensor, the range that the tile holds and the part that is no halo.
    ranges: Few<Few<[Range<usize>; 2]>>,
}

impl Tile {
    /// The tensors at the `summed` places are `f32` in a tile, whatever their own type.
    pub(super) fn new(indices: &Indices, cores: Vec<Range<usize>>, summed: &[usize]) -> Self {
        let mut windows = indices.layouts.clone();
        let whole =
            |layout: &Layout| Few::from_iter(layout.shape().iter().map(|&len| [0..len, 0..len]));
        let (mut ranges, mut continues) = (Few::from_iter(windows.iter().map(whole)), false);
        for (index, core) in indices.list.iter().zip(cores) {
            for &(place, axis, ref reach) in &index.axes {
                let len = indices.layouts[place].shape()[axis];
                let held = index.held(reach, index.with_halo(&core), len);
                windows[place] = windows[place].within(axis, held.clone());
                ranges[place][axis] = [held, index.owned(reach, core.clone(), len)];
            }
            continues |= index.is_reduced && core.start > 0;
        }
        let layouts = (0..).zip(&windows).map(|(place, window)| {
            window.packed(if summed.contains(&place) {
                DType::F32
            } else {
                window.dtype()
            })
        });
        Self {
            layouts: layouts.collect(),
            continues,
            windows: windows.iter().map(Layout::without_repeats).collect(),
            ranges,
        }
    }

    /// The shape of a tensor's part, which has `N` axes.
    pub(crate) fn dims<const N: usize>(&self, place: usize) -> [usize; N] {
        std::array::from_fn(|axis| self.layouts[place].shape()[axis])
    }

    /// The part of `whole` that the tensor at this place has, where that has each row.
    pub(crate) fn matrices(&self, place: usize, whole: Matrices) -> Matrices {
        let [outer, len, inner] = self.dims(place);
        Matrices {
            outer,
            len,
            inner,
            ..whole
        }
    }

    /// Where a tensor's part starts along an axis.
    pub(crate) fn start(&self, place: usize, axis: usize) -> usize {
        self.ranges[place][axis][0].start
    }

    /// The part of a tensor's axis that is no halo, counted from the start of the tile.
    pub(crate) fn core(&self, place: usize, axis: usize) -> Range<usize> {
        let [held, core] = &self.ranges[place][axis];
        let start = core.start.saturating_sub(held.start);
        start..start + core.len()
    }

    pub(super) fn has_window_of(&self, other: &Self, place: usize) -> bool {
        self.ranges[place] == other.ranges[place]
    }

    /// Whether the kernel could work on a tensor's window where that lies in memory.
    pub(super) fn is_in_place(&self, place: usize, is_written: bool) -> bool {
        let window = &self.windows[place];
        window.is_dense_in(&window.order())
            && window.dtype() == self.layouts[place].dtype()
            && !(is_written && self.ranges[place].iter().any(|[held, core]| held != core))
    }

    /// What the tile gives a written tensor: where that lies in the tile, and in the value.
    pub(super) fn written(&self, place: usize) -> [Layout; 2] {
        [&self.layouts[place], &self.windows[place]].map(|all| {
            (0..all.shape().len()).fold(all.clone(), |part, axis| {
                part.within(axis, self.core(place, axis))
            })
        })
    }
}
