//! The op behind each pass of a convolution.

use plimsoll_cpu::{Conv, ConvPass, ConvTile, Cpu, Epilogue, Function};
use plimsoll_cuda::{Gpu, Span, Strided};

use crate::{
    CpuLaunch, CudaLaunch, DType, Device, Error, Indices, Layout, Op, Plan, RawTensor, Result, Tile,
};

pub(super) fn name(pass: ConvPass) -> &'static str {
    match pass {
        ConvPass::Forward => "convolution",
        ConvPass::InputGradient => "transposed convolution",
        ConvPass::WeightGradient => "convolution's weight gradient",
    }
}

/// Its tensors are two operands, the bias and the addend if it has them, and the result. In a
/// weight gradient the bias is a second result instead, and both may be totals to add to.
#[derive(Clone, Debug)]
pub(super) struct Convolve {
    pub(super) tile: ConvTile,
    pub(super) pass: ConvPass,
    pub(super) dtype: DType,
    pub(super) has_bias: bool,
    pub(super) has_addend: bool,
    pub(super) slope: Option<f32>,
    /// Whether a tile of other input channels adds these pixels to the bias's total.
    pub(super) leaves_bias: bool,
}

/// The places of the tensors that are shaped as the convolution's input, as its output, and the rest.
pub(super) struct Places {
    pub(super) x: Vec<usize>,
    pub(super) y: Vec<usize>,
    pub(super) weight: usize,
    pub(super) bias: Option<usize>,
}

impl Convolve {
    pub(super) fn new(conv: Conv, pass: ConvPass, dtype: DType) -> Self {
        let (has_bias, has_addend, slope) = (false, false, None);
        Self {
            tile: conv.into(),
            pass,
            dtype,
            has_bias,
            has_addend,
            slope,
            leaves_bias: false,
        }
    }

    pub(super) fn apply<'a, const N: usize>(
        self,
        inputs: impl Iterator<Item = &'a RawTensor>,
    ) -> Result<[RawTensor; N]> {
        let inputs = inputs
            .map(RawTensor::standard)
            .collect::<Result<Vec<_>>>()?;
        let device = inputs[0].device();
        device.apply(self.on(device), &Vec::from_iter(&inputs))
    }

    /// Adds a weight gradient to the `totals`, which lie in the standard order.
    pub(super) fn add_to(
        mut self,
        operands: [&RawTensor; 2],
        totals: &mut [&mut RawTensor],
    ) -> Result<()> {
        let (x, dy) = (operands[0].standard()?, operands[1].standard()?);
        self.tile.adds = true;
        x.device().update(self.on(x.device()), &[&x, &dy], totals)
    }

    pub(super) fn on(mut self, device: &Device) -> Self {
        self.tile.may_round = device.precision().dtype() == DType::Bf16;
        self
    }

    /// The epilogue as a GPU takes it, from something for each of the op's tensors.
    fn epilogue<T>(&self, of: impl Fn(usize) -> T) -> Epilogue<T> {
        let addend = match self.pass {
            ConvPass::WeightGradient => self.tile.adds.then_some(2),
            _ => self.has_addend.then_some(2 + usize::from(self.has_bias)),
        };
        let (bias, slope) = (self.places().bias.filter(|_| !self.leaves_bias), self.slope);
        Epilogue {
            bias,
            addend,
            slope,
        }
        .map(of)
    }

    pub(super) fn places(&self) -> Places {
        let first = 2 + usize::from(self.has_bias);
        let made = Vec::from_iter(first..=first + usize::from(self.has_addend));
        let (x, y, weight, bias) = match self.pass {
            ConvPass::Forward => (vec![0], made, 1, 2),
            ConvPass::InputGradient => (made, vec![0], 1, 2),
            ConvPass::WeightGradient => (vec![0], vec![1], 2, 3),
        };
        Places {
            x,
            y,
            weight,
            bias: self.has_bias.then_some(bias),
        }
    }

    /// On a GPU a weight gradient sums over all that it is given, so a halo of `dy` is zeroed in a copy. This is that copy's scratch.
    pub(super) fn room_to_mask(&self, layouts: &[Layout]) -> usize {
        let has_halo =
            self.tile.core.each_ref().map(|core| core.len()) != self.tile.part.out_size();
        CudaLaunch::room_for(
            &layouts[1],
            self.pass == ConvPass::WeightGradient && has_halo,
        )
    }

    fn mask(&self, launch: &CudaLaunch<'_>, copy: Span) -> Result<()> {
        let last = launch.layouts[1].shape().len() - 1;
        let [rows, columns] = self.tile.core.clone();
        let core = launch.layouts[1]
            .within(last - 1, rows)
            .within(last, columns);
        let [from, to] = [launch.inputs[1], copy].map(|all| Strided {
            data: all.slice(core.span()),
            strides: core.strides(),
        });
        launch.gpu.fill(0.0, copy)?;
        Ok(launch
            .gpu
            .evaluate(Function::copy.into(), core.shape(), &[from], to)?)
    }

    /// The two operands on a GPU, and the scratch that is left.
    pub(super) fn operands<'a>(
        &self,
        launch: &CudaLaunch<'a>,
    ) -> Result<([Span<'a>; 2], Span<'a>)> {
        let mut operands = [launch.inputs[0], launch.inputs[1]];
        let (room, scratch) = launch.scratch.split_at(self.room_to_mask(launch.layouts));
        if !room.is_empty() {
            operands[1] = room.slice(0..operands[1].len());
            self.mask(launch, operands[1])?;
        }
        Ok((operands, scratch))
    }

    /// Those of the two operands, and of the result.
    pub(super) fn shapes(&self) -> [[usize; 4]; 3] {
        let Conv {
            batch,
            in_size,
            in_channels,
            out_channels,
            kernel,
            groups,
            ..
        } = self.tile.part;
        let out_size = self.tile.part.out_size();
        let x = [batch, in_channels, in_size[0], in_size[1]];
        let y = [batch, out_channels, out_size[0], out_size[1]];
        let weight = [out_channels, in_channels / groups, kernel[0], kernel[1]];
        match self.pass {
            ConvPass::Forward => [x, weight, y],
            ConvPass::InputGradient => [y, weight, x],
            ConvPass::WeightGradient => [x, y, weight],
        }
    }
}

