//! The end of an op's path: pinning its tensors, and handing them to its kernel.

use plimsoll_alloc::Allocator;
use plimsoll_cpu::Cpu;
use plimsoll_cuda::Gpu;

use crate::pin::DeviceSlice;
use crate::storage::Storage;
use crate::{CpuLaunch, CudaLaunch, Error, Layout, Op, RawTensor, Result};

pub(crate) fn launch_on_cpu<'a>(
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

pub(crate) fn launch_on_gpu<'a>(
    op: &dyn Op,
    gpu: &Gpu,
    allocator: &Allocator,
    layouts: &[Layout],
    inputs: &[&RawTensor],
    written: impl Iterator<Item = &'a mut RawTensor>,
    scratch: Option<Storage>,
) -> Result<()> {
    let pins = (inputs.iter().map(|input| input.storage().pin_on_gpu()))
        .chain(written.map(|output| output.storage_mut().pin_on_gpu()))
        .collect::<Result<Vec<_>>>()?;
    let scratch = scratch.as_ref().map(Storage::pin_on_gpu).transpose()?;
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
