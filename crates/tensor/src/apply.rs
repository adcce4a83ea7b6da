//! The one path by which every op runs: plan, hold the inputs, reserve, launch, note the recipe. An op that
//! does not fit goes on to be [tiled](crate::tiling).

use std::sync::Arc;

use crate::device::Backend;
use crate::launch::Launch;
use crate::layout::{Few, exactly};
use crate::ledger::booked_size;
use crate::residency::{Contents, Recipe, Value};
use crate::storage::Storage;
use crate::tiling::Cutter;
use crate::widening::Widening;
use crate::{
    DType, Device, Error, Evictable, Layout, Op, RawTensor, Result, Usage, fusion, rehearsal,
};

/// On a GPU, an op that can choose takes at most one part in this many of the limit as scratch.
const SCRATCH_PARTS: usize = 4;

/// How often an op may read each element of a broadcast view, unless it writes as many. Memory
/// bounds all other work, but a product over such a view could take years.
const MOST_REPEATS: usize = 1 << 28;

const TINY: usize = 1 << 10;

/// An op with its arguments checked.
pub(crate) struct Job<'a> {
    pub(crate) op: Arc<dyn Op>,
    /// The inputs, then the tensors that the op updates.
    pub(crate) operands: Few<&'a Arc<Value>>,
    pub(crate) inputs: usize,
    /// Those of the operands, then those of the new outputs.
    pub(crate) layouts: Few<Layout>,
    pub(crate) flops: u64,
}

/// What an op may use to go faster, at a price in scratch.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    pub(crate) threads: usize,
    /// The most elements of scratch for an op on a GPU that has a choice.
    pub(crate) scratch: usize,
}

impl Effort {
    pub(crate) const LEAST: Self = Self {
        threads: 1,
        scratch: 0,
    };

    /// The most, where the op has `room` bytes in all.
    pub(crate) fn within(device: &Device, room: usize) -> Self {
        let threads = match device.backend() {
            Backend::Cpu(cpu) => cpu.threads(),
            Backend::Cuda(_) => 1,
        };
        Self {
            threads,
            scratch: device
                .most_scratch()
                .min(room / SCRATCH_PARTS / DType::F32.size()),
        }
    }
}

