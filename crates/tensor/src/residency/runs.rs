//! A window of an offloaded value, as runs of neighbouring bytes.

use std::ops::Range;

use smallvec::SmallVec;

use super::Rates;
use crate::Layout;

/// Reading this many bytes costs as much as one more call, so runs that lie closer are read together.
const GAP: usize = 4 << 10;

/// Runs of equal length, each with a place in the value and one in a buffer. Both places only rise.
pub(crate) struct Runs {
    pub(super) len: usize,
    starts: [usize; 2],
    /// The length and the two strides of each axis over the runs, fastest first.
    axes: SmallVec<[(usize, [usize; 2]); 4]>,
}

impl Runs {
    /// Those of a window, and of a buffer of its shape and order. Neither has repeats.
    pub(crate) fn between(both @ [window, _]: [&Layout; 2]) -> Self {
        let size = window.dtype().size();
        let mut axes: SmallVec<[_; 4]> =
            SmallVec::from_elem((size * window.count().min(1), [1; 2]), 1);
        for &axis in window.order().axes().iter().rev() {
            let (len, strides) = (
                window.shape()[axis],
                both.map(|it| it.strides()[axis] * size),
            );
            match axes.last_mut() {
                _ if len <= 1 => {}
                Some((inner, steps)) if steps.map(|step| step * *inner) == strides => *inner *= len,
                _ => axes.push((len, strides)),
            }
        }
        Self {
            len: axes.remove(0).0,
            starts: both.map(|it| it.offset() * size),
            axes,
        }
    }

    /// These bytes of the value, at the start of the buffer.
    pub(super) fn one(bytes: Range<usize>) -> Self {
        Self {
            len: bytes.len(),
            starts: [bytes.start, 0],
            axes: SmallVec::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.axes
            .iter()
            .fold(self.len.min(1), |count, (len, _)| count * len)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.count() * self.len
    }

    /// The bytes of a run in the value, and in the buffer.
    pub(super) fn at(&self, mut number: usize) -> [Range<usize>; 2] {
        let mut starts = self.starts;
        for (len, strides) in &self.axes {
            starts = [0, 1].map(|side| starts[side] + number % len * strides[side]);
            number /= len;
        }
        starts.map(|start| start..start + self.len)
    }

    /// The bytes of the value from the first of these runs to the last.
    pub(super) fn in_value(&self, numbers: Range<usize>) -> Range<usize> {
        self.reach(numbers, 0)
    }

    pub(super) fn in_buffer(&self, numbers: Range<usize>) -> Range<usize> {
        self.reach(numbers, 1)
    }

    fn reach(&self, numbers: Range<usize>, side: usize) -> Range<usize> {
        let last = numbers.clone().last();
        last.map_or(0..0, |last| {
            self.at(numbers.start)[side].start..self.at(last)[side].end
        })
    }

    /// Copies these runs side by side, out of the value's bytes from `first` on.
    pub(super) fn gather(
        &self,
        numbers: Range<usize>,
        (value, first): (&[u8], usize),
        to: &mut [u8],
    ) {
        for ([run, _], to) in numbers
            .map(|number| self.at(number))
            .zip(to.chunks_mut(self.len))
        {
            to.copy_from_slice(&value[run.start - first..run.end - first]);
        }
    }

    /// Copies these runs from the buffer to the value. Each slice comes with the place of its first byte.
    pub(super) fn scatter(
        &self,
        numbers: Range<usize>,
        buffer: (&[u8], usize),
        value: (&mut [u8], usize),
    ) {
        for [to, from] in numbers.map(|number| self.at(number)) {
            value.0[to.start - value.1..][..self.len]
                .copy_from_slice(&buffer.0[from.start - buffer.1..][..self.len]);
        }
    }

    /// The numbers of runs that lie close together, and within `most` bytes unless one is longer.
    pub(super) fn clusters(&self, most: usize) -> impl Iterator<Item = Range<usize>> {
        let (mut end, count) = (0, self.count());
        std::iter::from_fn(move || {
            let first = (end < count).then_some(end)?;
            let [mut covered, _] = self.at(first);
            end += 1;
            while end < count
                && let [next, _] = self.at(end)
                && next.start.saturating_sub(covered.end) <= GAP
                && next.end - covered.start <= most
            {
                (covered.end, end) = (next.end, end + 1);
            }
            Some(first..end)
        })
    }

    /// A guess at the time to read them and to write them, as far as each is wanted.
    pub(crate) fn seconds(&self, rates: &Rates, [reads, writes]: [bool; 2]) -> f64 {
        let gap = self
            .axes
            .first()
            .map_or(0, |(_, [stride, _])| stride.saturating_sub(self.len));
        let bytes = self.count() as f64 * (self.len + gap.min(GAP)) as f64;
        let reads = u8::from(reads) + u8::from(writes && (1..=GAP).contains(&gap));
        bytes * (f64::from(reads) / rates.fetch_bytes + f64::from(writes) / rates.offload_bytes)
    }
}
