//! What an op declares so that it can be tiled.

use std::ops::Range;
use std::rc::Rc;

use plimsoll_cpu::Matrices;

use crate::layout::Few;
use crate::{Axes, IndexKind, Layout};

/// The indices along which an op can be cut, over all the tensors of its launch. An axis that has
/// none stays whole.
pub struct Indices {
    pub(super) layouts: Few<Layout>,
    pub(super) list: Vec<Index>,
}

/// One index. A range of it stands for a range of one axis in some of the tensors.
pub(crate) struct Index {
    pub(super) len: usize,
    pub(super) grain: usize,
    pub(super) halo: usize,
    pub(super) is_reduced: bool,
    pub(super) is_nested: bool,
    /// Each tensor's place, its axis, and what a range reaches there.
    pub(super) axes: Vec<(usize, usize, Reach)>,
}

/// The elements of an axis that a range of an index stands for.
#[derive(Clone)]
pub(crate) enum Reach {
    /// So many for each of the index's. The last has whatever is left.
    Steps(usize),
    /// Those under windows that are this far apart: a tile lacks so many for each window that it lacks.
    Sliding(usize),
    /// One for each, from the first number on and the second apart.
    Spaced(usize, usize),
    /// Any others, of a tensor that is only read.
    Mapped(Rc<dyn Fn(Range<usize>) -> Range<usize>>),
}

impl Index {
    /// A range of it can be computed from that range of the inputs.
    pub(crate) fn independent(len: usize) -> Self {
        Self {
            len,
            grain: 1,
            halo: 0,
            is_reduced: false,
            is_nested: false,
            axes: Vec::new(),
        }
    }

    /// An output that lacks it gathers the work of all its ranges, which come in order. Each tile
    /// but the first [continues](super::Tile::continues). Such indices are declared last.
    pub(crate) fn reduced(len: usize) -> Self {
        Self {
            is_reduced: true,
            ..Self::independent(len).nested()
        }
    }

    /// It is cut only where each earlier nested index is down to one grain. Together they then run
    /// as one index does.
    pub(crate) fn nested(self) -> Self {
        Self {
            is_nested: true,
            ..self
        }
    }

    /// It is cut only at multiples of `grain`. Unless it is nested, no tile is shorter.
    pub(crate) fn grain(self, grain: usize) -> Self {
        Self {
            grain: grain.max(1),
            ..self
        }
    }

    /// A tile also takes so many beyond each cut, and what it makes of them is thrown away.
    pub(crate) fn halo(self, halo: usize) -> Self {
        Self { halo, ..self }
    }

    /// It runs along this axis of the tensors at these places, where they exist and are not broadcast.
    pub(crate) fn along(self, places: impl IntoIterator<Item = usize>, axis: usize) -> Self {
        self.reaching(places, axis, Reach::Steps(1))
    }

    pub(crate) fn reaching(
        mut self,
        places: impl IntoIterator<Item = usize>,
        axis: usize,
        reach: Reach,
    ) -> Self {
        self.axes
            .extend(places.into_iter().map(|place| (place, axis, reach.clone())));
        self
    }

    /// The grains that tiles are made of.
    pub(super) fn grains(&self) -> usize {
        match self.is_nested {
            true => self.len.div_ceil(self.grain),
            false => self.len / self.grain,
        }
        .max(1)
    }

    /// The range of tile number `tile`, where tiles have so many grains.
    pub(super) fn core(&self, grains: usize, tile: usize) -> Range<usize> {
        let is_last = (tile + 1) * grains >= self.grains();
        let edge = |tile: usize| tile * grains * self.grain;
        edge(tile)..if is_last { self.len } else { edge(tile + 1) }
    }

    pub(super) fn with_halo(&self, core: &Range<usize>) -> Range<usize> {
        core.start.saturating_sub(self.halo)..self.len.min(core.end + self.halo)
    }

    /// What a tile of this range holds of an axis of `len`.
    pub(super) fn held(&self, reach: &Reach, range: Range<usize>, len: usize) -> Range<usize> {
        match reach {
            Reach::Sliding(step) => range.start * step..len - (self.len - range.end) * step,
            _ => self.owned(reach, range, len),
        }
    }

