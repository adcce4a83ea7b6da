//! Comparing values from the host with the whole batch's, by hashes, so that no copy is kept.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

use foldhash::quality::FixedState;

use crate::Tensor;

/// What a new tensor holds.
#[derive(Clone, Copy)]
pub enum Contents<'a> {
    /// The bytes of its elements, in row-major order.
    Elements(&'a [u8]),
    /// The bytes that each slice of its first axis is made from.
    Rows(&'a dyn Fn(usize) -> &'a [u8]),
    /// The slices of its first axis.
    Tensors(&'a [&'a Tensor]),
}

pub(super) fn hasher() -> impl Hasher {
    FixedState::default().build_hasher()
}

impl Contents<'_> {
    pub(super) fn hash_all(self, shape: &[usize]) -> Option<u64> {
        let shape = if shape.is_empty() { &[1] } else { shape };
        self.hash(shape, 0, 0..shape[0])
    }

    /// A hash for each of so many equal stretches of an axis.
    pub(super) fn hash_each(self, shape: &[usize], axis: usize, parts: usize) -> Option<Vec<u64>> {
        let len = shape[axis] / parts;
        (len > 0 && shape[axis] == len * parts).then_some(())?;
        let stretch = |part| self.hash(shape, axis, part * len..(part + 1) * len);
        (0..parts).map(stretch).collect()
    }

    fn hash(self, shape: &[usize], axis: usize, stretch: Range<usize>) -> Option<u64> {
        let mut hasher = hasher();
        match self {
            Self::Elements([]) => {}
            Self::Elements(bytes) => {
                let slice = bytes.len().checked_div(shape[..=axis].iter().product())?;
                for line in bytes.chunks((slice * shape[axis]).max(1)) {
                    hasher.write(line.get(stretch.start * slice..stretch.end * slice)?);
                }
            }
            _ if axis > 0 => return None,
            Self::Rows(row) => stretch.for_each(|place| row(place).hash(&mut hasher)),
            Self::Tensors(rows) => {
                (rows[stretch].iter()).for_each(|row| hash_identity(row, &mut hasher))
            }
        }
        Some(hasher.finish())
    }
}

/// Values are immutable, so one that outlasts the closure need not be read to be compared.
pub(super) fn hash_identity(tensor: &Tensor, hasher: &mut impl Hasher) {
    let node = tensor.node().map(|node| node.id);
    (tensor.raw().storage_id(), tensor.raw().layout(), node).hash(hasher);
}
