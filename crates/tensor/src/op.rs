use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use crate::layout::{Few, exactly};
use crate::widening::ALIGNMENT;
use crate::{DType, Elements, ElementsMut, Error, Indices, Layout, Result, Tile};
use plimsoll_cpu::Cpu;
use plimsoll_cuda::{Gpu, Span, Strided};

/// A computation as a value: attributes, and no tensors.
///
/// Wherever layouts are passed, those of the inputs come first, then those of the tensors that the
/// op [updates](crate::Device::update), and then, except in [`plan`](Self::plan), those of its outputs.
pub trait Op: Any + Debug + Send + Sync {
    /// The name that errors give.
    fn name(&self) -> &'static str;

    /// Whether the input or updated tensor at this place may have this type. If not, applying the
    /// op is an error.
    fn takes(&self, _place: usize, dtype: DType) -> bool {
        dtype.is_float()
    }

    /// Checks the arguments, and says what the op makes and costs.
    fn plan(&self, layouts: &[Layout]) -> Result<Plan>;

    /// Where it can be cut into tiles without changing a bit of what the CPU computes.
    fn indices(&self, layouts: &[Layout]) -> Indices {
        Indices::over(layouts)
    }

    /// The op that does one tile, if that is not this one on the tile's layouts.
    fn on_tile(&self, _tile: &Tile) -> Option<Box<dyn Op>> {
        None
    }

    /// Whether to put off the launch until the one output is needed, so that the op that reads it
    /// may [absorb](Self::absorb) this one. If none does, it is launched then.
    fn waits_for_reader(&self) -> bool {
        false
    }

    /// One op that does the work of a waiting `producer`, whose output is this op's first input, and
    /// then this op's. It reads the producer's inputs, followed by the rest of this op's.
    fn absorb(&self, _producer: &dyn Op) -> Option<Arc<dyn Op>> {
        None
    }

    /// The `f32` elements of scratch that [`launch_cpu`](Self::launch_cpu) needs.
    fn cpu_scratch(&self, _cpu: &Cpu, _layouts: &[Layout]) -> usize {
        0
    }

    /// Whether the kernel knows only `f32` at this place among the layouts. It is then lent an `f32`
    /// copy of a 16-bit tensor, with the same strides, and what it writes is rounded.
    fn needs_f32(&self, _place: usize, _is_on_gpu: bool) -> bool {
        false
    }

    /// Runs the kernel. It cannot fail and must not allocate anything large.
    fn launch_cpu(&self, launch: CpuLaunch<'_>);

    /// The `f32` elements of scratch for [`launch_cuda`](Self::launch_cuda). An op with a choice of
    /// algorithms asks for at most `most`, and if that is refused it is asked again with less.
    fn cuda_scratch(&self, _gpu: &Gpu, _layouts: &[Layout], _most: usize) -> Result<usize> {
        Ok(0)
    }

    /// The arithmetic of the longest kernel that it queues, if a watchdog could end that.
    fn longest_cuda_launch(&self) -> usize {
        0
    }

    /// Queues the kernels. After an error the updated tensors must be as they were, unless the
    /// device has failed: a launch that runs out of memory is tried again.
    fn launch_cuda(&self, _launch: CudaLaunch<'_>) -> Result<()> {
        Err(Error::Device("this op has no CUDA kernel".into()))
    }
}

/// What an op makes and costs.
#[derive(Debug)]
pub struct Plan {
    pub(crate) outputs: Few<Layout>,
    pub(crate) flops: u64,
}

impl Plan {
    /// New dense outputs, at one operation for each element.
    pub fn new(outputs: impl IntoIterator<Item = Layout>) -> Self {
        let outputs = Few::from_iter(outputs);
        let flops = outputs.iter().map(|output| output.count() as u64).sum();
        Self { outputs, flops }
    }

    /// One output: new, or `in_place` of the last operand, which nothing else holds.
    pub(crate) fn one(output: Layout, in_place: bool) -> Self {
        Self {
            flops: output.count() as u64,
            outputs: Few::from_iter((!in_place).then_some(output)),
        }
    }

