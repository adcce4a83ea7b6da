//! The op behind each pass of a 3-d convolution: for each tap of the depth, the same pass over slices.
//!
//! Volumes lie channels-last, so neighbouring slices are a batch of images. The taps of a few slices
//! hand their sum on through scratch that stays in the cache.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use plimsoll_cpu::{Conv, ConvPass, ConvTile, Cpu, Epilogue, Floats, FloatsMut, Function};
use plimsoll_cuda::{Format, Gpu, Span, Strided};
use smallvec::smallvec;

use super::conv_op::Convolve;
use super::depth_window::{DepthWindow, Run};
use crate::widening::ALIGNMENT;
use crate::{
    CpuLaunch, CudaLaunch, DType, Error, Index, Indices, Layout, Op, Order, Plan, RawTensor, Reach,
    Result, Tensor, Tile,
};

/// The elements of the slices that are made together, unless one has more: on the CPU, and on a GPU.
const RUN_ELEMENTS: [usize; 2] = [1 << 18, 1 << 23];

/// Its tensors are the two operands, the bias if it has one, and the result.
#[derive(Debug)]
pub(super) struct ConvolveVolumes {
    planar: Convolve,
    depth: DepthWindow,
    samples: usize,
    run_elements: usize,
}

/// One pass over some slices, by one tap. The ranges are elements of the two operands and of the result.
struct Step {
    tile: ConvTile,
    ranges: [Range<usize>; 3],
    /// The taps before this one that add to the same slices, and whether it is the last.
    earlier: usize,
    is_last: bool,
}

enum Work {
    Step(Box<Step>),
    /// Elements of the result that no tap reaches, and that get only the bias.
    Unreached(Range<usize>),
}

impl ConvolveVolumes {
    pub(super) fn new(
        planar: Conv,
        depth: DepthWindow,
        pass: ConvPass,
        operands: [&RawTensor; 2],
        has_bias: bool,
    ) -> Self {
        let device = operands[0].device();
        let dtype = match pass {
            ConvPass::WeightGradient => DType::F32,
            _ => device.product_dtype(operands),
        };
        // Slices that a stride keeps apart are taken one at a time.
        let batch = if depth.is_strided() {
            1
        } else {
            depth.whole[1]
        };
        let planar = Convolve {
            has_bias,
            ..Convolve::new(Conv { batch, ..planar }, pass, dtype)
        };
        Self {
            planar: planar.on(device),
            depth,
            samples: operands[0].shape()[0],
            run_elements: RUN_ELEMENTS[usize::from(device.gpu().is_some())],
        }
    }

    /// An operand as the kernels take it.
    pub(super) fn laid_out(&self, place: usize, operand: &Tensor) -> Result<Tensor> {
        Ok(operand.lying_as(operand.raw().dense_in(&self.order(place))?))
    }

    fn is_summed(&self) -> bool {
        self.planar.pass == ConvPass::WeightGradient
    }

    /// The weight's place among the two operands and the result.
    fn weight(&self) -> usize {
        1 + usize::from(self.is_summed())
    }

    /// A weight lies as one weight of images for each tap.
    fn order(&self, place: usize) -> Order {
        match place == self.weight() {
            true => Order(smallvec![2, 0, 3, 4, 1]),
            false => Order::of_volumes(),
        }
    }

    /// Those of the two operands, and of the result.
    fn shapes(&self) -> [[usize; 5]; 3] {
        let ([x, y], taps) = (self.depth.lens, self.depth.kernel);
        let depths = match self.planar.pass {
            ConvPass::Forward => [x, taps, y],
            ConvPass::InputGradient => [y, taps, x],
            ConvPass::WeightGradient => [x, y, taps],
        };
        std::array::from_fn(|place| {
            let [first, channels, height, width] = self.planar.shapes()[place];
            let first = if place == self.weight() {
                first
            } else {
                self.samples
            };
            [first, channels, depths[place], height, width]
        })
    }

    /// The elements of one slice of each, or of one tap.
    fn slice_lens(&self) -> [usize; 3] {
        std::array::from_fn(|place| {
            self.planar.shapes()[place][usize::from(place != self.weight())..]
                .iter()
                .product()
        })
    }

    /// A weight gradient adds its slices up in partitions, which no tile may move.
    fn grain(&self) -> usize {
        if self.is_summed() {
            self.planar.tile.whole.partition()[0]
        } else {
            1
        }
    }

    fn runs(&self) -> Vec<Run> {
        let (pass, taps) = (self.planar.pass, 0..self.depth.kernel);
        if self.is_summed() {
            let runs = taps.flat_map(|tap| {
                self.depth
                    .runs(pass, tap..tap + 1, [self.grain(), usize::MAX])
            });
            return runs.filter(|run| !run.taps.is_empty()).collect();
        }
        let longest = (self.run_elements / self.slice_lens()[2]).max(1);
        self.depth.runs(pass, taps, [1, longest])
    }

