//! Checking micro-batches against the whole batch's trace.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::{Axes, Device, Error, Result};

use super::pass::{Pass, Side};
use super::rehearsal::{Computes, rehearse};
use super::role::{Cut, Operand, Role, SampleAxis, through_axes};
use super::trace::{Event, Fingerprint};
use super::{Coupling, Outline, Reason, Signature, Trace};

/// Replaces an op's numbers with their sums over all ranks.
pub type AllReduce = Arc<dyn Fn(&str, &mut [f64]) -> Result<()> + Send + Sync>;

/// What becomes of a sum over the samples.
#[derive(Clone)]
pub enum Sums {
    /// It is scaled up to the whole batch, and may only be used linearly. This is exact.
    Linear,
    /// It is scaled up, and then stands in for the whole batch's. So do batch norm's moments.
    Estimated,
    /// The rest of the batch is running on other ranks, which add theirs. This is exact.
    OverRanks(AllReduce),
}

/// Runs micro-batches for as long as they are shown to add up to the whole batch.
pub struct Follower {
    trace: Trace,
    sums: Sums,
    coupling: Cell<Option<Coupling>>,
}

/// One micro-batch on its way through the trace.
pub(super) struct Piece {
    pub(super) trace: Trace,
    pub(super) sums: Sums,
    pub(super) cut: Cut,
    /// That of each result so far.
    pub(super) roles: Vec<Role>,
    /// The run of the latest sample axis of each length.
    pub(super) last_runs: HashMap<usize, usize>,
    /// The state that has been through these samples in order.
    states: Vec<usize>,
}

impl Follower {
    /// A follower that has found no coupling yet.
    pub fn new(trace: Trace, sums: Sums) -> Self {
        let coupling = Cell::default();
        Self {
            trace,
            sums,
            coupling,
        }
    }

    /// Checks without computing anything. `body` runs the closure on the samples at `places`.
    pub fn rehearse(
        &self,
        device: &Device,
        places: Range<usize>,
        body: &dyn Fn() -> Result<()>,
    ) -> Result<Outline, Coupling> {
        let (pass, outcome) = rehearse(device, &|| self.side(places.clone()), body);
        match outcome {
            Err(error) if !pass.has_reached_results => {
                Err(pass.coupling.unwrap_or(Coupling::of_failure(&error)))
            }
            _ => pass.verdict().map(|roles| self.trace.outline(&roles)),
        }
    }

    /// Runs the closure on the samples at `places`. A [coupling](Self::take_coupling) is an error.
    pub fn run<T>(&self, places: Range<usize>, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let (pass, outcome) = Pass::run(self.side(places), Computes::Nothing, body);
        let coupling = match &outcome {
            Ok(_) => pass.verdict().err(),
            // These shapes suited the whole batch.
            Err(error) if matches!(error.root(), Error::Shape(_)) => {
                pass.coupling.or(Some(Coupling::of_failure(error)))
            }
            Err(_) => pass.coupling,
        };
        coupling.map_or(outcome, |coupling| Err(self.stop(coupling)))
    }

    /// Says that the micro-batches of this op did not add up, and gives the error to end the attempt with.
    pub fn reject(&self, op: &str) -> Error {
        self.stop(Coupling::mismatch(op))
    }

    /// What ended the last attempt, if it was a coupling.
    pub fn take_coupling(&self) -> Option<Coupling> {
        self.coupling.take()
    }

    fn stop(&self, coupling: Coupling) -> Error {
        let error = coupling.error();
        self.coupling.set(Some(coupling));
        error
    }

    fn side(&self, places: Range<usize>) -> Side {
        let whole = self.trace.samples;
        Side::Piece(Piece {
            trace: self.trace.clone(),
            sums: self.sums.clone(),
            cut: Cut { places, whole },
            roles: Vec::new(),
            last_runs: HashMap::new(),
            states: Vec::new(),
        })
    }
}

impl Piece {
    pub(super) fn has_ended(&self) -> bool {
        self.roles.len() == self.trace.events.len()
    }