    /// Sets the cost to the product of these factors.
    #[must_use]
    pub fn flops(self, factors: impl IntoIterator<Item = usize>) -> Self {
        let flops = factors
            .into_iter()
            .fold(1, |flops, factor| (factor as u64).saturating_mul(flops));
        Self { flops, ..self }
    }
}

/// Pinned host memory for one launch. Each slice starts at its tensor's first element.
#[non_exhaustive]
pub struct CpuLaunch<'a> {
    /// The kernels.
    pub cpu: &'a Cpu,
    /// The layouts of the inputs, then the updated tensors, then the new outputs.
    pub layouts: &'a [Layout],
    /// The inputs. One that is not `f32` is empty here, and [`input`](Self::input) has it.
    pub inputs: Few<&'a [f32]>,
    /// Scratch, holding stale values.
    pub scratch: &'a mut [f32],
    pub(crate) typed_inputs: Few<Elements<'a>>,
    pub(crate) outputs: Few<ElementsMut<'a>>,
}

impl<'a> CpuLaunch<'a> {
    /// An input of any type.
    pub fn input(&self, place: usize) -> Elements<'a> {
        self.typed_inputs[place]
    }

    /// Takes the updated tensors, then the new outputs, which hold stale values.
    ///
    /// # Panics
    /// If there are not `N` of them, or one is not `f32`.
    pub fn outputs<const N: usize>(&mut self) -> [&'a mut [f32]; N] {
        self.typed_outputs().map(ElementsMut::of)
    }

    /// As [`outputs`](Self::outputs), for tensors of any type.
    pub fn typed_outputs<const N: usize>(&mut self) -> [ElementsMut<'a>; N] {
        exactly(std::mem::take(&mut self.outputs))
    }

    pub(crate) fn new(
        cpu: &'a Cpu,
        layouts: &'a [Layout],
        typed_inputs: Few<Elements<'a>>,
        outputs: Few<ElementsMut<'a>>,
        scratch: &'a mut [f32],
    ) -> Self {
        let inputs = typed_inputs.iter().map(|input| match input.dtype {
            DType::F32 => input.of(),
            _ => &[][..],
        });
        Self {
            cpu,
            layouts,
            inputs: inputs.collect(),
            scratch,
            typed_inputs,
            outputs,
        }
    }
}

/// Pinned device memory for one launch. Each span starts at its tensor's first element.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct CudaLaunch<'a> {
    /// The kernels.
    pub gpu: &'a Gpu,
    /// The layouts of the inputs, then the updated tensors, then the new outputs.
    pub layouts: &'a [Layout],
    /// The inputs, which must only be read.
    pub inputs: &'a [Span<'a>],
    /// The updated tensors, then the new outputs, which hold stale values.
    pub outputs: &'a [Span<'a>],
    /// Scratch, holding stale values.
    pub scratch: Span<'a>,
}

impl CudaLaunch<'_> {
    /// The scratch that an `f32` copy of a tensor takes, if one is wanted. [`onto_output`](Self::onto_output) takes one.
    pub(crate) fn room_for(tensor: &Layout, is_wanted: bool) -> usize {
        if is_wanted {
            tensor.count().next_multiple_of(ALIGNMENT)
        } else {
            0
        }
    }

    /// Lends `run` a place for the first output, and scratch. If it `adds`, what it makes is then added to that output.
    pub(crate) fn onto_output(
        self,
        adds: bool,
        run: impl FnOnce(Span, Span) -> Result<()>,
    ) -> Result<()> {
        let total = self.outputs[0];
        if !adds {
            return run(total, self.scratch);
        }
        let (room, scratch) = self
            .scratch
            .split_at(Self::room_for(&self.layouts[self.inputs.len()], true));
        let (data, strides) = (room.slice(0..total.len()), &[1]);
        run(data, scratch)?;
        Ok(self
            .gpu
            .accumulate(&[total.len()], Strided { data, strides }, total)?)
    }
}
