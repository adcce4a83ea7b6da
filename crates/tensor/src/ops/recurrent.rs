//! Recurrent layers step by step, composed from products and elementwise ops.

use crate::{DType, Result, Tensor};

/// Takes inputs `[steps, batch, features]`, the weights of the inputs and of the hidden state, their two biases if there are
/// any, and the state, whose first tensor is the hidden one. Gives the outputs `[steps, batch, hidden]` and the last state.
pub type Recurrence<const N: usize> =
    fn(&Tensor, &[Tensor], [Tensor; N]) -> Result<(Tensor, [Tensor; N])>;

/// One step, from the input's part of the gates, the hidden state's part, and the state.
type Cell<const N: usize> = fn(Tensor, Tensor, &[Tensor; N]) -> Result<[Tensor; N]>;

/// The [`Recurrence`] of gated recurrent units.
pub fn gru(x: &Tensor, weights: &[Tensor], state: [Tensor; 1]) -> Result<(Tensor, [Tensor; 1])> {
    stepwise(gru_cell, x, weights, state)
}

pub(super) fn lstm_cell(
    input: Tensor,
    hidden: Tensor,
    [_, memory]: &[Tensor; 2],
) -> Result<[Tensor; 2]> {
    let [taken, kept, news, shown] = (input + hidden)?.chunks(1)?;
    let memory = ((kept.sigmoid() * memory)? + taken.sigmoid()? * news.tanh())?;
    Ok([(shown.sigmoid()? * memory.tanh())?, memory])
}

fn gru_cell(input: Tensor, hidden: Tensor, [last]: &[Tensor; 1]) -> Result<[Tensor; 1]> {
    let ([reset, update, news], [own_reset, own_update, own_news]) =
        (input.chunks(1)?, hidden.chunks(1)?);
    let news = (news + (reset + own_reset)?.sigmoid() * own_news)?.tanh()?;
    Ok([((update + own_update)?.sigmoid()? * (last - &news) + news)?])
}

pub(super) fn stepwise<const N: usize>(
    cell: Cell<N>,
    x: &Tensor,
    weights: &[Tensor],
    mut state: [Tensor; N],
) -> Result<(Tensor, [Tensor; N])> {
    // The state gathers many steps, so it is `f32` in any precision.
    let inputs = x
        .linear(&weights[0], weights.get(2))?
        .to_dtype(DType::F32)?;
    let mut outputs = Vec::new();
    for step in 0..inputs.shape()[0] {
        let hidden = state[0].linear(&weights[1], weights.get(3))?;
        state = cell(inputs.select(0, step)?, hidden, &state)?;
        outputs.push(state[0].clone());
    }
    Ok((Tensor::stack(&outputs, 0)?, state))
}
