//! LSTM and GRU.

use plimsoll_tensor::ops::{Recurrence, gru, lstm};
use plimsoll_tensor::{Device, Error, Label, Parameter, Result, Tensor, locate_errors};

use super::{Dropout, Start};
use crate::{Layer, Module, Walk};

/// So many steps share their products, whose results stay in the cache.
const BLOCK: usize = 64;
const MOST_LAYERS: usize = 1 << 12;
const NAMES: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

/// What both layers are.
#[derive(Debug)]
struct Stack {
    /// For each layer, and in it for each direction, the parameters in `NAMES`. The biases may be missing.
    cells: Vec<Vec<Parameter>>,
    directions: usize,
    is_batch_first: bool,
    dropout: f64,
    label: Label,
}

impl Stack {
    fn new(
        kind: &'static str,
        gates: usize,
        [inputs, hidden, layers]: [usize; 3],
        directions: usize,
        device: &Device,
    ) -> Result<Self> {
        if hidden == 0 || !(1..=MOST_LAYERS).contains(&layers) {
            return Err(Error::Input(format!(
                "{kind}: it needs a hidden size, and from 1 to {MOST_LAYERS} layers"
            )));
        }
        let (start, rows) = (
            Start::for_inputs(hidden as f64),
            hidden.saturating_mul(gates),
        );
        let cell = |number| {
            let inputs = if number < directions {
                inputs
            } else {
                directions * hidden
            };
            let shapes: [&[usize]; 4] = [&[rows, inputs], &[rows, hidden], &[rows], &[rows]];
            shapes
                .into_iter()
                .map(|shape| start.parameter(kind, shape, device))
                .collect()
        };
        Ok(Self {
            cells: (0..layers * directions).map(cell).collect::<Result<_>>()?,
            directions,
            is_batch_first: false,
            dropout: 0.0,
            label: Label::default(),
        })
    }

    fn visit(&self, walk: &mut Walk) {
        for (number, cell) in self.cells.iter().enumerate() {
            let (layer, direction) = (
                number / self.directions,
                ["", "_reverse"][number % self.directions],
            );
            for (name, parameter) in NAMES.iter().zip(cell) {
                walk.child(format_args!("{name}_l{layer}{direction}"), parameter);
            }
        }
        walk.child("label", &self.label);
    }