    /// The role of the next call's result.
    pub(super) fn follow(
        &mut self,
        fingerprint: Fingerprint,
        signature: &Signature<'_>,
        operands: &[Operand<'_>],
    ) -> Result<Role, Reason> {
        let events = self.trace.events.clone();
        let event = events.get(self.roles.len());
        let event =
            (event.filter(|event| event.fingerprint == fingerprint)).ok_or(Reason::Differs)?;
        let role = self.role_of(signature, operands, event)?;
        // Inference hands back each micro-batch's results, and nothing would add them up.
        if role == Role::Sum && self.trace.is_inference {
            return Err(Reason::Mixes);
        }
        Ok(role)
    }

    fn role_of(
        &mut self,
        signature: &Signature<'_>,
        operands: &[Operand<'_>],
        event: &Event,
    ) -> Result<Role, Reason> {
        let (cut, whole_shape) = (&self.cut, event.shape());
        let undeclared = |reason| match reason {
            Reason::Mixes => Reason::Undeclared,
            other => other,
        };
        match *signature {
            Signature::Axes(ref axes) => self.through(axes, operands),
            Signature::Declared(ref axes) | Signature::Gradient(Some(ref axes)) => {
                self.through(axes, operands).map_err(undeclared)
            }
            Signature::Gradient(None) => Err(Reason::Undeclared),
            Signature::Reshape(shape) => cut.reshaped(operands[0], shape, whole_shape),
            Signature::Narrow { axis, start, len } => {
                let whole = [
                    event.numbers[0] as usize,
                    whole_shape.get(axis).copied().unwrap_or(0),
                ];
                cut.narrowed(operands[0].role, axis, [start, len], whole)
            }
            Signature::Concat(axis) => cut.joined(operands, axis),
            Signature::Broadcast(shape) => {
                Cut::broadcast(operands.first().copied(), shape, whole_shape)
            }
            // Any run gives the right numbers, so take that of the tensor which they are likely to meet.
            Signature::Random(shape) => Ok(match Cut::made(shape, whole_shape) {
                Role::Samples(SampleAxis { axis, .. }) => {
                    let run = self.last_runs.get(&shape[axis]).copied();
                    Role::Samples(SampleAxis { axis, run })
                }
                shared => shared,
            }),
            Signature::Upload(shape, contents) => match Cut::made(shape, whole_shape) {
                Role::Samples(SampleAxis { axis, .. }) => {
                    let ours = contents.hash_each(shape, axis, cut.places.len());
                    let whole = event.sample_hashes[axis].as_ref();
                    let run = Some(cut.run_of(shape[axis]));
                    let is_part = ours
                        .zip(whole)
                        .is_some_and(|(ours, whole)| ours == whole[cut.places.clone()]);
                    is_part.then_some(Role::Samples(SampleAxis { axis, run }))
                }
                shared => (contents.hash_all(shape) == event.hash).then_some(shared),
            }
            .ok_or(Reason::Differs),
            Signature::InOrder(state) => {
                let has_rows =
                    matches!(operands[0].role, Role::Samples(SampleAxis { axis: 0, .. }))
                        && operands[0].shape[0] == cut.places.len();
                // A second round would start before later micro-batches had had their first.
                let is_first_round = !self.states.contains(&state);
                self.states.push(state);
                let rows = Role::Samples(SampleAxis {
                    axis: 0,
                    run: Some(1),
                });
                (has_rows && is_first_round)
                    .then_some(rows)
                    .ok_or(Reason::Mixes)
            }
            Signature::Terms => {
                let is_weighted =
                    |term: &Operand<'_>| matches!(term.role, Role::Shared | Role::Mean);
                operands
                    .iter()
                    .all(is_weighted)
                    .then_some(Role::Shared)
                    .ok_or(Reason::Mixes)
            }
            Signature::Coupled if !matches!(self.sums, Sums::Estimated) => Err(Reason::Mixes),
            Signature::Coupled | Signature::Branch => Ok(Role::Shared),
        }
    }

    fn through(&self, axes: &Axes, operands: &[Operand<'_>]) -> Result<Role, Reason> {
        match through_axes(axes, operands)? {
            (_, true) if matches!(self.sums, Sums::Linear) => Err(Reason::Mixes),
            (role, _) => Ok(role),
        }
    }

    /// Whether the whole batch's number may take the place of this micro-batch's.
    ///
    /// Any would give the whole batch's result. But one that does not go with the size of the batch
    /// may be meant for these samples alone, so it counts as a mismatch unless no remedy is left.
    pub(super) fn may_replace(&self, ours: f64, whole: f64) -> bool {
        let ratio = self.cut.ratio();
        let goes_with_size = [ours * ratio, ours / ratio]
            .iter()
            .any(|scaled| (scaled / whole - 1.0).abs() < 1e-6);
        ours.to_bits() == whole.to_bits()
            || (goes_with_size && !self.trace.is_inference)
            || matches!(self.sums, Sums::OverRanks(_))
    }
}
