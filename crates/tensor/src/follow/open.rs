//! One call in a followed closure, between its inputs and its result.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::rc::Rc;

use super::pass::{Mark, Pass, Side, current};
use super::rehearsal::Computes;
use super::role::{Role, SampleAxis};
use super::sums::complete;
use super::{AllReduce, Reason, Signature, Sums, unfollowed};
use crate::rehearsal::{Paused, pause};
use crate::{Draw, Order, Result, Tensor};

/// A call that a pass has been told of, and whose result is still to come.
pub(crate) struct Open {
    pass: Rc<RefCell<Pass>>,
    op: &'static str,
    /// `None` once the pass has met a coupling.
    event: Option<usize>,
    numbers: Cell<usize>,
    is_branch: bool,
    paused: Option<Paused>,
}

impl Open {
    #[cold]
    pub(crate) fn new(
        op: &'static str,
        inputs: &[&Tensor],
        settings: &dyn Debug,
        signature: &Signature<'_>,
    ) -> Option<Box<Self>> {
        let pass = current()?;
        let event = pass.borrow_mut().enter(op, inputs, settings, signature);
        let computes = event.is_some_and(|event| {
            let pass = pass.borrow();
            pass.computes != Computes::Nothing && pass.events()[event].is_constant
        });
        let are_real = inputs
            .iter()
            .all(|input| input.raw().storage_id().is_some());
        Some(Box::new(Self {
            pass,
            op,
            event,
            numbers: Cell::new(0),
            is_branch: matches!(signature, Signature::Branch),
            paused: (computes && are_real).then(pause),
        }))
    }

    /// What the result will be marked with.
    pub(crate) fn mark(&self) -> Mark {
        self.pass.borrow().mark(self.event.unwrap_or_default())
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.pass.borrow().check()
    }

    pub(crate) fn couple(&self) {
        self.pass.borrow_mut().couple(self.op, Reason::Mixes);
    }

    pub(crate) fn number(&self, ours: f64) -> f64 {
        let (pass, place) = (
            &mut *self.pass.borrow_mut(),
            self.numbers.replace(self.numbers.get() + 1),
        );
        match (&mut pass.side, self.event) {
            (_, None) => {}
            (Side::Whole(_, events), Some(event)) => events[event].numbers.push(ours),
            (Side::Piece(piece), Some(event)) => match piece.trace.events[event].numbers.get(place)
            {
                Some(&whole) if self.is_branch || piece.may_replace(ours, whole) => return whole,
                _ => pass.couple(self.op, Reason::Differs),
            },
        }
        ours
    }

    pub(crate) fn locate(&self, key: u64, shape: &[usize]) -> Draw {
        let whole = Draw::starting_at(key, 0);
        let (Side::Piece(piece), Some(event)) = (&mut self.pass.borrow_mut().side, self.event)
        else {
            return whole;
        };
        let (Role::Samples(SampleAxis { axis, run }), cut) = (&mut piece.roles[event], &piece.cut)
        else {
            return whole;
        };
        let order = Order::standard(shape.len());
        let faster = order
            .axes()
            .iter()
            .skip_while(|other| *other != axis)
            .skip(1);
        let run = *run.get_or_insert(cut.run_of(shape[*axis]));
        let each = faster.fold(run, |count, &other| count.saturating_mul(shape[other]));
        let (run, count) = (
            each.saturating_mul(cut.places.len()),
            shape
                .iter()
                .fold(1_usize, |count, &len| count.saturating_mul(len)),
        );
        let first = Draw::starting_at(key, (each as u64).wrapping_mul(cut.places.start as u64));
        let skip = (each as u64).wrapping_mul((cut.whole - cut.places.len()) as u64);
        if run < count {
            Draw { run, skip, ..first }
        } else {
            first
        }
    }

    pub(crate) fn is_repeat(&self) -> bool {
        matches!((&self.pass.borrow().side, self.event), (Side::Piece(piece), Some(event))
            if piece.roles[event] == Role::Shared && piece.cut.places.start > 0)
    }

    /// If the result has samples and the other ranks hold the rest: the way to sum over them all,
    /// and the whole batch over this rank's share.
    pub(crate) fn over_ranks(&self) -> Option<(AllReduce, f64)> {
        let Side::Piece(piece) = &self.pass.borrow().side else {
            return None;
        };
        match (&piece.sums, piece.roles[self.event?]) {
            (Sums::OverRanks(all_reduce), Role::Samples(_)) => {
                Some((all_reduce.clone(), piece.cut.ratio()))
            }
            _ => None,
        }
    }

    /// Checks and marks the result. A sum over the samples comes back as the whole batch's, or scaled up to it.
    pub(crate) fn close(mut self, mut result: Tensor) -> Result<Tensor> {
        drop(self.paused.take());
        self.check()?;
        let (pass, event) = (&mut *self.pass.borrow_mut(), self.event.unwrap_or_default());
        match &mut pass.side {
            Side::Whole(_, events) => {
                events[event].result = Some((result.shape().into(), result.dtype()))
            }
            Side::Piece(piece) => {
                let role = &mut piece.roles[event];
                if let Role::Samples(SampleAxis {
                    axis,
                    run: Some(run),
                }) = *role
                {
                    piece
                        .last_runs
                        .extend(result.shape().get(axis).map(|&len| (len, run)));
                }
                let suits = |(shape, dtype): &(Vec<usize>, _)| {
                    *dtype == result.dtype() && piece.cut.suits(*role, result.shape(), shape)
                };
                if !piece.trace.events[event].result.as_ref().is_some_and(suits) {
                    pass.couple(self.op, Reason::Differs);
                    return pass.check().map(|()| result);
                }
                if *role == Role::Sum {
                    (result, *role) =
                        unfollowed(|| complete(self.op, result, &piece.sums, piece.cut.ratio()))?;
                }
            }
        }
        Ok(result.marked(pass.mark(event)))
    }
}
