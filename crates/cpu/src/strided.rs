//! Reading and writing strided arrays in row-major order.

use std::ops::Range;

use crate::{Floats, check};

const MAX_RANK: usize = 8;

/// An input whose element at `index` is `data[Σ index[axis] * strides[axis]]`.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a, Data = &'a [f32]> {
    /// The elements, starting with the one at index zero.
    pub data: Data,
    /// The distance in elements between neighbours along each axis. Zero broadcasts.
    pub strides: &'a [usize],
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: usize,
}

/// A shape and its strides, innermost axis first, with neighbouring axes merged where they can be.
pub struct Layout {
    axes: [Axis; MAX_RANK],
    rank: usize,
}

impl Layout {
    /// Panics unless the layout stays inside `len` elements.
    #[track_caller]
    pub fn new(len: usize, shape: &[usize], strides: &[usize]) -> Layout {
        assert!(
            shape.len() <= MAX_RANK,
            "shape {shape:?} has over {MAX_RANK} axes"
        );
        check::reach(len, shape, strides);
        let mut axes = [Axis { size: 1, stride: 1 }; MAX_RANK];
        let mut rank = 0;
        for (&size, &stride) in shape.iter().zip(strides).rev().filter(|axis| *axis.0 > 1) {
            match axes[..rank].last_mut() {
                Some(inner) if inner.size.checked_mul(inner.stride) == Some(stride) => {
                    inner.size = inner.size.saturating_mul(size);
                }
                _ => {
                    axes[rank] = Axis { size, stride };
                    rank += 1;
                }
            }
        }
        Layout {
            axes,
            rank: rank.max(1),
        }
    }

    /// Whether each axis steps over everything that the finer ones reach, as in any window of a
    /// dense array. No two positions then share an element.
    pub fn is_window(&self) -> bool {
        let mut axes = self.axes;
        axes[..self.rank].sort_unstable_by_key(|axis| axis.stride);
        let reach = |last: usize, axis: &Axis| {
            (axis.stride > last).then(|| last + (axis.size - 1) * axis.stride)
        };
        axes[..self.rank].iter().try_fold(0, reach).is_some()
    }

    /// The distance between neighbours within a run.
    pub fn step(&self) -> usize {
        self.axes[0].stride
    }

    /// The index along each axis, and the offset, of row-major `position`.
    fn locate(&self, mut position: usize) -> ([usize; MAX_RANK], usize) {
        let (mut index, mut offset) = ([0; MAX_RANK], 0);
        for (index, axis) in index.iter_mut().zip(&self.axes[..self.rank]) {
            (*index, position) = (position % axis.size, position / axis.size);
            offset += *index * axis.stride;
        }
        (index, offset)
    }

    /// Cuts `positions` into runs along the innermost axis. `visit` gets the offset of each run's
    /// first element and the run's place within `positions`.
    #[inline]
    pub fn runs(&self, positions: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let (mut index, offset) = self.locate(positions.start);
        let mut row = offset - index[0] * self.step();
        let mut done = 0;
        while done < positions.len() {
            let end = positions.len().min(done + self.axes[0].size - index[0]);
            visit(row + index[0] * self.step(), done..end);
            (done, index[0]) = (end, 0);
            for (index, axis) in index.iter_mut().zip(&self.axes[..self.rank]).skip(1) {
                if *index + 1 < axis.size {
                    *index += 1;
                    row += axis.stride;
                    break;
                }
                row -= *index * axis.stride;
                *index = 0;
            }
        }
    }
}

/// Elements that a [`Reader`] hands over at once.
pub const BLOCK: usize = 1024;

/// Presents any strided input as dense blocks of `f32`, so that each operation needs only one loop.
pub struct Reader<'a> {
    data: Floats<'a>,
    layout: Layout,
}

impl<'a> Reader<'a> {
    #[track_caller]
    pub fn new(shape: &[usize], x: Strided<'a, Floats<'a>>) -> Self {
        let layout = Layout::new(x.data.len(), shape, x.strides);
        Reader {
            data: x.data,
            layout,
        }
    }

    /// What reading one element costs, where a dense one costs 1.
    pub fn weight(&self) -> usize {
        let inner = self.layout.axes[0];
        if inner.stride <= 1 && inner.size >= 16 {
            1
        } else {
            8
        }
    }

    /// The `len` elements from row-major position `start`: in place if they are dense `f32` there, and
    /// otherwise gathered into `buffer`.
    pub fn read<'b>(&'b self, start: usize, len: usize, buffer: &'b mut [f32]) -> &'b [f32] {
        let (index, offset) = self.layout.locate(start);
        let step = self.layout.step();
        if step == 1 && index[0] + len <= self.layout.axes[0].size {
            return self.data.read(offset..offset + len, buffer);
        }
        self.layout.runs(start..start + len, |offset, place| {
            let to = &mut buffer[place];
            match (step, self.data) {
                (0, data) => to.fill(data.at(offset)),
                (1, data) if to.len() >= 8 => data.slice(offset..offset + to.len()).widen(to),
                (_, Floats::F32(data)) => {
                    (0..to.len()).for_each(|i| to[i] = data[offset + i * step])
                }
                (_, data) => (0..to.len()).for_each(|i| to[i] = data.at(offset + i * step)),
            }
        });
        &buffer[..len]
    }
}