    /// The elements of some slices of a sample of the operand or the result at this place.
    fn elements(&self, place: usize, sample: usize, slices: Range<usize>) -> Range<usize> {
        let (first, len) = (sample * self.shapes()[place][2], self.slice_lens()[place]);
        (first + slices.start) * len..(first + slices.end) * len
    }

    fn steps<'a>(&'a self, sample: usize, run: &'a Run) -> impl Iterator<Item = Step> + 'a {
        run.taps
            .iter()
            .enumerate()
            .map(move |(earlier, &[tap, first])| {
                let (mut tile, batch) = (self.planar.tile.clone(), run.slices.len());
                (tile.part.batch, tile.adds) = (batch, self.is_summed());
                let mut ranges = [
                    self.elements(0, sample, first..first + batch),
                    self.elements(self.weight(), 0, tap..tap + 1),
                    self.elements(3 - self.weight(), sample, run.slices.clone()),
                ];
                ranges.swap(1, self.weight());
                Step {
                    tile,
                    ranges,
                    earlier,
                    is_last: earlier + 1 == run.taps.len(),
                }
            })
    }

    /// One step of each kind that the op takes.
    fn kinds_of_step(&self) -> Vec<Step> {
        let (runs, mut seen) = (self.runs(), BTreeSet::new());
        let steps = runs.iter().flat_map(|run| self.steps(0, run));
        steps
            .filter(|step| seen.insert((step.tile.part.batch, step.earlier > 0, step.is_last)))
            .collect()
    }

    /// The scratch for each of two sums so far.
    fn room_for_sum(&self) -> usize {
        let steps = self
            .kinds_of_step()
            .into_iter()
            .filter(|step| !step.is_last);
        (steps.map(|step| step.ranges[2].len()).max().unwrap_or(0)).next_multiple_of(ALIGNMENT)
    }

    /// The last tap adds the bias. A weight gradient adds to what is there.
    fn epilogue<T>(&self, step: &Step, bias: Option<T>, so_far: impl FnOnce() -> T) -> Epilogue<T> {
        Epilogue {
            bias: bias.filter(|_| step.is_last),
            addend: (step.earlier > 0 || self.is_summed()).then(so_far),
            slope: None,
        }
    }

    /// The work of the runs in each sample.
    fn work<'a>(&'a self, runs: &'a [Run]) -> impl Iterator<Item = Work> + 'a {
        let all =
            (0..self.samples).flat_map(move |sample| runs.iter().map(move |run| (sample, run)));
        all.flat_map(|(sample, run)| {
            let unreached = (run.taps.is_empty())
                .then(|| Work::Unreached(self.elements(2, sample, run.slices.clone())));
            self.steps(sample, run)
                .map(Box::new)
                .map(Work::Step)
                .chain(unreached)
        })
    }

    fn convolve_on_gpu(
        &self,
        gpu: &Gpu,
        operands: [Span; 2],
        bias: Option<Span>,
        out: Span,
        scratch: Span,
    ) -> Result<()> {
        let (sums, scratch) = scratch.split_at(2 * self.room_for_sum());
        let sums: [Span; 2] = sums.split_at(sums.len() / 2).into();
        if self.is_summed() {
            gpu.fill(0.0, out)?;
        }
        for work in self.work(&self.runs()) {
            match (work, bias) {
                (Work::Unreached(unreached), None) => gpu.fill(0.0, out.slice(unreached)),
                (Work::Unreached(unreached), Some(data)) => {
                    let (shape, from) = (
                        [unreached.len() / data.len(), data.len()],
                        Strided {
                            data,
                            strides: &[0, 1],
                        },
                    );
                    let to = Strided {
                        data: out.slice(unreached),
                        strides: &[data.len(), 1],
                    };
                    gpu.evaluate(Function::copy.into(), &shape, &[from], to)
                }
                (Work::Step(step), _) => {
                    let [first, second, own] = step.ranges.clone();
                    let sum = |number: usize| sums[number % 2].slice(0..own.len());
                    let made = if step.is_last {
                        out.slice(own.clone())
                    } else {
                        sum(step.earlier)
                    };
                    let epilogue = self.epilogue(&step, bias, || {
                        if self.is_summed() {
                            made
                        } else {
                            sum(step.earlier + 1)
                        }
                    });
                    let operands = [operands[0].slice(first), operands[1].slice(second)];
                    gpu.conv(
                        &step.tile.part,
                        self.planar.pass,
                        operands,
                        epilogue,
                        made,
                        scratch,
                    )
                }
            }?;
        }
        Ok(())
    }
}

