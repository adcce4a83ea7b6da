//! One run of a closure while it is followed, which every op on the thread reports to.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Debug, Write};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use plimsoll_tensor::{Draw, Order, PausedRehearsal, Result, is_rehearsing, peek, scoped};

use super::contents::{hash_identity, hasher};
use super::follower::Piece;
use super::rehearsal::Computes;
use super::role::{Operand, Role, SampleAxis};
use super::sums::complete;
use super::trace::{Event, Fingerprint};
use super::{AllReduce, Coupling, Reason, Signature, Sums};
use crate::Tensor;
use crate::context::is_recording;

thread_local! {
    static PASS: Cell<Option<Rc<RefCell<Pass>>>> = const { Cell::new(None) };
    /// Every op asks, so the answer needs no destructor and no count of references.
    static IS_FOLLOWING: Cell<bool> = const { Cell::new(false) };
    static IS_TAKING_PIECE: Cell<bool> = const { Cell::new(false) };
}

/// The call that made a tensor, in the pass that saw it. No pass has the default.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Mark {
    pass: u32,
    event: u32,
}

impl Mark {
    /// Of a parameter or a buffer.
    pub(crate) const WEIGHT: Self = Self { pass: 0, event: 1 };
}

pub(super) struct Pass {
    id: u32,
    computes: Computes,
    pub(super) side: Side,
    pub(super) coupling: Option<Coupling>,
    /// Whether inference has begun to read its results.
    pub(super) has_reached_results: bool,
}

pub(super) enum Side {
    /// Recording so many samples.
    Whole(usize, Vec<Event>),
    Piece(Piece),
}

/// Whether this thread's ops are being recorded or checked.
#[inline]
pub fn is_following() -> bool {
    IS_FOLLOWING.get()
}

fn current() -> Option<Rc<RefCell<Pass>>> {
    is_following().then(|| peek(&PASS)).flatten()
}

/// Runs `body` unseen. Its results count as made outside the closure.
pub fn unfollowed<T>(body: impl FnOnce() -> T) -> T {
    scoped(&IS_FOLLOWING, false, body)
}

/// Runs `body`, which takes a micro-batch's samples from their batch.
pub fn taking_piece<T>(body: impl FnOnce() -> T) -> T {
    scoped(&IS_TAKING_PIECE, true, body)
}

/// Runs an op that is composed of others, so that a coupling in it has the name that the user called.
pub fn named<T>(op: &str, body: impl FnOnce() -> T) -> T {
    let pass = current().filter(|pass| pass.borrow().coupling.is_none());
    let result = body();
    if let Some(pass) = pass
        && let Some(coupling) = &mut pass.borrow_mut().coupling
    {
        coupling.op = op.into();
    }
    result
}

/// Fails where the host would get values that the rehearsal did not have, unless they are the
/// samples' results in inference. No closure ever sees a made-up value.
pub(crate) fn note_read(op: &str, tensor: &Tensor) -> Result<()> {
    let Some(pass) = current() else {
        return Ok(());
    };
    let pass = &mut *pass.borrow_mut();
    let (role, is_real) = (pass.role_of(tensor), tensor.raw().storage_id().is_some());
    let is_known = pass.event_of(tensor).is_none_or(|event| {
        pass.events()[event].is_constant && pass.computes != Computes::AllButSamples
    });
    let is_result = matches!(&pass.side, Side::Piece(piece) if piece.trace.is_inference && piece.has_ended())
        && match role {
            Role::Samples(SampleAxis { axis: 0, run }) => pass.is_one_round(run, tensor.shape()[0]),
            other => other == Role::Shared,
        };
    pass.has_reached_results |= is_result;
    match is_real && ((is_known && role == Role::Shared) || (is_result && !is_rehearsing())) {
        true => {}
        false if is_result => return Err(Coupling::new(op, Reason::Read).error()),
        false => pass.couple(op, Reason::Read),
    }
    pass.check()
}

