//! Lending `f32` copies of 16-bit tensors to a kernel that takes only `f32`. The copies lie at the
//! start of the op's scratch, so they are on the books and a dry run counts them.

use std::ops::Range;

use plimsoll_cpu::{Floats, FloatsMut};

use crate::device::Backend;
use crate::layout::Few;
use crate::{CpuLaunch, CudaLaunch, Elements, ElementsMut, Layout, Op, Result};

/// What follows a copy stays aligned for cuBLAS and cuDNN.
pub(crate) const ALIGNMENT: usize = 64;

/// The places, among an op's layouts, of the tensors to copy, and where each copy lies.
pub(crate) struct Widening(Vec<(usize, Range<usize>)>);

impl Widening {
    pub(crate) fn new(backend: &Backend, op: &dyn Op, layouts: &[Layout]) -> Self {
        let is_on_gpu = matches!(backend, Backend::Cuda(_));
        let mut copies = Self(Vec::new());
        for (place, layout) in layouts.iter().enumerate() {
            if layout.dtype().is_half() && op.needs_f32(place, is_on_gpu) {
                // The whole stretch, so that the kernel can use the tensor's own strides.
                let start = copies.scratch();
                let end = start.saturating_add(layout.span().len());
                copies.0.push((place, start..end));
            }
        }
        copies
    }

    /// The elements of scratch that the copies take.
    pub(crate) fn scratch(&self) -> usize {
        let end = self.0.last().map_or(0, |(_, copy)| copy.end);
        end.checked_next_multiple_of(ALIGNMENT).unwrap_or(end)
    }

    /// The first `updated` of the launch's outputs hold values already.
    pub(crate) fn launch_on_cpu(&self, op: &dyn Op, launch: CpuLaunch<'_>, updated: usize) {
        if self.0.is_empty() {
            return op.launch_cpu(launch);
        }
        let (cpu, (room, scratch)) = (launch.cpu, launch.scratch.split_at_mut(self.scratch()));
        let mut rest = &mut *room;
        let mut copy_for = |place: usize| {
            let (_, range) = self.0.iter().find(|copy| copy.0 == place)?;
            let copy = rest.split_off_mut(..range.len().next_multiple_of(ALIGNMENT))?;
            Some((&mut copy[..range.len()], range.clone()))
        };
        let (mut inputs, mut outputs, mut results) = (Few::new(), Few::new(), Vec::new());
        for (place, input) in launch.typed_inputs.into_iter().enumerate() {
            inputs.push(copy_for(place).map_or(input, |(copy, _)| {
                cpu.convert(input.floats(), FloatsMut::F32(copy));
                Elements::new(copy)
            }));
        }
        for (number, output) in launch.outputs.into_iter().enumerate() {
            let Some((copy, range)) = copy_for(inputs.len() + number) else {
                outputs.push(output);
                continue;
            };
            let own = output.floats();
            if number < updated {
                cpu.convert(own.as_floats(), FloatsMut::F32(copy));
            }
            outputs.push(ElementsMut::new(copy));
            results.push((range, own));
        }
        op.launch_cpu(CpuLaunch::new(
            cpu,
            launch.layouts,
            inputs,
            outputs,
            scratch,
        ));
        for (range, own) in results {
            cpu.convert(Floats::F32(&room[range]), own);
        }
    }

    /// As [`launch_on_cpu`](Self::launch_on_cpu).
    pub(crate) fn launch_on_gpu(
        &self,
        op: &dyn Op,
        launch: CudaLaunch<'_>,
        updated: usize,
    ) -> Result<()> {
        let CudaLaunch { gpu, scratch, .. } = launch;
        let (inputs, mut results) = (launch.inputs.len(), Vec::new());
        let mut spans = [launch.inputs, launch.outputs].concat();
        for &(place, ref range) in &self.0 {
            let copy = scratch.slice(range.clone());
            let own = std::mem::replace(&mut spans[place], copy);
            if place < inputs + updated {
                gpu.convert(own, copy)?;
            }
            if place >= inputs {
                results.push([copy, own]);
            }
        }
        op.launch_cuda(CudaLaunch {
            inputs: &spans[..inputs],
            outputs: &spans[inputs..],
            scratch: scratch.slice(self.scratch()..scratch.len()),
            ..launch
        })?;
        match (results.iter()).try_for_each(|&[copy, own]| gpu.convert(copy, own)) {
            // Trying again would update twice.
            failure @ Err(_) if updated > 0 => Ok(gpu.insist(failure)?),
            outcome => Ok(outcome?),
        }
    }
}
