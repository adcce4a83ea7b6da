//! The one path by which every op runs: plan, reserve, pin, launch.

use crate::device::Backend;
use crate::launch::{launch_on_cpu, launch_on_gpu};
use crate::storage::Storage;
use crate::{DType, Device, Error, Layout, Op, RawTensor, Result, Usage};

/// On a GPU, an op that can choose takes at most one part in this many of the limit as scratch.
const SCRATCH_SHARE: usize = 4;

impl Device {
    /// Runs an op that makes `N` new tensors.
    #[doc(hidden)]
    pub fn apply<const N: usize>(
        &self,
        op: impl Op,
        inputs: &[&RawTensor],
    ) -> Result<[RawTensor; N]> {
        let outputs = self
            .run(&op, inputs, &mut [])
            .map_err(|error| error.context(op.name()))?;
        Ok(outputs
            .try_into()
            .expect("an op is applied for as many outputs as it plans"))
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
        self.run(&op, inputs, targets)
            .map(drop)
            .map_err(|error| error.context(op.name()))
    }

    fn run(
        &self,
        op: &dyn Op,
        inputs: &[&RawTensor],
        targets: &mut [&mut RawTensor],
    ) -> Result<Vec<RawTensor>> {
        for target in targets.iter_mut() {
            target.make_exclusive()?;
        }
        let tensors = inputs
            .iter()
            .copied()
            .chain(targets.iter().map(|target| &**target));
        self.check_holds(tensors.clone())?;
        let mut layouts: Vec<_> = tensors.map(|tensor| tensor.layout().clone()).collect();
        let plan = op.plan(&layouts)?;

        // Nothing is pinned yet, so the allocator may still move the inputs to make room.
        let reserve = |layout: &Layout| RawTensor::reserve(self, layout.clone());
        let mut outputs = plan
            .outputs
            .iter()
            .map(reserve)
            .collect::<Result<Vec<_>>>()?;
        let scratch = self.reserve_scratch(op, &layouts)?;

        self.count_flops(plan.flops);
        if !self.is_dry_run() {
            layouts.extend(plan.outputs);
            let written = targets
                .iter_mut()
                .map(|target| &mut **target)
                .chain(&mut outputs);
            match self.backend() {
                Backend::Cpu(cpu) => launch_on_cpu(op, cpu, &layouts, inputs, written, scratch),
                Backend::Cuda(gpu) => {
                    launch_on_gpu(
                        op,
                        gpu,
                        self.allocator(),
                        &layouts,
                        inputs,
                        written,
                        scratch,
                    )?;
                }
            }
        }
        Ok(outputs)
    }

    /// Where scratch is refused, an op on a GPU may get by on less.
    fn reserve_scratch(&self, op: &dyn Op, layouts: &[Layout]) -> Result<Option<Storage>> {
        let reserve = |count| match count {
            0 => Ok(None),
            _ => Storage::reserve(self, DType::F32, count, Usage::Scratch).map(Some),
        };
        let gpu = match self.backend() {
            Backend::Cpu(cpu) => return reserve(op.cpu_scratch(cpu, layouts)),
            Backend::Cuda(gpu) => gpu,
        };
        let mut most = self.allocator().limit() / SCRATCH_SHARE / DType::F32.size();
        loop {
            let count = op.cuda_scratch(gpu, layouts, most)?;
            match reserve(count) {
                Err(Error::OutOfMemory(_)) if count <= most => most = count - 1,
                outcome => return outcome,
            }
        }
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
