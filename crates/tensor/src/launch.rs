//! The end of an op's path: pinning its tensors, and handing them to its kernel.

use std::sync::Arc;

use plimsoll_alloc::Allocator;
use plimsoll_cpu::Cpu;
use plimsoll_cuda::Gpu;

use crate::device::Backend;
use crate::pin::DeviceSlice;
use crate::storage::Storage;
use crate::{CpuLaunch, CudaLaunch, Device, Error, Layout, Op, Result};

const ROOM_FOR_CODE: usize = 64 << 20;

impl Device {
    /// `written` has the updated tensors, then the new outputs.
    pub(crate) fn launch(
        &self,
        op: &dyn Op,
        layouts: &[Layout],
        inputs: &[&Storage],
        written: &mut [&mut Storage],
        scratch: Option<&mut Storage>,
    ) -> Result<()> {
        match self.backend() {
            _ if self.is_dry_run() => {}
            Backend::Cpu(cpu) => launch_on_cpu(op, cpu, layouts, inputs, written, scratch),
            Backend::Cuda(gpu) => launch_on_gpu(
                op,
                gpu,
                self.allocator(),
                layouts,
                inputs,
                written,
                scratch.as_deref(),
            )?,
        }
        Ok(())
    }

    /// As [`launch`](Self::launch), but where our tensors leave a GPU's libraries no room for
    /// their code, some are evicted.
    pub(crate) fn launch_or_evict<'a>(
        &self,
        op: &dyn Op,
        layouts: &[Layout],
        inputs: &[Arc<Storage>],
        written: impl Iterator<Item = &'a mut Storage>,
        mut scratch: Option<Storage>,
    ) -> Result<()> {
        let (inputs, mut written): (Vec<_>, Vec<_>) = (
            inputs.iter().map(|input| &**input).collect(),
            written.collect(),
        );
        let mut launch = || self.launch(op, layouts, &inputs, &mut written, scratch.as_mut());
        match launch() {
            Err(Error::OutOfMemory(_)) if self.give_back(ROOM_FOR_CODE)? => launch(),
            outcome => outcome,
        }
    }
}

fn launch_on_cpu(
    op: &dyn Op,
    cpu: &Cpu,
    layouts: &[Layout],
    inputs: &[&Storage],
    written: &mut [&mut Storage],
    scratch: Option<&mut Storage>,
) {
    let input_pins: Vec<_> = inputs.iter().map(|input| input.pin_on_host()).collect();
    let mut output_pins: Vec<_> = written
        .iter_mut()
        .map(|output| output.pin_on_host_mut())
        .collect();
    let mut scratch_pin = scratch.map(Storage::pin_on_host_mut);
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

fn launch_on_gpu(
    op: &dyn Op,
    gpu: &Gpu,
    allocator: &Allocator,
    layouts: &[Layout],
    inputs: &[&Storage],
    written: &[&mut Storage],
    scratch: Option<&Storage>,
) -> Result<()> {
    let pins = (inputs.iter().map(|input| input.pin_on_gpu()))
        .chain(written.iter().map(|output| output.pin_on_gpu()))
        .collect::<Result<Vec<_>>>()?;
    let scratch = scratch.map(Storage::pin_on_gpu).transpose()?;
    let spans: Vec<_> = (pins.iter().zip(layouts))
        .map(|(pin, layout)| pin.span().slice(layout.span()))
        .collect();
    let (inputs, outputs) = spans.split_at(inputs.len());
    let scratch = scratch.as_ref().map(DeviceSlice::span).unwrap_or_default();
    let launch = CudaLaunch {
        gpu,
        layouts,
        inputs,
        outputs,
        scratch,
    };
    match op.launch_cuda(launch) {
        // The driver and the libraries load code as they go, into memory that our cache may hold.
        Err(Error::OutOfMemory(_)) => {
            allocator.release_cache();
            op.launch_cuda(launch)
        }
        outcome => outcome,
    }
}
