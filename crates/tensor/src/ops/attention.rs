use plimsoll_cpu::{Attention, AttentionInputs, Cpu, Strided};
use plimsoll_cuda::Gpu;
use smallvec::smallvec;

use crate::device::Backend;
use crate::{CpuLaunch, CudaLaunch, DType, Layout, Op, Order, Plan, RawTensor, Result};

/// One use of attention, with tensors of the shapes that `geometry` gives.
#[derive(Debug)]
pub struct Attending {
    /// The sizes and settings.
    pub geometry: Attention,
    /// The queries, keys and values.
    pub sequences: [RawTensor; 3],
    /// Booleans that allow a score, or numbers to add to it.
    pub mask: Option<RawTensor>,
}

impl Attending {
    /// The result, and the statistics that the gradients need.
    pub fn forward(&mut self) -> Result<[RawTensor; 2]> {
        for sequence in &mut self.sequences {
            // The CPU widens all that a 16-bit input spans, which for a slice is its neighbours too.
            let (layout, backend) = (sequence.layout(), sequence.device().backend());
            let has_gaps = layout.span().len() > layout.count();
            if has_gaps && layout.dtype().is_half() && matches!(backend, Backend::Cpu(_)) {
                *sequence = sequence.dense_in(&layout.order())?;
            }
        }
        let ([q, _, v], geometry) = (&self.sequences, self.geometry);
        let op = Attend {
            geometry,
            is_masked: self.mask.is_some(),
            result: Some(q.device().product_dtype([q, v])),
        };
        q.device().apply(op, &Vec::from_iter(self.inputs()))
    }

    /// The gradients of the queries, keys and values, from what [`forward`](Self::forward) made and
    /// the result's gradient.
    pub fn gradients(&self, made: &[RawTensor; 2], gradient: &RawTensor) -> Result<[RawTensor; 3]> {
        let op = Attend {
            geometry: self.geometry,
            is_masked: self.mask.is_some(),
            result: None,
        };
        let inputs = Vec::from_iter(self.inputs().chain([&made[0], gradient, &made[1]]));
        gradient.device().apply(op, &inputs)
    }

    fn inputs(&self) -> impl Iterator<Item = &RawTensor> {
        self.sequences.iter().chain(&self.mask)
    }
}

/// The inputs are the queries, keys, values and any mask. For the gradients the result, its gradient
/// and the statistics follow.
#[derive(Debug)]
struct Attend {
    geometry: Attention,
    is_masked: bool,
    /// The type of the result, or `None` to make the gradients.
    result: Option<DType>,
}

const MASK: usize = 3;

impl Attend {
    /// The place of the result among the inputs of the gradients.
    fn saved(&self) -> usize {
        MASK + usize::from(self.is_masked)
    }
}

impl Op for Attend {
    fn name(&self) -> &'static str {
        match self.result {
            Some(_) => "attention",
            None => "attention gradient",
        }
    }

    fn takes(&self, place: usize, dtype: DType) -> bool {
        dtype.is_float() || (place, dtype) == (MASK, DType::Bool)
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (shapes, heads_joined) = (self.geometry.shapes(), Order(smallvec![0, 2, 1, 3]));
        let layout = |dtype, at: usize| Layout::dense(dtype, &shapes[at], &heads_joined);
        let gradient = |at: usize| layout(layouts[at].dtype(), at);
        let statistics = Layout::row_major(DType::F32, &self.geometry.statistics())?;
        let (plan, passes) = match self.result {
            Some(dtype) => (Plan::new([layout(dtype, 3)?, statistics]), 2),
            None => (Plan::new([gradient(0)?, gradient(1)?, gradient(2)?]), 5),
        };
        Ok(plan.flops(self.geometry.cost().into_iter().chain([passes])))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.attention_scratch(&self.geometry)
    }

    fn cpu_takes_half(&self, place: usize) -> bool {
        self.is_masked && place == MASK
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (cpu, layouts, data) = (launch.cpu, launch.layouts, launch.inputs.clone());
        let strided = |at: usize| Strided {
            data: data[at],
            strides: layouts[at].strides(),
        };
        let inputs = AttentionInputs {
            sequences: [0, 1, 2].map(strided),
            mask: self.is_masked.then(|| Strided {
                data: launch.input(MASK).values(),
                strides: layouts[MASK].strides(),
            }),
        };
        let (of, at) = (&self.geometry, self.saved());
        if self.result.is_some() {
            return cpu.attention(of, &inputs, launch.outputs(), launch.scratch);
        }
        let (results, outputs) = ([at, at + 1].map(strided), launch.outputs());
        cpu.attention_gradients(of, &inputs, results, data[at + 2], outputs, launch.scratch);
    }

    fn cuda_scratch(&self, gpu: &Gpu, _: &[Layout], _: usize) -> Result<usize> {
        Ok(match self.result {
            Some(_) => 0,
            None => gpu.attention_gradients_scratch(&self.geometry),
        })
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let strided = |at: usize| plimsoll_cuda::Strided {
            data: launch.inputs[at],
            strides: launch.layouts[at].strides(),
        };
        let inputs = plimsoll_cuda::AttentionInputs {
            sequences: [0, 1, 2].map(strided),
            mask: self.is_masked.then(|| strided(MASK)),
        };
        let (gpu, of, at, out) = (launch.gpu, &self.geometry, self.saved(), launch.outputs);
        if self.result.is_some() {
            return Ok(gpu.attention(of, &inputs, [out[0], out[1]])?);
        }
        let (results, statistics) = ([at, at + 1].map(strided), launch.inputs[at + 2]);
        let gradients = [out[0], out[1], out[2]];
        Ok(gpu.attention_gradients(of, &inputs, results, statistics, gradients, launch.scratch)?)
    }
}
