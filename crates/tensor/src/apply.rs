//! The one path by which every op runs: plan, hold the inputs, reserve, launch, note the recipe.

use std::sync::Arc;

use crate::device::Backend;
use crate::layout::{Few, exactly};
use crate::residency::{Recipe, Value};
use crate::storage::Storage;
use crate::widening::Widening;
use crate::{DType, Device, Error, Layout, Op, RawTensor, Result, Usage, fusion, rehearsal};

/// On a GPU, an op that can choose takes at most one part in this many of the limit as scratch.
const SCRATCH_PARTS: usize = 4;

/// How often an op may read each element of a broadcast view, unless it writes as many. Memory
/// bounds all other work, but a product over such a view could take years.
const MOST_REPEATS: usize = 1 << 28;

/// An op with its arguments checked.
pub(crate) struct Job<'a> {
    pub(crate) op: Arc<dyn Op>,
    /// The inputs, then the tensors that the op updates.
    pub(crate) operands: Few<&'a Arc<Value>>,
    pub(crate) inputs: usize,
    /// Those of the operands, then those of the new outputs.
    pub(crate) layouts: Few<Layout>,
    pub(crate) flops: u64,
    /// Whether it updates a tensor only because nothing else holds that.
    pub(crate) overwrites: bool,
}

impl Job<'_> {
    pub(crate) fn operand_layouts(&self) -> &[Layout] {
        &self.layouts[..self.operands.len()]
    }

    pub(crate) fn output_layouts(&self) -> &[Layout] {
        &self.layouts[self.operands.len()..]
    }
}

impl Device {
    /// Runs an op that makes `N` new tensors.
    #[doc(hidden)]
    pub fn apply<const N: usize>(
        &self,
        op: impl Op,
        inputs: &[&RawTensor],
    ) -> Result<[RawTensor; N]> {
        let name = op.name();
        let outputs = self
            .run(Arc::new(op), inputs, &mut [])
            .map_err(|error| error.context(name))?;
        Ok(exactly(outputs))
    }

    /// Runs an op that gives `targets` new values. It takes over the buffer of a target that
    /// nothing else holds, and copies any other first. On an error no value has changed.
    #[doc(hidden)]
    pub fn update(
        &self,
        op: impl Op,
        inputs: &[&RawTensor],
        targets: &mut [&mut RawTensor],
    ) -> Result<()> {
        let name = op.name();
        self.run(Arc::new(op), inputs, targets)
            .map(drop)
            .map_err(|error| error.context(name))
    }

    fn run(
        &self,
        op: Arc<dyn Op>,
        inputs: &[&RawTensor],
        targets: &mut [&mut RawTensor],
    ) -> Result<Few<RawTensor>> {
        if let Some((fused, inputs)) = fusion::fused(&*op, inputs) {
            return self.run(fused, &Vec::from_iter(&inputs), targets);
        }
        let job = self.plan(op, inputs, targets)?;
        let values = match rehearsal::current() {
            Some(rehearsal) => rehearsal.apply(self, &job)?,
            None => self
                .perform(&job)
                .map_err(|error| self.explain(error, || self.working_set(&job)))?,
        };
        let outputs = values.into_iter().zip(job.output_layouts());
        Ok(outputs
            .map(|(value, layout)| RawTensor::new(value, layout.clone()))
            .collect())
    }

