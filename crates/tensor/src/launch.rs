//! The end of an op's path: pinning its tensors, and handing them to its kernel.

use plimsoll_cpu::Cpu;
use plimsoll_cuda::Gpu;

use crate::apply::are_empty;
use crate::device::Backend;
use crate::layout::Few;
use crate::pin::DeviceSlice;
use crate::storage::Storage;
use crate::widening::Widening;
use crate::{CpuLaunch, CudaLaunch, Device, Error, Layout, Op, Result};

const ROOM_FOR_CODE: usize = 64 << 20;

/// One run of an op's kernel.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub(crate) op: &'a dyn Op,
    pub(crate) layouts: &'a [Layout],
    /// Where each tensor lies in its storage.
    pub(crate) places: &'a [Layout],
    /// How many of the written tensors hold values already. They come before the new outputs.
    pub(crate) updated: usize,
    /// The most that may work on it, if not all.
    pub(crate) threads: Option<usize>,
}

impl Device {
    pub(crate) fn launch(
        &self,
        launch: Launch<'_>,
        inputs: &[&Storage],
        written: &mut [&mut Storage],
        scratch: Option<&mut Storage>,
    ) -> Result<()> {
        let Launch {
            op,
            layouts,
            places,
            updated,
            threads,
        } = launch;
        let widening = Widening::new(self.backend(), op, layouts);
        match self.backend() {
            _ if self.is_dry_run() || are_empty(&layouts[inputs.len()..]) => {}
            Backend::Cpu(cpu) => {
                let fewer = threads.map(|threads| cpu.with_at_most(threads));
                pin_for_cpu(
                    fewer.as_ref().unwrap_or(cpu),
                    [layouts, places],
                    inputs,
                    written,
                    scratch,
                    |launch| {
                        widening.launch_on_cpu(op, launch, updated);
                    },
                );
            }
            Backend::Cuda(gpu) => {
                pin_for_gpu(
                    gpu,
                    [layouts, places],
                    inputs,
                    written,
                    scratch.as_deref(),
                    |launch| {
                        match widening.launch_on_gpu(op, launch, updated) {
                            // The driver and the libraries load code as they go, into memory that our
                            // cache may hold.
                            Err(Error::OutOfMemory(_)) => {
                                self.allocator().release_cache();
                                widening.launch_on_gpu(op, launch, updated)
                            }
                            outcome => outcome,
                        }
                    },
                )?;
            }
        }
        Ok(())
    }

    /// As [`launch`](Self::launch), but where our tensors leave a GPU's libraries no room for
    /// their code, some are evicted.
    #[inline]
    pub(crate) fn launch_or_evict<'a>(
        &self,
        launch: Launch<'_>,
        inputs: impl Iterator<Item = &'a Storage>,
        written: impl Iterator<Item = &'a mut Storage>,
        mut scratch: Option<&mut Storage>,
    ) -> Result<()> {
        let (inputs, mut written): (Few<_>, Few<_>) = (inputs.collect(), written.collect());
        let mut launch = || self.launch(launch, &inputs, &mut written, scratch.as_deref_mut());
        match launch() {
            Err(Error::OutOfMemory(_)) if self.give_back(ROOM_FOR_CODE)? => launch(),
            outcome => outcome,
        }
    }
}

fn pin_for_cpu(
    cpu: &Cpu,
    [layouts, places]: [&[Layout]; 2],
    inputs: &[&Storage],
    written: &mut [&mut Storage],
    scratch: Option<&mut Storage>,
    run: impl FnOnce(CpuLaunch<'_>),
) {
    let input_pins: Few<_> = inputs.iter().map(|input| input.pin_on_host()).collect();
    let mut output_pins: Few<_> = written
        .iter_mut()
        .map(|output| output.pin_on_host_mut())
        .collect();
    let mut scratch_pin = scratch.map(Storage::pin_on_host_mut);
    let inputs = (input_pins.iter().zip(places))
        .map(|(pin, layout)| pin.elements().slice(layout.span()))
        .collect();
    let outputs = (output_pins.iter_mut().zip(&places[input_pins.len()..]))
        .map(|(pin, place)| pin.elements().slice(place.span()))
        .collect();
    let scratch = scratch_pin.as_mut().map(|pin| pin.elements().of());
    run(CpuLaunch::new(
        cpu,
        layouts,
        inputs,
        outputs,
        scratch.unwrap_or_default(),
    ));
}

fn pin_for_gpu(
    gpu: &Gpu,
    [layouts, places]: [&[Layout]; 2],
    inputs: &[&Storage],
    written: &[&mut Storage],
    scratch: Option<&Storage>,
    run: impl FnOnce(CudaLaunch<'_>) -> Result<()>,
) -> Result<()> {
    let pins = (inputs.iter().map(|input| input.pin_on_gpu()))
        .chain(written.iter().map(|output| output.pin_on_gpu()))
        .collect::<Result<Vec<_>>>()?;
    let scratch = scratch.map(Storage::pin_on_gpu).transpose()?;
    let spans: Vec<_> = (pins.iter().zip(places))
        .map(|(pin, layout)| pin.span().slice(layout.span()))
        .collect();
    let (inputs, outputs) = spans.split_at(inputs.len());
    let scratch = scratch.as_ref().map(DeviceSlice::span).unwrap_or_default();
    run(CudaLaunch {
        gpu,
        layouts,
        inputs,
        outputs,
        scratch,
    })
}