impl Pass {
    pub(super) fn run<T>(side: Side, computes: Computes, body: impl FnOnce() -> T) -> (Self, T) {
        static LAST_ID: AtomicU32 = AtomicU32::new(0);
        let pass = Rc::new(RefCell::new(Self {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed) | 1 << 31,
            computes,
            side,
            coupling: None,
            has_reached_results: false,
        }));
        let outcome = scoped(&PASS, Some(Rc::clone(&pass)), || {
            scoped(&IS_FOLLOWING, true, body)
        });
        let pass = Rc::into_inner(pass).expect("no call outlasts its pass");
        (pass.into_inner(), outcome)
    }

    /// The roles in a micro-batch that has run to its end.
    pub(super) fn verdict(self) -> Result<Vec<Role>, Coupling> {
        match (self.coupling, self.side) {
            (Some(coupling), _) => Err(coupling),
            (None, Side::Piece(piece)) if piece.has_ended() => Ok(piece.roles),
            _ => Err(Coupling::mismatch("the closure's end")),
        }
    }

    fn events(&self) -> &[Event] {
        match &self.side {
            Side::Whole(_, events) => events,
            Side::Piece(piece) => &piece.trace.events,
        }
    }

    fn event_of(&self, tensor: &Tensor) -> Option<usize> {
        (tensor.mark().pass == self.id).then_some(tensor.mark().event as usize)
    }

    fn role_of(&self, tensor: &Tensor) -> Role {
        match (&self.side, self.event_of(tensor)) {
            (Side::Piece(piece), Some(event)) => piece.roles[event],
            _ => Role::Shared,
        }
    }

    fn is_one_round(&self, run: Option<usize>, len: usize) -> bool {
        matches!(&self.side, Side::Piece(piece) if run.is_none_or(|run| run == piece.cut.run_of(len)))
    }

    fn couple(&mut self, op: &str, reason: Reason) {
        self.coupling
            .get_or_insert_with(|| Coupling::new(op, reason));
    }

    fn check(&self) -> Result<()> {
        self.coupling
            .as_ref()
            .map_or(Ok(()), |coupling| Err(coupling.error()))
    }

    fn fingerprint(
        &self,
        op: &str,
        inputs: &[&Tensor],
        settings: &dyn Debug,
        signature: &Signature<'_>,
    ) -> Fingerprint {
        struct Hashing<H>(H);

        impl<H: Hasher> Write for Hashing<H> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.hash(&mut self.0);
                Ok(())
            }
        }

        let (mut portable, mut local) = (Hashing(hasher()), Hashing(hasher()));
        op.hash(&mut portable.0);
        let _ = match signature {
            Signature::Terms | Signature::InOrder(_) => write!(local, "{settings:?}"),
            _ => write!(portable, "{settings:?}"),
        };
        for input in inputs {
            let event = self.event_of(input);
            (event, input.node().is_some() && is_recording()).hash(&mut portable.0);
            if event.is_none() {
                hash_identity(input, &mut local.0);
            }
        }
        Fingerprint {
            portable: portable.0.finish(),
            local: local.0.finish(),
        }
    }

    /// Records or checks a call, and gives its number unless that is a coupling.
    fn enter(
        &mut self,
        op: &'static str,
        inputs: &[&Tensor],
        settings: &dyn Debug,
        signature: &Signature<'_>,
    ) -> Option<usize> {
        if self.has_reached_results {
            self.couple(op, Reason::Read);
        }
        self.check().ok()?;
        let fingerprint = self.fingerprint(op, inputs, settings, signature);
        let is_warming_up = self.computes == Computes::AllButSamples;
        let is_constant = |input: &&Tensor| match self.event_of(input) {
            Some(event) => self.events()[event].is_constant,
            None => is_warming_up || (input.node().is_none() && input.mark() != Mark::WEIGHT),
        };
        let may_be_constant = match signature {
            Signature::InOrder(_) => false,
            Signature::Random(_) | Signature::Declared(_) => is_warming_up,
            _ => true,
        };
        let is_constant =
            may_be_constant && !IS_TAKING_PIECE.get() && inputs.iter().all(is_constant);
        let operands = Vec::from_iter(inputs.iter().map(|input| Operand {
            role: self.role_of(input),
            shape: input.shape(),
        }));
        let number = match &mut self.side {
            Side::Whole(samples, events) => {
                events.push(Event::new(
                    op,
                    fingerprint,
                    is_constant,
                    signature,
                    *samples,
                ));
                Ok(events.len() - 1)
            }
            Side::Piece(piece) => piece.follow(fingerprint, signature, &operands).map(|role| {
                piece.roles.push(role);
                piece.roles.len() - 1
            }),
        };
        number.map_err(|reason| self.couple(op, reason)).ok()
    }
}

/// A call that a pass has been told of, and whose result is still to come.
pub(crate) struct Open {
    pass: Rc<RefCell<Pass>>,
    op: &'static str,
    /// `None` once the pass has met a coupling.
    event: Option<usize>,
    numbers: Cell<usize>,
    is_branch: bool,
    paused: Option<PausedRehearsal>,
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
            paused: (computes && are_real).then(PausedRehearsal::begin),
        }))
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
        let event = event as u32;
        Ok(result.marked(Mark {
            pass: pass.id,
            event,
        }))
    }
}
