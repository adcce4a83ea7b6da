//! How a micro-batch's tensor relates to the whole batch's, and how each kind of op passes that on.

use std::ops::Range;

use crate::{Axes, IndexKind, Linear};

use super::Reason;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It is the whole batch's tensor.
    Shared,
    /// It is the part of it that belongs to these samples.
    Samples(SampleAxis),
    /// Over all micro-batches, it adds up to it.
    Sum,
    /// It does so when each is weighted by its fraction of the batch.
    Mean,
}

/// An axis that goes through the samples in order, once or several times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SampleAxis {
    pub(super) axis: usize,
    /// The neighbours along it that belong to one sample: `t` once `[n, t]` is flattened. A tensor
    /// that only repeats along the axis has none, and suits any.
    pub(super) run: Option<usize>,
}

/// An input of a micro-batch's op.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) role: Role,
    pub(super) shape: &'a [usize],
}

/// A micro-batch's places among so many samples.
#[derive(Clone)]
pub(super) struct Cut {
    pub(super) places: Range<usize>,
    pub(super) whole: usize,
}

type Found = Result<Role, Reason>;

fn along(axis: usize, run: Option<usize>) -> Role {
    Role::Samples(SampleAxis { axis, run })
}

fn first_with_samples(operands: &[Operand<'_>]) -> Option<(usize, SampleAxis)> {
    (operands.iter().enumerate()).find_map(|(place, operand)| match operand.role {
        Role::Samples(samples) => Some((place, samples)),
        _ => None,
    })
}

fn common_run(ours: Option<usize>, theirs: Option<usize>) -> Result<Option<usize>, Reason> {
    match ours.zip(theirs) {
        Some((ours, theirs)) if ours != theirs => Err(Reason::Mixes),
        _ => Ok(ours.or(theirs)),
    }
}

/// The result of an op with these axes, and whether it is normalised over the samples.
pub(super) fn through_axes(axes: &Axes, operands: &[Operand<'_>]) -> Result<(Role, bool), Reason> {
    let Some((place, SampleAxis { axis, mut run })) = first_with_samples(operands) else {
        return Ok((of_totals(axes.linear, operands)?, false));
    };
    let index = (axes.indices.iter()).find(|index| index.inputs.get(place) == Some(&Some(axis)));
    let index = index.ok_or(Reason::Mixes)?;
    for (place, operand) in operands.iter().enumerate() {
        match (operand.role, index.inputs.get(place).copied().flatten()) {
            (Role::Shared, None) => {}
            (Role::Shared, Some(axis)) if operand.shape.get(axis) == Some(&1) => {}
            (Role::Samples(other), Some(axis)) if other.axis == axis => {
                run = common_run(run, other.run)?;
            }
            _ => return Err(Reason::Mixes),
        }
    }
    Ok(match index.kind {
        IndexKind::Independent(axis) => (along(axis, run), false),
        IndexKind::Normalised(axis) => (along(axis, run), true),
        IndexKind::Summed => (Role::Sum, false),
    })
}

/// The result of an op that reads no samples. A mean may gain a shared term, as the fractions add up to 1.
fn of_totals(linear: Linear, operands: &[Operand<'_>]) -> Found {
    let mut totals = (0..)
        .zip(operands)
        .filter(|(_, operand)| operand.role != Role::Shared);
    let Some((place, &Operand { role, .. })) = totals.next() else {
        return Ok(Role::Shared);
    };
    let may_join = |other: Role| other == role || (role, other) == (Role::Mean, Role::Shared);
    let is_linear = match linear {
        Linear::Never => false,
        Linear::Jointly => operands.iter().all(|other| may_join(other.role)),
        Linear::InOneOf(count) => place < count && totals.next().is_none(),
    };
    is_linear.then_some(role).ok_or(Reason::Nonlinear)
}

impl Cut {
    /// The whole batch over the micro-batch.
    pub(super) fn ratio(&self) -> f64 {
        self.whole as f64 / self.places.len() as f64
    }

    fn is_part(&self, len: usize, whole_len: usize) -> bool {
        len as u128 * self.whole as u128 == whole_len as u128 * self.places.len() as u128
    }

    /// Whether a tensor in this role can have this shape.
    pub(super) fn suits(&self, role: Role, shape: &[usize], whole_shape: &[usize]) -> bool {
        let Role::Samples(SampleAxis { axis: cut, run }) = role else {
            return shape == whole_shape;
        };
        let suits = |(axis, (&len, &whole_len)): (usize, (&usize, &usize))| match axis == cut {
            true => {
                self.is_part(len, whole_len)
                    && len.is_multiple_of(run.unwrap_or(1) * self.places.len())
            }
            false => len == whole_len,
        };
        shape.len() == whole_shape.len()
            && cut < shape.len()
            && shape.iter().zip(whole_shape).enumerate().all(suits)
    }

    /// The run of an axis of this length that goes through the samples once.
    pub(super) fn run_of(&self, len: usize) -> usize {
        (len / self.places.len()).max(1)
    }

    /// A tensor that is made in the closure has a sample axis if its shape follows the batch.
    pub(super) fn made(shape: &[usize], whole_shape: &[usize]) -> Role {
        let cut = shape
            .iter()
            .zip(whole_shape)
            .position(|(ours, theirs)| ours != theirs);
        cut.map_or(Role::Shared, |axis| along(axis, None))
    }

    pub(super) fn broadcast(
        input: Option<Operand<'_>>,
        shape: &[usize],
        whole_shape: &[usize],
    ) -> Found {
        let Some(input) = input.filter(|input| input.role != Role::Shared) else {
            return Ok(Self::made(shape, whole_shape));
        };
        match input.role {
            Role::Samples(SampleAxis { axis, run }) => Ok(along(
                axis + shape.len().saturating_sub(input.shape.len()),
                run,
            )),
            total if shape == whole_shape => Ok(total),
            _ => Err(Reason::Mixes),
        }
    }

    /// The samples keep their places in the row-major sequence, and those must lie along one axis.
    pub(super) fn reshaped(
        &self,
        input: Operand<'_>,
        shape: &[usize],
        whole_shape: &[usize],
    ) -> Found {
        let Role::Samples(before) = input.role else {
            return Ok(input.role);
        };
        let Role::Samples(SampleAxis { axis, .. }) = Self::made(shape, whole_shape) else {
            return Err(Reason::Mixes);
        };
        let inner = |shape: &[usize], axis: usize| {
            (shape[axis + 1..].iter()).fold(1_usize, |count, &len| count.saturating_mul(len))
        };
        let (len, was, is) = (
            input.shape[before.axis],
            inner(input.shape, before.axis),
            inner(shape, axis),
        );
        if (len, was) == (shape[axis], is) {
            return Ok(along(axis, before.run));
        }
        let elements = before.run.unwrap_or(self.run_of(len)) * was;
        let fits = elements > 0 && elements.is_multiple_of(is);
        fits.then(|| along(axis, Some(elements / is)))
            .ok_or(Reason::Mixes)
    }

    /// Along the samples, a range may take some of a joined batch's rounds. Of a shared tensor it
    /// may take the micro-batch's places, as a batch that is one tensor does.
    pub(super) fn narrowed(
        &self,
        input: Role,
        axis: usize,
        ours: [usize; 2],
        whole: [usize; 2],
    ) -> Found {
        let ([start, len], [whole_start, whole_len]) = (ours, whole);
        match input {
            Role::Samples(samples) if samples.axis == axis => {
                let round = samples.run.unwrap_or(1) * self.places.len();
                let takes_rounds = start.is_multiple_of(round) && self.is_part(start, whole_start);
                (takes_rounds && self.is_part(len, whole_len))
                    .then_some(input)
                    .ok_or(Reason::Mixes)
            }
            _ if ours == whole => Ok(input),
            Role::Shared if start == whole_start + self.run_of(len) * self.places.start => {
                Ok(along(axis, Some(self.run_of(len))))
            }
            _ => Err(Reason::Differs),
        }
    }

    /// Batches that are joined along the samples go through them once each.
    pub(super) fn joined(&self, parts: &[Operand<'_>], axis: usize) -> Found {
        let Some((_, first)) = first_with_samples(parts) else {
            return of_totals(Linear::Jointly, parts);
        };
        let mut run = None;
        for part in parts {
            match part.role {
                Role::Samples(other) if other.axis == first.axis => {
                    run = common_run(run, other.run)?
                }
                _ => return Err(Reason::Mixes),
            }
        }
        if first.axis != axis {
            return Ok(along(first.axis, run));
        }
        let lengths = parts
            .iter()
            .map(|part| part.shape.get(axis).copied().unwrap_or(0));
        let run = run.or(lengths.clone().min().map(|len| self.run_of(len)));
        let round = run.unwrap_or(1) * self.places.len();
        let are_rounds = lengths.into_iter().all(|len| len.is_multiple_of(round));
        are_rounds.then_some(along(axis, run)).ok_or(Reason::Mixes)
    }
}
