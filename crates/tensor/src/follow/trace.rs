//! The calls that a closure makes for the whole batch.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use crate::{DType, Device, Result};

use super::contents::hasher;
use super::pass::{Pass, Side};
use super::rehearsal::rehearse;
use super::role::Role;
use super::{Coupling, Reason, Signature};

/// A rehearsal of a closure on its whole batch, which micro-batches are checked against.
#[derive(Clone)]
pub struct Trace {
    pub(super) samples: usize,
    pub(super) events: Rc<Vec<Event>>,
    /// Whether the closure's results are read on the host. The trace then ends at the first read.
    pub(super) is_inference: bool,
}

/// Each call of a closure with a hash of it, which is the same in any process that makes the same call.
pub type Outline = Vec<(Cow<'static, str>, u64)>;

/// Stands for an op, its settings and its inputs.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Fingerprint {
    pub(super) portable: u64,
    /// Of what only this process knows, such as which parameter an input is.
    pub(super) local: u64,
}

/// One call.
#[derive(Default)]
pub(super) struct Event {
    op: &'static str,
    pub(super) fingerprint: Fingerprint,
    /// Those settings that may follow the size of the batch.
    pub(super) numbers: Vec<f64>,
    pub(super) result: Option<(Vec<usize>, DType)>,
    /// Whether its result depends on no piece of the batch, no weight and no random number.
    pub(super) is_constant: bool,
    /// Of an upload: a hash of it all, and for each axis that samples could lie along, one of each's.
    pub(super) hash: Option<u64>,
    pub(super) sample_hashes: Vec<Option<Vec<u64>>>,
}

impl Trace {
    /// Rehearses `body`, which runs the closure on all of a batch of so many `samples`.
    pub fn record(
        device: &Device,
        samples: usize,
        is_inference: bool,
        body: &dyn Fn() -> Result<()>,
    ) -> Result<Self, Coupling> {
        let (pass, outcome) = rehearse(device, &|| Side::Whole(samples, Vec::new()), body);
        let Pass { side, coupling, .. } = pass;
        match (side, coupling, outcome) {
            (_, Some(coupling), _) if !(is_inference && coupling.reason == Reason::Read) => {
                Err(coupling)
            }
            (_, None, Err(error)) => Err(Coupling::of_failure(&error)),
            (Side::Whole(_, events), ..) => Ok(Self {
                samples,
                events: Rc::new(events),
                is_inference,
            }),
            (Side::Piece(_), ..) => unreachable!("a pass keeps its side"),
        }
    }

    /// A hash of the ops and their settings, whatever the shapes and the data.
    pub fn program(&self) -> u64 {
        let mut hasher = hasher();
        self.events
            .iter()
            .for_each(|event| event.hash_call(&mut hasher));
        hasher.finish()
    }

    /// It leaves out the samples' own values, which `roles` tell from the rest.
    pub(super) fn outline(&self, roles: &[Role]) -> Outline {
        let of_event = |(event, role): (&Event, &Role)| {
            let mut hasher = hasher();
            event.hash_call(&mut hasher);
            (&event.result, event.hash.filter(|_| *role == Role::Shared)).hash(&mut hasher);
            (event.op.into(), hasher.finish())
        };
        self.events.iter().zip(roles).map(of_event).collect()
    }
}

impl Event {
    pub(super) fn new(
        op: &'static str,
        fingerprint: Fingerprint,
        is_constant: bool,
        signature: &Signature<'_>,
        samples: usize,
    ) -> Self {
        let mut event = Self {
            op,
            fingerprint,
            is_constant,
            ..Self::default()
        };
        match *signature {
            Signature::Narrow { start, .. } => event.numbers.push(start as f64),
            Signature::Upload(shape, contents) => {
                let of_axis = |axis| contents.hash_each(shape, axis, samples);
                event.hash = contents.hash_all(shape);
                event.sample_hashes = (0..shape.len()).map(of_axis).collect();
            }
            _ => {}
        }
        event
    }

    fn hash_call(&self, hasher: &mut impl Hasher) {
        self.fingerprint.portable.hash(hasher);
        self.numbers
            .iter()
            .for_each(|number| number.to_bits().hash(hasher));
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.result.as_ref().map_or(&[], |(shape, _)| shape)
    }
}
