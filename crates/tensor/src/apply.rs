//! The one path by which every op runs: plan, reserve, pin, launch.

use plimsoll_cpu::Cpu;

use crate::device::Backend;
use crate::storage::Storage;
use crate::{CpuLaunch, DType, Device, Error, Layout, Op, RawTensor, Result, Usage};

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
        let mut layouts = Vec::new();
        for tensor in inputs
            .iter()
            .copied()
            .chain(targets.iter().map(|target| &**target))
        {
            self.check_holds(tensor)?;
            layouts.push(tensor.layout().clone());
        }
        let plan = op.plan(&layouts)?;

        // Nothing is pinned yet, so the allocator may still move the inputs to make room.
        let Backend::Cpu(cpu) = self.backend();
        let reserve = |layout: &Layout| RawTensor::reserve(self, layout.clone());
        let mut outputs = plan
            .outputs
            .iter()
            .map(reserve)
            .collect::<Result<Vec<_>>>()?;
        let scratch = match op.cpu_scratch(cpu, &layouts) {
            0 => None,
            count => Some(Storage::reserve(self, DType::F32, count, Usage::Scratch)?),
        };

        self.count_flops(plan.flops);
        if !self.is_dry_run() {
            layouts.extend(plan.outputs);
            let written = targets
                .iter_mut()
                .map(|target| &mut **target)
                .chain(&mut outputs);
            launch_on_cpu(op, cpu, &layouts, inputs, written, scratch);
        }
        Ok(outputs)
    }

    fn check_holds(&self, tensor: &RawTensor) -> Result<()> {
        if tensor.device() == self {
            return Ok(());
        }
        let (ours, theirs) = (self.to_string(), tensor.device().to_string());
        let hint = if ours == theirs {
            ", opened separately"
        } else {
            ""
        };
        Err(Error::Device(format!(
            "the tensors are on two devices, {ours} and {theirs}{hint}"
        )))
    }
}

fn launch_on_cpu<'a>(
    op: &dyn Op,
    cpu: &Cpu,
    layouts: &[Layout],
    inputs: &[&RawTensor],
    written: impl Iterator<Item = &'a mut RawTensor>,
    mut scratch: Option<Storage>,
) {
    let input_pins: Vec<_> = inputs
        .iter()
        .map(|input| input.storage().pin_on_host())
        .collect();
    let mut output_pins: Vec<_> = written
        .map(|output| output.storage_mut().pin_on_host_mut())
        .collect();
    let mut scratch_pin = scratch.as_mut().map(Storage::pin_on_host_mut);
    op.launch_cpu(CpuLaunch {
        cpu,
        layouts,
        inputs: input_pins
            .iter()
            .zip(layouts)
            .map(|(pin, layout)| &pin[layout.span()])
            .collect(),
        outputs: output_pins.iter_mut().map(|pin| &mut **pin).collect(),
        scratch: scratch_pin.as_deref_mut().unwrap_or_default(),
    });
}