impl Job<'_> {
    pub(crate) fn output_layouts(&self) -> &[Layout] {
        &self.layouts[self.operands.len()..]
    }

    /// The bytes of all its tensors, were each whole in memory.
    pub(crate) fn bytes(&self) -> usize {
        let is_first = |&(place, value): &(usize, &&Arc<Value>)| {
            !self.operands[..place]
                .iter()
                .any(|other| Arc::ptr_eq(other, value))
        };
        let operands = self
            .operands
            .iter()
            .enumerate()
            .filter(is_first)
            .map(|(_, value)| value.bytes());
        let outputs = self
            .output_layouts()
            .iter()
            .map(|it| booked_size(it.dtype(), it.count()));
        operands.chain(outputs).fold(0, usize::saturating_add)
    }

    /// Whether trying it costs less than finding out if it fits.
    fn is_tiny(&self) -> bool {
        self.flops <= TINY as u64 && self.operands.iter().all(|value| value.count <= TINY)
    }

    /// Whether it reads only some of a value that is not in memory.
    fn reads_a_part(&self) -> bool {
        let mut operands = self.operands.iter().zip(&self.layouts);
        operands.any(|(value, view)| {
            view.without_repeats().count() < value.count && value.storage().is_none()
        })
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
        self.apply_for_many(op, inputs).map(exactly)
    }

    /// The same where their number varies.
    pub(crate) fn apply_for_many(
        &self,
        op: impl Op,
        inputs: &[&RawTensor],
    ) -> Result<Few<RawTensor>> {
        let name = op.name();
        (self.run(Arc::new(op), inputs, &mut [])).map_err(|error| error.context(name))
    }

    /// Runs an op that gives `targets` new values. It takes over the buffer of a target that
    /// nothing else holds, and copies any other first. A shortage changes no value, though a
    /// disk that fails between tiles may.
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
                .map_err(|error| self.explain(error, || Cutter::new(self, &job).floor()))?,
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
        })
    }

    fn perform(&self, job: &Job<'_>) -> Result<Few<Arc<Value>>> {
        self.check_activations()?;
        if job.op.waits_for_reader() {
            return Ok(Few::from_iter([self.put_off(job)?]));
        }
        let (outputs, scratch) = self.compute(job, None)?;
        let recipe = scratch.and_then(|scratch| Recipe::of(job, scratch));
        let outputs =
            (0..)
                .zip(outputs)
                .zip(job.output_layouts())
                .map(|((place, contents), layout)| {
                    Value::new(self, layout, contents, recipe.clone().zip(Some(place)))
                });
        let outputs: Few<_> = outputs.collect();
        self.note_uses(job.op.name(), job.operands.iter().copied().chain(&outputs));
        Ok(outputs)
    }

    /// Gives the new outputs and, unless it took tiles, the scratch with which they can be made again.
    /// That is `scratch`, if it is given.
    pub(crate) fn compute(
        &self,
        job: &Job<'_>,
        scratch: Option<usize>,
    ) -> Result<(Few<Contents>, Option<usize>)> {
        let wanted = scratch.map_or_else(|| self.scratch_within(job, usize::MAX), Ok)?;
        // A caller with a cheaper remedy gets the shortage, unless that would not help with a large value.
        let may_tile = || Evictable::now() == Evictable::Anything || job.reads_a_part();
        let is_too_long = self.longest_launch(&*job.op) > self.most_flops();
        if !(is_too_long || (!job.is_tiny() && self.is_too_large(job, wanted)? && may_tile())) {
            match self.compute_whole(job, wanted, scratch.is_some()) {
                Err(error) if error.is_for_want_of_room() && may_tile() => {}
                outcome => return outcome.map(|(outputs, scratch)| (outputs, Some(scratch))),
            }
        }
        Ok((Cutter::new(self, job).run()?, None))
    }

    pub(crate) fn is_too_large(&self, job: &Job<'_>, scratch: usize) -> Result<bool> {
        let with = |scratch| job.bytes().saturating_add(booked_size(DType::F32, scratch));
        let passes = |bytes| bytes > self.allocator().limit();
        Ok(passes(with(scratch)) && passes(with(self.scratch_within(job, 0)?)))
    }

    fn compute_whole(
        &self,
        job: &Job<'_>,
        scratch: usize,
        is_settled: bool,
    ) -> Result<(Few<Contents>, usize)> {
        // Held values cannot be evicted. They are not pinned yet, so they can still be moved.
        let mut held = self.hold(&job.operands)?;
        let mut outputs = self.reserve_outputs(job.output_layouts())?;
        let mut scratch = if is_settled {
            self.scratch(scratch)
        } else {
            self.reserve_scratch(job, scratch)
        }?;

        let targets = job.operands[job.inputs..].iter().map(|value| value.lend());
        let mut targets = targets.collect::<Result<Few<_>>>()?;
        held.truncate(job.inputs);
        let launch = Launch {
            op: &*job.op,
            layouts: &job.layouts,
            places: &job.layouts,
            updated: targets.len(),
            threads: None,
        };
        let written = targets
            .iter_mut()
            .map(|loan| loan.contents())
            .chain(&mut outputs)
            .filter_map(Contents::storage);
        self.launch_or_evict(
            launch,
            held.iter().map(|input| &**input),
            written,
            scratch.as_mut(),
        )?;
        Ok((outputs, scratch.map_or(0, |scratch| scratch.count)))
    }

    pub(crate) fn reserve_outputs(&self, layouts: &[Layout]) -> Result<Few<Contents>> {
        let mut outputs = Few::new();
        for layout in layouts {
            outputs.push(
                self.reserve(layout.dtype(), layout.count(), Usage::Activations)?
                    .into(),
            );
        }
        Ok(outputs)
    }

    /// Where scratch is refused, an op on a GPU may get by on less. That changes its algorithm and
    /// so its bits, which is why eviction, where it is allowed, comes first.
    fn reserve_scratch(&self, job: &Job<'_>, best: usize) -> Result<Option<Storage>> {
        let mut count = if best == 0 || best <= self.most_scratch() {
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
        self.scratch_of(
            &*job.op,
            &job.layouts,
            job.inputs,
            Effort {
                threads: usize::MAX,
                scratch: most,
            },
        )
    }

    pub(crate) fn scratch_of(
        &self,
        op: &dyn Op,
        layouts: &[Layout],
        inputs: usize,
        effort: Effort,
    ) -> Result<usize> {
        if are_empty(&layouts[inputs..]) {
            return Ok(0);
        }
        let copies = Widening::new(self.backend(), op, layouts).scratch();
        Ok(copies.saturating_add(match self.backend() {
            Backend::Cpu(cpu) if effort.threads < cpu.threads() => {
                op.cpu_scratch(&cpu.with_at_most(effort.threads), layouts)
            }
            Backend::Cpu(cpu) => op.cpu_scratch(cpu, layouts),
            Backend::Cuda(gpu) => {
                op.cuda_scratch(gpu, layouts, effort.scratch.saturating_sub(copies))?
            }
        }))
    }

    /// The most arithmetic that one launch may take.
    pub(crate) fn most_flops(&self) -> usize {
        self.gpu().map_or(usize::MAX, |gpu| gpu.most_flops())
    }

    pub(crate) fn longest_launch(&self, op: &dyn Op) -> usize {
        self.gpu().map_or(0, |_| op.longest_cuda_launch())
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