    pub(crate) fn plan<'a>(
        &self,
        op: Arc<dyn Op>,
        inputs: &[&'a RawTensor],
        targets: &'a mut [&mut RawTensor],
    ) -> Result<Job<'a>> {
        targets
            .iter_mut()
            .try_for_each(|target| target.make_exclusive())?;
        let tensors = inputs
            .iter()
            .copied()
            .chain(targets.iter().map(|target| &**target));
        self.check_holds(tensors.clone())?;
        let mut places = tensors.clone().enumerate();
        if let Some((_, odd)) = places.find(|(place, tensor)| !op.takes(*place, tensor.dtype())) {
            return Err(Error::Input(format!(
                "{} is {:?}, which this op does not take there; convert it with to_dtype",
                odd.describe(),
                odd.dtype()
            )));
        }
        let mut layouts = Few::from_iter(tensors.clone().map(|tensor| tensor.layout().clone()));
        let plan = op.plan(&layouts)?;
        layouts.extend(plan.outputs);
        check_repeats(layouts.split_at(inputs.len()))?;
        Ok(Job {
            op,
            operands: tensors.map(RawTensor::value).collect(),
            inputs: inputs.len(),
            layouts,
            flops: plan.flops,
            overwrites: plan.overwrites,
        })
    }

    fn perform(&self, job: &Job<'_>) -> Result<Few<Arc<Value>>> {
        if job.op.waits_for_reader() {
            return Ok(Few::from_iter([self.put_off(job)?]));
        }
        // Held values cannot be evicted. They are not pinned yet, so they can still be moved.
        let mut held = self.hold(&job.operands)?;
        let mut outputs = self.reserve_outputs(job.output_layouts())?;
        let scratch = self.reserve_scratch(job)?;
        let recipe = Recipe::of(job, scratch.as_ref().map_or(0, |scratch| scratch.count));

        let targets = job.operands[job.inputs..]
            .iter()
            .zip(held.drain(job.inputs..));
        let mut targets: Few<_> = targets
            .map(|(value, storage)| value.lend(storage))
            .collect();
        let updated = targets.len();
        let written = targets
            .iter_mut()
            .map(|loan| loan.storage())
            .chain(&mut outputs);
        self.launch_or_evict(&*job.op, &job.layouts, &held, written, updated, scratch)?;
        drop(targets);

        let outputs = (0..)
            .zip(outputs)
            .map(|(place, storage)| Value::new(storage, recipe.clone().zip(Some(place))));
        let outputs: Few<_> = outputs.collect();
        self.note_uses(job.op.name(), job.operands.iter().copied().chain(&outputs));
        Ok(outputs)
    }

    pub(crate) fn reserve_outputs(&self, layouts: &[Layout]) -> Result<Few<Storage>> {
        layouts
            .iter()
            .map(|layout| self.reserve(layout.dtype(), layout.count(), Usage::Activations))
            .collect()
    }

    /// Where scratch is refused, an op on a GPU may get by on less. That changes its algorithm and
    /// so its bits, which is why eviction, where it is allowed, comes first.
    fn reserve_scratch(&self, job: &Job<'_>) -> Result<Option<Storage>> {
        let best = self.scratch_within(job, usize::MAX)?;
        let mut count = if best <= self.most_scratch() {
            best
        } else {
            self.scratch_within(job, self.most_scratch())?
        };
        loop {
            let outcome = self.scratch(count);
            if let Err(Error::OutOfMemory(_)) = outcome {
                let less = self.scratch_within(job, count - 1)?;
                if less < count {
                    count = less;
                    continue;
                }
            } else if count < best {
                self.note_leaner_algorithm();
            }
            return outcome;
        }
    }

    pub(crate) fn scratch(&self, count: usize) -> Result<Option<Storage>> {
        (count > 0)
            .then(|| self.reserve(DType::F32, count, Usage::Scratch))
            .transpose()
    }

    pub(crate) fn most_scratch(&self) -> usize {
        self.allocator().limit() / SCRATCH_PARTS / DType::F32.size()
    }

    /// The elements of scratch that the op wants, which are at most `most` if it has a choice.
    pub(crate) fn scratch_within(&self, job: &Job<'_>, most: usize) -> Result<usize> {
        if are_empty(&job.layouts[job.inputs..]) {
            return Ok(0);
        }
        let copies = Widening::new(self.backend(), &*job.op, &job.layouts).scratch();
        let (layouts, most) = (job.operand_layouts(), most.saturating_sub(copies));
        Ok(copies.saturating_add(match self.backend() {
            Backend::Cpu(cpu) => job.op.cpu_scratch(cpu, layouts),
            Backend::Cuda(gpu) => job.op.cuda_scratch(gpu, layouts, most)?,
        }))
    }

    /// Names a tensor that is elsewhere, beside one that is here.
    fn check_holds<'a>(&self, tensors: impl Iterator<Item = &'a RawTensor> + Clone) -> Result<()> {
        let find = |is_here: bool| {
            tensors
                .clone()
                .find(|tensor| (tensor.device() == self) == is_here)
        };
        let Some(stray) = find(false) else {
            return Ok(());
        };
        let (ours, theirs) = (self.to_string(), stray.device().to_string());
        let hint = if ours == theirs {
            ", opened separately"
        } else {
            ""
        };
        Err(Error::Device(format!(
            "the tensors are on two devices: {} is on {ours}, and {} is on {theirs}{hint}; move one with to_device",
            find(true).map_or("the op".into(), RawTensor::describe),
            stray.describe(),
        )))
    }
}

/// Whether an op writes tensors that have no elements. It is then not launched.
pub(crate) fn are_empty(written: &[Layout]) -> bool {
    !written.is_empty() && written.iter().all(|layout| layout.count() == 0)
}

fn check_repeats((inputs, written): (&[Layout], &[Layout])) -> Result<()> {
    let most = written
        .iter()
        .map(Layout::count)
        .fold(MOST_REPEATS, usize::max);
    match inputs.iter().find(|input| input.repetitions() > most) {
        Some(view) if !are_empty(written) => Err(Error::Shape(format!(
            "the broadcast view {:?} repeats each element over {MOST_REPEATS} times",
            view.shape()
        ))),
        _ => Ok(()),
    }
}
