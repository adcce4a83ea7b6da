//! Running code only to count its memory. Ops are planned, and nothing is reserved or launched, so
//! it works on a real device with a real model, and whatever the limit.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use crate::apply::Job;
use crate::context::{Scope, current_layer, peek, scoped};
use crate::layout::Few;
use crate::ledger::{Ledger, booked_size};
use crate::residency::Value;
use crate::tiling::Cutter;
use crate::{DType, Device, Layout, Result, Usage};

/// The op whose smallest tile needs the most memory. No limit can go below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LargestOp {
    /// The op's name.
    pub name: &'static str,
    /// The path of its layer, if it ran in one.
    pub layer: Option<String>,
    /// That tile's inputs, outputs and least scratch.
    pub bytes: usize,
}

/// The memory that some work needs.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The bytes of each kind when their sum is highest, with nothing evicted.
    pub by_kind: Vec<(Usage, usize)>,
    /// The activations that each layer made and that are live then, largest first.
    pub by_layer: Vec<(String, usize)>,
    /// Those of the bytes that stay in users' files, and so need no room to offload.
    pub in_sources: usize,
    /// The floor.
    pub largest_op: LargestOp,
    /// The ops that are too large for the device's limit.
    pub tiled_ops: usize,
    /// The fraction of all results' bytes that those ops make, none of which can be recomputed.
    pub tiled_fraction: f64,
}

pub(crate) struct Rehearsal {
    ledger: Arc<Ledger>,
    largest_op: RefCell<LargestOp>,
    is_measuring: bool,
    tiled_ops: Cell<usize>,
    /// The bytes that ops made whole, and in tiles.
    made: [Cell<f64>; 2],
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
pub fn rehearse(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<()> {
    run(device, false, work).map(drop)
}

/// [Rehearses](rehearse) `work`, and finds the memory that it needs.
pub fn measure(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<Demand> {
    run(device, true, work)
}

fn run(device: &Device, is_measuring: bool, work: impl FnOnce() -> Result<()>) -> Result<Demand> {
    // An outer rehearsal may have built the model.
    let outer = current().map(|outer| outer.ledger.now());
    let start = outer.unwrap_or_else(|| device.residency().ledger.now());
    let ledger = Arc::new(Ledger::starting_from(start));
    let rehearsal = Rc::new(Rehearsal {
        ledger,
        largest_op: RefCell::default(),
        is_measuring,
        tiled_ops: Cell::default(),
        made: Default::default(),
    });
    scoped(|it| &it.rehearsal, Some(Rc::clone(&rehearsal)), work)?;
    let peak = rehearsal.ledger.peak();
    let layers = peak.by_layer.iter().filter(|&(_, &bytes)| bytes > 0);
    let mut by_layer: Vec<_> = layers
        .map(|(layer, &bytes)| (layer.to_string(), bytes))
        .collect();
    by_layer.sort_by_cached_key(|(layer, bytes)| (Reverse(*bytes), layer.clone()));
    let [whole, tiled] = rehearsal.made.each_ref().map(Cell::get);
    Ok(Demand {
        by_kind: Usage::ALL
            .iter()
            .map(|&usage| (usage, peak.of(usage)))
            .collect(),
        by_layer,
        in_sources: peak.in_sources,
        largest_op: rehearsal.largest_op.take(),
        tiled_ops: rehearsal.tiled_ops.get(),
        tiled_fraction: tiled / (whole + tiled).max(1.0),
    })
}

impl Rehearsal {
    pub(crate) fn apply(&self, device: &Device, job: &Job<'_>) -> Result<Few<Arc<Value>>> {
        let outputs: Few<_> = job
            .output_layouts()
            .iter()
            .map(|layout| self.value(device, layout))
            .collect();
        if !self.is_measuring {
            return Ok(outputs);
        }
        let scratch = device.scratch_within(job, device.most_scratch())?;
        drop(
            self.ledger
                .enter(booked_size(DType::F32, scratch), Usage::Scratch, None),
        );
        if job.bytes().saturating_add(booked_size(DType::F32, scratch))
            > self.largest_op.borrow().bytes
        {
            self.largest_op
                .borrow_mut()
                .compare(job.op.name(), Cutter::new(device, job).floor()?);
        }
        let is_tiled = device.is_too_large(job, scratch)?;
        self.tiled_ops.update(|count| count + usize::from(is_tiled));
        let made = outputs
            .iter()
            .map(|value| value.bytes() as f64)
            .sum::<f64>();
        self.made[usize::from(is_tiled)].update(|bytes| bytes + made);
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
