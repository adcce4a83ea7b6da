//! Going through strided operands together, with a thread for each element.

use super::{Divisor, MAX_INDEX};
use crate::span::Floats;
use crate::{Gpu, Result, Strided};

const MAX_RANK: usize = 8;

#[repr(C)]
pub(super) struct Axes<const N: usize> {
    strides: [[u64; N]; MAX_RANK],
    sizes: [Divisor; MAX_RANK],
    rank: u32,
    count: u32,
}

/// A length, and the strides of the inputs and the output.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Axis<const N: usize>(usize, [usize; N]);

/// One launch's work: the axes, innermost first, and the starts of the inputs and the output.
/// An absent input is null and has no strides.
#[derive(Clone, Debug)]
pub(super) struct Walk<const N: usize> {
    axes: Vec<Axis<N>>,
    pub starts: [Floats; N],
}

impl<const N: usize> Walk<N> {
    /// Merges the axes that every operand crosses in one stride.
    #[track_caller]
    pub fn new(shape: &[usize], operands: [Option<Strided>; N]) -> Self {
        assert!(
            shape.len() <= MAX_RANK,
            "shape {shape:?} has over {MAX_RANK} axes"
        );
        operands
            .iter()
            .flatten()
            .for_each(|operand| operand.expect(shape));
        let mut axes: Vec<Axis<N>> = Vec::new();
        for (axis, &len) in shape.iter().enumerate().rev().filter(|(_, len)| **len != 1) {
            let strides =
                operands.map(|operand| operand.map_or(0, |operand| operand.strides[axis]));
            match axes.last_mut() {
                Some(Axis(inner, steps)) if steps.map(|step| step * *inner) == strides => {
                    *inner *= len
                }
                _ => axes.push(Axis(len, strides)),
            }
        }
        if axes.is_empty() {
            axes.push(Axis(1, [0; N]));
        }
        let starts = operands.map(|operand| operand.map(|x| x.data).unwrap_or_default().floats());
        Self { axes, starts }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    /// Whether four neighbours in the innermost axis are one pack, or one repeated input.
    pub fn is_wide(&self) -> bool {
        let Axis(len, steps) = self.axes[0];
        let in_packs = |operand: usize| {
            steps[operand] == 1
                && self.starts[operand].is_aligned()
                && self.axes[1..]
                    .iter()
                    .all(|axis| axis.1[operand].is_multiple_of(4))
        };
        len.is_multiple_of(4)
            && in_packs(N - 1)
            && (0..N - 1).all(|input| steps[input] == 0 || in_packs(input))
    }

    /// As a kernel takes them.
    pub fn axes(&self) -> Axes<N> {
        let mut axes = Axes {
            strides: [[0; N]; MAX_RANK],
            sizes: Default::default(),
            rank: self.axes.len() as u32,
            count: self.count() as u32,
        };
        for (place, &Axis(len, strides)) in self.axes.iter().enumerate() {
            axes.sizes[place] = Divisor::new(len);
            axes.strides[place] = strides.map(|stride| stride as u64);
        }
        axes
    }

    /// Cuts the longest axis in two.
    fn halves(self) -> [Self; 2] {
        let longest = (0..self.axes.len())
            .max_by_key(|&axis| self.axes[axis].0)
            .unwrap_or(0);
        let Axis(len, strides) = self.axes[longest];
        let (mut first, mut second) = (self.clone(), self);
        let cut = len.next_power_of_two() / 2;
        (first.axes[longest].0, second.axes[longest].0) = (cut, len - cut);
        for (start, stride) in second.starts.iter_mut().zip(strides) {
            *start = start.skip(cut * stride);
        }
        [first, second]
    }
}

impl Gpu {
    /// Gives `launch` pieces of a walk that are not empty and that 32 bits can count.
    pub(super) fn in_pieces<const N: usize>(
        &self,
        walk: Walk<N>,
        launch: &dyn Fn(Walk<N>) -> Result<()>,
    ) -> Result<()> {
        match walk.count() {
            0 => Ok(()),
            1..=MAX_INDEX => launch(walk),
            _ => (self.context()).all_or_none(walk.halves(), |half| self.in_pieces(half, launch)),
        }
    }
}

pub(super) fn dense_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|inner| shape[inner..].iter().product())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Span;

    fn walk(shape: &[usize], address: u64, strides: &[usize]) -> Walk<3> {
        let dense = dense_strides(shape);
        let [x, out] = [(address, strides), (256, &dense)].map(|(address, strides)| {
            Some(Strided {
                data: Span::new(address, 1 << 40, crate::Format::F32),
                strides,
            })
        });
        Walk::new(shape, [x, None, out])
    }

    #[test]
    fn packs_are_used_only_where_every_one_is_aligned() {
        assert!(walk(&[3, 8], 256, &[8, 1]).is_wide());
        assert!(walk(&[3, 8], 260, &[1, 0]).is_wide());
        assert!(!walk(&[3, 8], 260, &[8, 1]).is_wide());
        assert!(!walk(&[3, 8], 256, &[10, 1]).is_wide());
        assert!(!walk(&[3, 8], 256, &[1, 3]).is_wide());
    }

    #[test]
    fn the_halves_of_a_huge_walk_meet() {
        let [first, second] = walk(&[3, 1 << 30], 512, &[1 << 30, 1]).halves();
        assert_eq!(first.axes, [Axis(2 << 30, [1, 0, 1])]);
        assert_eq!(second.axes, [Axis(1 << 30, [1, 0, 1])]);
        assert_eq!(
            second.starts.map(|start| start.address),
            [512 + (8 << 30), 0, 256 + (8 << 30)]
        );
    }
}