impl Op for Convolve {
    fn name(&self) -> &'static str {
        name(self.pass)
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let [first, second, output] = self.shapes();
        let is_summed = self.pass == ConvPass::WeightGradient;
        let bias = (self.has_bias && !is_summed).then_some(&output[1..2]);
        for (layout, expected) in layouts
            .iter()
            .zip([&first[..], &second].into_iter().chain(bias))
        {
            if layout.shape() != expected {
                return Err(Error::Shape(format!(
                    "expected {expected:?}, but got {:?}",
                    layout.shape()
                )));
            }
        }
        let mut outputs = vec![Layout::standard(self.dtype, &output)?];
        if self.has_bias && is_summed {
            outputs.push(Layout::standard(self.dtype, &output[..1])?);
        }
        outputs.retain(|_| !self.tile.adds);
        let Conv {
            batch,
            in_channels,
            out_channels,
            kernel,
            ..
        } = self.tile.part;
        let factors = [
            [2, batch],
            [in_channels / self.tile.part.groups, out_channels],
            kernel,
            self.tile.part.out_size(),
        ];
        Ok(Plan::new(outputs).flops(factors.into_iter().flatten()))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        self.indices_with(None, layouts)
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(self.of_tile(tile)))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.conv_scratch(&self.tile, self.pass)
    }

    fn needs_f32(&self, place: usize, is_on_gpu: bool) -> bool {
        let is_weight = place == 1 && self.pass != ConvPass::WeightGradient;
        (place == 2 && self.has_bias) || (is_weight && !is_on_gpu)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, conv, first, second) = (
            launch.cpu,
            &self.tile,
            launch.input(0).floats(),
            launch.input(1),
        );
        let slide = match self.pass {
            ConvPass::Forward => Cpu::conv_forward,
            ConvPass::InputGradient => Cpu::conv_input_gradient,
            ConvPass::WeightGradient => {
                let (by_weight, by_bias) = if self.has_bias {
                    let [by_weight, by_bias] = launch.outputs();
                    (by_weight, (!self.leaves_bias).then_some(by_bias))
                } else {
                    let [by_weight] = launch.outputs();
                    (by_weight, None)
                };
                return cpu.conv_weight_gradient(
                    conv,
                    first,
                    second.floats(),
                    by_weight,
                    by_bias,
                    launch.scratch,
                );
            }
        };
        let epilogue = Epilogue {
            bias: self.has_bias.then(|| launch.inputs[2]),
            addend: self
                .has_addend
                .then(|| launch.input(launch.inputs.len() - 1).floats()),
            slope: self.slope,
        };
        let [out] = launch.typed_outputs();
        slide(
            cpu,
            conv,
            first,
            second.of(),
            epilogue,
            out.floats(),
            launch.scratch,
        );
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], most: usize) -> Result<usize> {
        let room = self.room_to_mask(layouts);
        let second = if room > 0 {
            DType::F32
        } else {
            layouts[1].dtype()
        };
        let formats = [layouts[0].dtype(), second, self.dtype].map(DType::format);
        let (epilogue, most) = (
            self.epilogue(|place| layouts[place].dtype().format()),
            most.saturating_sub(room),
        );
        Ok(room + gpu.conv_scratch(&self.tile.part, self.pass, formats, epilogue, most)?)
    }

    fn longest_cuda_launch(&self) -> usize {
        Gpu::conv_flops(&self.tile.part, self.pass)
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (operands, scratch) = self.operands(&launch)?;
        let all = [launch.inputs, launch.outputs].concat();
        let (epilogue, out) = (self.epilogue(|place| all[place]), launch.outputs[0]);
        Ok((launch.gpu).conv(&self.tile.part, self.pass, operands, epilogue, out, scratch)?)
    }
}
