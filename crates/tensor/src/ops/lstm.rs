//! Many steps of an LSTM as one op, on the CPU.

use plimsoll_cpu::{Cpu, Lstm};

use super::recurrent::{lstm_cell, stepwise};
use crate::follow::unfollowed;
use crate::tensor::{Call, Flow, is_composing, through_twin};
use crate::{
    Axes, CpuLaunch, DType, Index, Indices, Layout, Op, Order, Plan, RawTensor, Result, Tensor,
    Tile, no_grad,
};

/// The kernel needs the recurrent weight whole. A larger one would outgrow the cache, and raise the smallest limit.
const MOST_HIDDEN: usize = 512;
const WEIGHT: usize = 1;

/// The [`Recurrence`](super::Recurrence) of long short-term memory.
pub fn lstm(x: &Tensor, weights: &[Tensor], state: [Tensor; 2]) -> Result<(Tensor, [Tensor; 2])> {
    let ([steps, batch, _], [_, hidden]) = (x.dims()?, weights[WEIGHT].dims()?);
    if x.device().gpu().is_some() || hidden > MOST_HIDDEN || batch == 0 {
        return stepwise(lstm_cell, x, weights, state);
    }
    let inputs = Vec::from_iter([x].into_iter().chain(&state).chain(weights).cloned());
    let states = fused(
        Lstm {
            steps,
            batch,
            hidden,
        },
        inputs,
    )?;
    Ok((
        states.narrow(0, 1, steps)?,
        [states.select(0, steps)?, states.select(0, steps + 1)?],
    ))
}

/// `inputs` are the sequence, the two states and the weights. The result is as [`Lstm::states`] says.
fn fused(sizes: Lstm, inputs: Vec<Tensor>) -> Result<Tensor> {
    let call = Call::new("LSTM", &Vec::from_iter(&inputs), &(), |_| {
        Axes::whole().independent(&[Some(1), Some(0), Some(0)], 1)
    });
    let forward = || {
        let bias = inputs.get(5).map(|bias| bias + &inputs[6]).transpose()?;
        let gates = inputs[0].linear(&inputs[3], bias.as_ref())?;
        let operands = [
            &gates,
            &inputs[4],
            &inputs[1].unsqueeze(0)?,
            &inputs[2].unsqueeze(0)?,
        ];
        Scan {
            sizes,
            is_gradient: false,
        }
        .run(operands.map(Tensor::raw))
    };
    let made = unfollowed(|| no_grad(forward))?;
    call.gives(made[0].clone(), move |g, to| match is_composing() {
        true => through_twin(g, to, &Vec::from_iter(&inputs), &twin),
        false => backward(sizes, &inputs, made, g, to),
    })
}

fn twin(inputs: &[Tensor]) -> Result<Tensor> {
    let (outputs, [_, cell]) = stepwise(
        lstm_cell,
        &inputs[0],
        &inputs[3..],
        [inputs[1].clone(), inputs[2].clone()],
    )?;
    Tensor::concat(&[inputs[1].unsqueeze(0)?, outputs, cell.unsqueeze(0)?], 0)
}

fn backward(
    sizes: Lstm,
    inputs: &[Tensor],
    [states, gates, cells]: [RawTensor; 3],
    g: Tensor,
    to: &mut Flow<'_>,
) -> Result<()> {
    let scan = Scan {
        sizes,
        is_gradient: true,
    };
    let [of_gates, of_hidden, of_cell] = scan
        .run([g.raw(), inputs[4].raw(), &gates, &cells])?
        .map(Tensor::from_raw);
    drop((g, gates, cells));
    let sums = of_gates.select(0, sizes.steps)?;
    let of_gates = of_gates.narrow(0, 0, sizes.steps)?.flatten(0, 1)?;
    to.give(0, |x| {
        of_gates
            .product_as(DType::F32, &inputs[3], None)?
            .reshape(&x.shape)
    })?;
    to.give(1, |_| of_hidden.squeeze(0))?;
    to.give(2, |_| of_cell.squeeze(0))?;
    let before = Tensor::from_raw(states).narrow(0, 0, sizes.steps)?;
    for (place, factor) in [(3, &inputs[0]), (4, &before)] {
        to.give(place, |_| {
            (of_gates.transpose(0, 1)?).product_as(DType::F32, &factor.flatten(0, 1)?, None)
        })?;
    }
    if to.wants(5) || to.wants(6) {
        let of_bias = sums.sum_axes(&[0])?;
        (5..7).try_for_each(|place| to.give(place, |_| Ok(of_bias.clone())))?;
    }
    Ok(())
}

/// Its tensors are those of [`Cpu::lstm`] or of its gradient. All but the weight have the samples on axis 1.
#[derive(Debug)]
struct Scan {
    sizes: Lstm,
    is_gradient: bool,
}

impl Scan {
    fn run(self, operands: [&RawTensor; 4]) -> Result<[RawTensor; 3]> {
        let dense = operands
            .iter()
            .map(|operand| operand.dense_in(&Order::row_major(operand.shape().len())));
        operands[0]
            .device()
            .apply(self, &Vec::from_iter(&dense.collect::<Result<Vec<_>>>()?))
    }
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        if self.is_gradient {
            "LSTM gradient"
        } else {
            "LSTM"
        }
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        let sizes @ Lstm {
            steps,
            batch,
            hidden,
        } = self.sizes;
        let shapes = match self.is_gradient {
            true => [
                sizes.gate_gradients(),
                [1, batch, hidden],
                [1, batch, hidden],
            ],
            false => [sizes.states(), sizes.gates(), sizes.cells()],
        };
        let layouts = shapes
            .iter()
            .map(|shape| Layout::row_major(DType::F32, shape));
        Ok(
            Plan::new(layouts.collect::<Result<Vec<_>>>()?)
                .flops([8, steps, batch, hidden, hidden]),
        )
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let places = (0..layouts.len()).filter(|&place| place != WEIGHT);
        Indices::over(layouts).with(Index::independent(self.sizes.batch).along(places, 1))
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        let [_, batch] = tile.dims(0);
        Some(Box::new(Self {
            sizes: Lstm {
                batch,
                ..self.sizes
            },
            ..*self
        }))
    }

    fn cpu_scratch(&self, cpu: &Cpu, _: &[Layout]) -> usize {
        cpu.lstm_scratch(&self.sizes)
    }

    fn needs_f32(&self, _: usize, _: bool) -> bool {
        true
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let kernel = if self.is_gradient {
            Cpu::lstm_gradients
        } else {
            Cpu::lstm
        };
        let inputs = [0, 1, 2, 3].map(|place| launch.inputs[place]);
        kernel(
            launch.cpu,
            &self.sizes,
            inputs,
            launch.outputs(),
            launch.scratch,
        );
    }
}
