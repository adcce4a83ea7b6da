//! One run of a closure while it is followed, which every op on the thread reports to.

use std::cell::RefCell;
use std::fmt::{self, Debug, Write};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::contents::{hash_identity, hasher};
use super::follower::Piece;
use super::rehearsal::Computes;
use super::role::{Operand, Role, SampleAxis};
use super::trace::{Event, Fingerprint};
use super::{Coupling, Reason, Signature};
use crate::context::{get, is_recording, peek, scoped};
use crate::{Result, Tensor, is_rehearsing};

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

pub(crate) struct Pass {
    id: u32,
    pub(super) computes: Computes,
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
    get(|it| &it.is_following)
}

pub(super) fn current() -> Option<Rc<RefCell<Pass>>> {
    is_following().then(|| peek(|it| &it.pass)).flatten()
}

/// Runs `body` unseen. Its results count as made outside the closure.
pub fn unfollowed<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.is_following, false, body)
}

/// Runs `body`, which takes a micro-batch's samples from their batch.
pub fn taking_piece<T>(body: impl FnOnce() -> T) -> T {
    scoped(|it| &it.is_taking_piece, true, body)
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
        let outcome = scoped(
            |it| &it.pass,
            Some(Rc::clone(&pass)),
            || scoped(|it| &it.is_following, true, body),
        );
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

    pub(super) fn events(&self) -> &[Event] {
        match &self.side {
            Side::Whole(_, events) => events,
            Side::Piece(piece) => &piece.trace.events,
        }
    }

    pub(super) fn mark(&self, event: usize) -> Mark {
        Mark {
            pass: self.id,
            event: event as u32,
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

    pub(super) fn couple(&mut self, op: &str, reason: Reason) {
        self.coupling
            .get_or_insert_with(|| Coupling::new(op, reason));
    }

    pub(super) fn check(&self) -> Result<()> {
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
    pub(super) fn enter(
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
            may_be_constant && !get(|it| &it.is_taking_piece) && inputs.iter().all(is_constant);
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