    /// The part of that which no other tile writes.
    pub(super) fn owned(&self, reach: &Reach, range: Range<usize>, len: usize) -> Range<usize> {
        match reach {
            _ if range.is_empty() => 0..0,
            Reach::Steps(step) | Reach::Sliding(step) => {
                let edge = |at: usize| {
                    if at == self.len {
                        len
                    } else {
                        len.min(at * step)
                    }
                };
                edge(range.start)..edge(range.end)
            }
            Reach::Spaced(first, step) => {
                first + range.start * step..first + (range.end - 1) * step + 1
            }
            Reach::Mapped(map) => map(range),
        }
    }
}

impl Indices {
    /// None yet.
    pub(crate) fn over(layouts: &[Layout]) -> Self {
        Self {
            layouts: layouts.into(),
            list: Vec::new(),
        }
    }

    /// None yet, over dense tensors that are each seen as a row-major array of the shape for its place.
    pub(crate) fn over_arrays<S: AsRef<[usize]>>(
        layouts: &[Layout],
        shape: impl Fn(usize) -> S,
    ) -> Self {
        let arrays = (0..)
            .zip(layouts)
            .map(|(place, layout)| layout.seen_as(shape(place).as_ref()));
        Self {
            layouts: arrays.collect(),
            list: Vec::new(),
        }
    }

    /// The independent ones of an op whose one result comes last.
    pub(crate) fn of_axes(layouts: &[Layout], axes: &Axes) -> Self {
        let last = layouts.len() - 1;
        let index = |index: &crate::axes::Index| {
            let IndexKind::Independent(result) = index.kind else {
                return None;
            };
            let len = *layouts[last].shape().get(result)?;
            let mut found = Index::independent(len).along([last], result);
            for (place, axis) in index.inputs.iter().enumerate().take(last) {
                if let Some(axis) = *axis {
                    layouts[place]
                        .shape()
                        .get(axis)
                        .filter(|own| [1, len].contains(own))?;
                    found = found.along([place], axis);
                }
            }
            Some(found)
        };
        axes.indices
            .iter()
            .filter_map(index)
            .fold(Self::over(layouts), Self::with)
    }

    /// Those of an op that needs all of the middle axis of dense `[outer, len, inner]` arrays.
    pub(crate) fn of_lanes(layouts: &[Layout], extents: [usize; 3]) -> Self {
        Self::over_arrays(layouts, |_| extents)
            .along_all(0)
            .along_all(2)
    }

    /// Those of an op whose outputs have a row for each block of its one input.
    pub(crate) fn of_reduction(layouts: &[Layout], shape: Matrices) -> Self {
        Self::of_matrices(layouts, shape, |place| {
            if place == 0 { Rows::Each } else { Rows::Block }
        })
    }

    /// Those of an op on matrices. For each place, `rows` tells what the tensor has a row for.
    pub(crate) fn of_matrices(
        layouts: &[Layout],
        shape: Matrices,
        rows: impl Fn(usize) -> Rows,
    ) -> Self {
        let Matrices {
            outer,
            inner,
            block,
            ..
        } = shape;
        let indices = Self::over_arrays(layouts, |place| match rows(place) {
            Rows::Each => shape.extents(),
            Rows::Block => shape.results(),
            Rows::Matrix => [outer, 1, inner],
            Rows::One => [1, 1, inner],
        });
        let all = 0..layouts.len();
        let with = |kind: Rows| Vec::from_iter(all.clone().filter(|&place| rows(place) == kind));
        let blocks = Index::independent(shape.blocks()).along(with(Rows::Block), 1);
        indices
            .with(Index::independent(outer).along(all.clone(), 0))
            .with(blocks.reaching(with(Rows::Each), 1, Reach::Steps(block)))
            .with(
                Index::independent(inner)
                    .grain(shape.column_grain)
                    .along(all, 2),
            )
    }

    /// Adds one along this axis of every tensor.
    pub(crate) fn along_all(self, axis: usize) -> Self {
        let len = self.layouts.iter().map(|layout| layout.shape()[axis]).max();
        let index = Index::independent(len.unwrap_or(0)).along(0..self.layouts.len(), axis);
        self.with(index)
    }

    pub(crate) fn with(mut self, mut index: Index) -> Self {
        index.axes.retain(|(place, axis, reach)| {
            let len = self.layouts.get(*place).map(|layout| layout.shape()[*axis]);
            len.is_some_and(|len| len != 1 || !matches!(reach, Reach::Steps(1)))
        });
        self.list.push(index);
        self
    }
}

/// What a tensor of an op on [`Matrices`] has a row for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rows {
    Each,
    Block,
    Matrix,
    One,
}