impl Op for ConvolveVolumes {
    fn name(&self) -> &'static str {
        self.planar.name()
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let [first, second, result] = self.shapes();
        let mut expected = layouts.iter().zip([&first[..], &second, &result[1..2]]);
        if let Some((stray, shape)) = expected.find(|(layout, shape)| layout.shape() != *shape) {
            return Err(Error::Shape(format!(
                "expected {shape:?}, but got {:?}",
                stray.shape()
            )));
        }
        let output = Layout::dense(self.planar.dtype, &result, &self.order(2))?;
        let [height, width] = self.planar.tile.part.out_size();
        let weights = self.shapes()[self.weight()];
        Ok(Plan::new([output]).flops(
            [2, self.samples, self.depth.lens[1], height, width]
                .into_iter()
                .chain(weights),
        ))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let (depth, pass, places) = (self.depth, self.planar.pass, self.planar.places());
        let (leader, volumes) = (DepthWindow::leader(pass), [places.x[0], places.y[0]]);
        let index = if self.is_summed() {
            Index::reduced
        } else {
            Index::independent
        };
        let reach = Reach::Mapped(Rc::new(move |slices| depth.reach(pass, slices)));
        let index = index(depth.whole[leader])
            .grain(self.grain())
            .along([volumes[leader]], 2);
        (self.planar).indices_with(
            Some(index.reaching([volumes[1 - leader]], 2, reach)),
            layouts,
        )
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let (places, mut depth) = (self.planar.places(), self.depth);
        let volumes = [places.x[0], places.y[0]];
        depth.starts = volumes.map(|place| tile.start(place, 2));
        depth.lens = volumes.map(|place| tile.dims::<3>(place)[2]);
        let (planar, [samples]) = (self.planar.of_tile(tile), tile.dims(0));
        Some(Box::new(Self {
            planar,
            depth,
            samples,
            ..*self
        }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        let each = (self.kinds_of_step().into_iter())
            .map(|step| cpu.conv_scratch(&step.tile, self.planar.pass));
        2 * self.room_for_sum() + each.max().unwrap_or(0)
    }

    fn needs_f32(&self, place: usize, is_on_gpu: bool) -> bool {
        self.planar.needs_f32(place, is_on_gpu)
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let ([out], cpu, [first, second]) = (
            launch.typed_outputs(),
            launch.cpu,
            [0, 1].map(|place| launch.input(place)),
        );
        let (mut out, bias) = (out.floats(), launch.inputs.get(2).copied());
        let (sums, scratch) = launch.scratch.split_at_mut(2 * self.room_for_sum());
        let (mut made, mut so_far) = sums.split_at_mut(sums.len() / 2);
        if self.is_summed() && !self.planar.tile.adds {
            out.fill(0.0);
        }
        let slide = match self.planar.pass {
            ConvPass::Forward => Cpu::conv_forward,
            _ => Cpu::conv_input_gradient,
        };
        for work in self.work(&self.runs()) {
            match (work, bias) {
                (Work::Unreached(unreached), None) => out.slice(unreached).fill(0.0),
                (Work::Unreached(unreached), Some(bias)) => unreached
                    .step_by(bias.len())
                    .for_each(|at| out.slice(at..at + bias.len()).narrow(bias)),
                (Work::Step(step), _) => {
                    let [a, b, own] = step.ranges.clone();
                    let (source, len) = (first.floats().slice(a), own.len());
                    match out.slice(own) {
                        FloatsMut::F32(total) if self.is_summed() => {
                            cpu.conv_weight_gradient(
                                &step.tile,
                                source,
                                second.floats().slice(b),
                                total,
                                None,
                                scratch,
                            );
                        }
                        own => {
                            let epilogue = Epilogue {
                                bias: bias.filter(|_| step.is_last),
                                addend: (step.earlier > 0).then(|| Floats::F32(&so_far[..len])),
                                slope: None,
                            };
                            let target = if step.is_last {
                                own
                            } else {
                                FloatsMut::F32(&mut made[..len])
                            };
                            slide(
                                cpu,
                                &step.tile,
                                source,
                                &second.of()[b],
                                epilogue,
                                target,
                                scratch,
                            );
                            std::mem::swap(&mut made, &mut so_far);
                        }
                    }
                }
            }
        }
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], most: usize) -> Result<usize> {
        let masked = self.planar.room_to_mask(layouts);
        let total = CudaLaunch::room_for(&layouts[2], self.planar.tile.adds);
        let (room, mut each) = (masked + total + 2 * self.room_for_sum(), 0);
        for step in self.kinds_of_step() {
            let second = if masked > 0 {
                DType::F32
            } else {
                layouts[1].dtype()
            };
            let made = if step.is_last {
                self.planar.dtype
            } else {
                DType::F32
            };
            let epilogue =
                self.epilogue(&step, self.planar.has_bias.then_some(Format::F32), || {
                    Format::F32
                });
            let formats = [layouts[0].dtype(), second, made].map(DType::format);
            each = each.max(gpu.conv_scratch(
                &step.tile.part,
                self.planar.pass,
                formats,
                epilogue,
                most.saturating_sub(room),
            )?);
        }
        Ok(room + each)
    }

    fn longest_cuda_launch(&self) -> usize {
        self.planar.longest_cuda_launch()
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let (operands, scratch) = self.planar.operands(&launch)?;
        let (gpu, bias) = (launch.gpu, launch.inputs.get(2).copied());
        CudaLaunch { scratch, ..launch }.onto_output(self.planar.tile.adds, |out, scratch| {
            self.convolve_on_gpu(gpu, operands, bias, out, scratch)
        })
    }
}