    fn run<const N: usize>(
        &self,
        cell: Recurrence<N>,
        input: &Tensor,
        start: Option<[&Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        // Steps come first, so that each is one piece of memory.
        let turned = |x: &Tensor| x.transpose(0, usize::from(self.is_batch_first));
        input.dims::<3>()?;
        let x = turned(input)?;
        let shape = [self.cells.len(), x.shape()[1], self.cells[0][1].shape()[1]];
        if x.shape()[0] == 0 {
            return Err(Error::Shape(format!(
                "the input {:?} has no steps",
                input.shape()
            )));
        }
        if let Some(stray) = start.iter().flatten().find(|state| state.shape() != shape) {
            return Err(Error::Shape(format!(
                "the state is {:?}, but this input needs {shape:?}",
                stray.shape()
            )));
        }
        let zeros = Tensor::zeros(&shape[1..], input.device())?;
        let (mut blocks, mut ends) = (x.split(BLOCK, 0)?, [const { Vec::new() }; N]);
        for first in (0..self.cells.len()).step_by(self.directions) {
            for block in blocks
                .iter_mut()
                .filter(|_| first > 0 && self.dropout != 0.0)
            {
                *block = Dropout(self.dropout).forward(block)?;
            }
            let mut scan = |number| {
                let mut state = [(); N].map(|()| zeros.clone());
                for (own, all) in state.iter_mut().zip(start.into_iter().flatten()) {
                    *own = all.select(0, number)?;
                }
                let outputs = self.scan(cell, number, &blocks, &mut state);
                (ends.iter_mut().zip(state)).for_each(|(ends, end)| ends.push(end));
                outputs
            };
            let mut outputs = scan(first)?;
            if self.directions == 2 {
                for (forward, backward) in outputs.iter_mut().zip(scan(first + 1)?) {
                    *forward = Tensor::concat(&[&*forward, &backward], 2)?;
                }
            }
            blocks = outputs;
        }
        let ends = ends
            .iter()
            .map(|ends| Tensor::stack(ends, 0))
            .collect::<Result<Vec<_>>>()?;
        Ok((
            turned(&Tensor::concat(&blocks, 0)?)?,
            ends.try_into().expect("there are N"),
        ))
    }

    /// Runs one direction of one layer.
    fn scan<const N: usize>(
        &self,
        cell: Recurrence<N>,
        number: usize,
        blocks: &[Tensor],
        state: &mut [Tensor; N],
    ) -> Result<Vec<Tensor>> {
        let is_backward = number % self.directions == 1;
        let in_order = |x: &Tensor| {
            if is_backward {
                x.flip(&[0])
            } else {
                Ok(x.clone())
            }
        };
        let weights = Vec::from_iter(self.cells[number].iter().map(Parameter::tensor));
        let mut outputs = blocks.to_vec();
        for turn in 0..blocks.len() {
            let place = if is_backward {
                blocks.len() - 1 - turn
            } else {
                turn
            };
            let (output, end) = cell(&in_order(&blocks[place])?, &weights, state.clone())?;
            (outputs[place], *state) = (in_order(&output)?, end);
        }
        Ok(outputs)
    }
}

macro_rules! recurrent {
    ($(#[$about:meta])* $layer:ident, $gates:literal, $cell:ident) => {
        $(#[$about])*
        #[derive(Debug)]
        pub struct $layer(Stack);

        #[locate_errors]
        impl $layer {
            /// So many `layers`, each with `hidden` features, with biases and no dropout.
            pub fn new(inputs: usize, hidden: usize, layers: usize, device: &Device) -> Result<Self> {
                Stack::new(stringify!($layer), $gates, [inputs, hidden, layers], 1, device).map(Self)
            }

            /// As [`new`](Self::new), where each layer also reads backward. The output has the features of both directions.
            pub fn bidirectional(inputs: usize, hidden: usize, layers: usize, device: &Device) -> Result<Self> {
                Stack::new(stringify!($layer), $gates, [inputs, hidden, layers], 2, device).map(Self)
            }

            /// Whether the input and the output are `[batch, length, features]`. By default, as in PyTorch, they are
            /// `[length, batch, features]`.
            #[must_use]
            pub fn batch_first(mut self, is_batch_first: bool) -> Self {
                self.0.is_batch_first = is_batch_first;
                self
            }

            /// The share of each layer's outputs that is dropped in training, but for the last layer's.
            #[must_use]
            pub fn dropout(mut self, share: f64) -> Self {
                self.0.dropout = share;
                self
            }

            /// Drops the biases unless `keep` is true.
            #[must_use]
            pub fn with_bias(mut self, keep: bool) -> Self {
                if !keep {
                    self.0.cells.iter_mut().for_each(|cell| cell.truncate(2));
                }
                self
            }
        }

        impl Module for $layer {
            fn visit(&self, walk: &mut Walk) {
                self.0.visit(walk);
            }
        }

        #[locate_errors]
        impl Layer for $layer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.0.label.run(stringify!($layer), || Ok(self.0.run($cell, input, None)?.0))
            }
        }
    };
}

recurrent! {
    /// Long short-term memory. As a [`Layer`] it starts from zeros, and gives the last layer's output at every step.
    Lstm, 4, lstm
}

recurrent! {
    /// Gated recurrent units, otherwise like [`Lstm`].
    Gru, 3, gru
}

#[locate_errors]
impl Lstm {
    /// The output at every step, and the hidden and the cell state after the last. Each state is
    /// `[layers × directions, batch, hidden]`, and `None` starts from zeros.
    pub fn run(
        &self,
        input: &Tensor,
        state: Option<&(Tensor, Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        let start = state.map(|(hidden, memory)| [hidden, memory]);
        let (output, end) = (self.0.label).run("Lstm", || self.0.run(lstm, input, start))?;
        Ok((output, end.into()))
    }
}

#[locate_errors]
impl Gru {
    /// The output at every step, and the state after the last. That is `[layers × directions, batch, hidden]`, and `None` starts from zeros.
    pub fn run(&self, input: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let start = state.map(|hidden| [hidden]);
        let (output, [end]) = (self.0.label).run("Gru", || self.0.run(gru, input, start))?;
        Ok((output, end))
    }
}
