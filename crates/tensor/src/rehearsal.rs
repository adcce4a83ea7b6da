//! Running code only to count its memory. Ops are planned, and nothing is reserved or launched, so
//! it works on a real device with a real model, and whatever the limit.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use crate::apply::Job;
use crate::context::{Scope, current_layer, peek, scoped};
use crate::layout::Few;
use crate::ledger::{Ledger, booked_size};
use crate::residency::Value;
use crate::{DType, Device, Layout, Result, Usage};

/// The op that needs the most memory at once. No eviction can go below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LargestOp {
    /// The op's name.
    pub name: &'static str,
    /// The path of its layer, if it ran in one.
    pub layer: Option<String>,
    /// Its inputs, outputs and least scratch.
    pub bytes: usize,
}

/// The memory that some work needs.
#[derive(Debug)]
pub struct Demand {
    /// The bytes of each kind when their sum is highest, with nothing evicted.
    pub by_kind: Vec<(Usage, usize)>,
    /// The activations that each layer made and that are live then, largest first.
    pub by_layer: Vec<(String, usize)>,
    /// The floor.
    pub largest_op: LargestOp,
}

pub(crate) struct Rehearsal {
    ledger: Arc<Ledger>,
    largest_op: RefCell<LargestOp>,
}

pub(crate) fn current() -> Option<Rc<Rehearsal>> {
    peek(|it| &it.rehearsal)
}

/// Whether ops only count memory just now, and their results hold nothing.
pub fn is_rehearsing() -> bool {
    current().is_some()
}

/// While this lives, ops compute even inside a rehearsal.
pub(crate) type Paused = Scope<Option<Rc<Rehearsal>>>;

pub(crate) fn pause() -> Paused {
    Scope::enter(|it| &it.rehearsal, None)
}

/// Runs `work` without computing anything. The tensors that it makes read as zeros inside it,
/// and are errors afterwards.
pub fn rehearse(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<Demand> {
    // An outer rehearsal may have built the model.
    let outer = current().map(|outer| outer.ledger.now());
    let start = outer.unwrap_or_else(|| device.residency().ledger.now());
    let ledger = Arc::new(Ledger::starting_from(start));
    let rehearsal = Rc::new(Rehearsal {
        ledger,
        largest_op: RefCell::default(),
    });
    scoped(|it| &it.rehearsal, Some(Rc::clone(&rehearsal)), work)?;
    let peak = rehearsal.ledger.peak();
    let layers = peak.by_layer.iter().filter(|&(_, &bytes)| bytes > 0);
    let mut by_layer: Vec<_> = layers
        .map(|(layer, &bytes)| (layer.to_string(), bytes))
        .collect();
    by_layer.sort_by_cached_key(|(layer, bytes)| (Reverse(*bytes), layer.clone()));
    Ok(Demand {
        by_kind: Usage::ALL
            .iter()
            .map(|&usage| (usage, peak.of(usage)))
            .collect(),
        by_layer,
        largest_op: rehearsal.largest_op.take(),
    })
}

impl Device {
    /// The bytes that an op cannot do without.
    pub(crate) fn working_set(&self, job: &Job<'_>) -> Result<usize> {
        let mut seen = HashSet::new();
        let operands = job
            .operands
            .iter()
            .filter(|value| seen.insert(Arc::as_ptr(value)));
        let outputs = job
            .output_layouts()
            .iter()
            .map(|layout| booked_size(layout.dtype(), layout.count()));
        let scratch = booked_size(DType::F32, self.scratch_within(job, 0)?);
        Ok(operands
            .map(|value| value.bytes())
            .chain(outputs)
            .fold(scratch, usize::saturating_add))
    }
}

impl Rehearsal {
    pub(crate) fn apply(&self, device: &Device, job: &Job<'_>) -> Result<Few<Arc<Value>>> {
        // In a real run a dropped value may be holding what is overwritten, and the result then needs room.
        let overwritten = job.operands.last().filter(|_| job.overwrites);
        let room = overwritten.map_or(0, |value| value.bytes());
        self.note_op(job.op.name(), device.working_set(job)?.saturating_add(room));
        let outputs = job
            .output_layouts()
            .iter()
            .map(|layout| self.value(device, layout))
            .collect();
        let scratch = booked_size(
            DType::F32,
            device.scratch_within(job, device.most_scratch())?,
        );
        drop(self.ledger.enter(scratch, Usage::Scratch, None));
        Ok(outputs)
    }

    pub(crate) fn value(&self, device: &Device, layout: &Layout) -> Arc<Value> {
        let entry = self.ledger.enter(
            booked_size(layout.dtype(), layout.count()),
            Usage::Activations,
            current_layer(),
        );
        Value::rehearsed(device, layout, entry)
    }

    pub(crate) fn note_op(&self, name: &'static str, bytes: usize) {
        self.largest_op.borrow_mut().compare(name, bytes);
    }
}

impl LargestOp {
    /// Takes the place of this op if it is larger.
    #[doc(hidden)]
    pub fn compare(&mut self, name: &'static str, bytes: usize) {
        if bytes > self.bytes {
            *self = Self {
                name,
                layer: current_layer().map(|layer| layer.to_string()),
                bytes,
            };
        }
    }
}

impl fmt::Display for LargestOp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)?;
        self.layer
            .iter()
            .try_for_each(|layer| write!(out, " in layer {layer}"))
    }
}
