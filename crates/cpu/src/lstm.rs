//! Many steps of an LSTM in one launch. Each task takes a few samples through all of them, so no thread waits for another.

use std::ops::Range;

use crate::{
    Cpu, check,
    exponential::Exponentials,
    pool::{Shared, Work, block, part},
    product::{Ahead, Base, Matrix, Product, Rows, Steps},
    simd::{Vector, dispatch, vectorised},
};

const MOST_SAMPLES_IN_A_TASK: usize = 96;

/// The sizes of a run of steps. None is zero.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Lstm {
    pub steps: usize,
    pub batch: usize,
    pub hidden: usize,
}

impl Lstm {
    /// The shape of the hidden state before the first step and after each, followed by the last cell state.
    pub fn states(&self) -> [usize; 3] {
        [self.steps + 2, self.batch, self.hidden]
    }

    /// That of the cell state before the first step and after each.
    pub fn cells(&self) -> [usize; 3] {
        [self.steps + 1, self.batch, self.hidden]
    }

    /// That of the gates, in PyTorch's order: input, forget, cell and output.
    pub fn gates(&self) -> [usize; 3] {
        [self.steps, self.batch, 4 * self.hidden]
    }

    /// That of their gradients, followed by each sample's sum of those.
    pub fn gate_gradients(&self) -> [usize; 3] {
        [self.steps + 1, self.batch, 4 * self.hidden]
    }

    /// Where some samples' rows of `width` lie at one step.
    fn rows(&self, step: usize, samples: &Range<usize>, width: usize) -> Range<usize> {
        (step * self.batch + samples.start) * width..(step * self.batch + samples.end) * width
    }
}

/// The recurrent weight or its transpose, in panels.
struct Packed<'a> {
    cpu: &'a Cpu,
    panels: &'a [f32],
    shape: [usize; 2],
}

impl<'a> Packed<'a> {
    fn new(cpu: &'a Cpu, matrix: Matrix, scratch: &'a mut [f32]) -> Self {
        let ([depth, columns], width) = (matrix.shape, cpu.panel());
        let (tasks, panels) = (columns.div_ceil(width), Shared::new(scratch));
        cpu.pool.run(
            Work {
                tasks,
                cost: depth * columns,
            },
            &|panel| {
                let own = block(panel, width, columns);
                let (data, shape) = (
                    &matrix.data[own.start * matrix.strides[1]..],
                    [depth, own.len()],
                );
                // SAFETY: each task has its own panel.
                let out = unsafe { panels.slice(block(panel, depth * width, usize::MAX)) };
                cpu.pack(
                    Matrix {
                        data,
                        shape,
                        ..matrix
                    },
                    out,
                    width,
                );
            },
        );
        Self {
            cpu,
            panels: scratch,
            shape: matrix.shape,
        }
    }

    /// `c = base + a × self`, on this thread. Odd steps take the panels backward, while the last are still in the cache.
    /// Meanwhile it fetches what is needed `soon`, or else each next panel.
    fn multiply(&self, [a, base]: [&[f32]; 2], c: &mut [f32], step: usize, soon: Option<Ahead>) {
        let ([depth, columns], width) = (self.shape, self.cpu.panel());
        let (height, panels) = (a.len() / depth, columns.div_ceil(width));
        assert!(c.len() == height * columns && base.len() == c.len());
        let rows = Rows::new(height, |row| [row * depth, row * columns]);
        let in_turn = |turn: usize| {
            if step.is_multiple_of(2) {
                turn
            } else {
                panels.wrapping_sub(turn + 1)
            }
        };
        for turn in 0..panels {
            let own = block(in_turn(turn), width, columns);
            let next = self
                .panels
                .as_ptr()
                .wrapping_add(in_turn(turn + 1).wrapping_mul(depth * width));
            let next = Ahead::new(next, if turn + 1 < panels { depth * width } else { 0 });
            let product = Product {
                a: a.as_ptr(),
                b: self.panels[own.start * depth..][..depth * width].as_ptr(),
                c: c[own.start..].as_mut_ptr(),
                columns: own.len(),
                outer: Steps::ONCE,
                inner: Steps {
                    count: depth,
                    a: 1,
                    b: width,
                },
                base: Base::matrix(base[own.start..].as_ptr()),
                ahead: soon.map_or(next, |soon| soon.part(turn, panels)),
            };
            // SAFETY: all four were checked above, and C is borrowed.
            dispatch!(self.cpu, V => unsafe { product.run::<V>(&rows) });
        }
    }
}

impl Cpu {
    /// The scratch that [`Cpu::lstm`] and its gradient need.
    pub fn lstm_scratch(&self, lstm: &Lstm) -> usize {
        4 * lstm.hidden * lstm.hidden.next_multiple_of(self.panel())
    }

    /// From the inputs' part of the gates, the recurrent weight `[4 × hidden, hidden]` and the first two states,
    /// writes the [states](Lstm::states), the gates after their activations, and the [cells](Lstm::cells).
    pub fn lstm(
        &self,
        lstm: &Lstm,
        [inputs, weight, hidden, cell]: [&[f32]; 4],
        [states, gates, cells]: [&mut [f32]; 3],
        scratch: &mut [f32],
    ) {
        let Lstm {
            steps,
            hidden: width,
            ..
        } = *lstm;
        check::dense("the inputs", inputs, &lstm.gates());
        check::dense("the states", states, &lstm.states());
        check::dense("the gates", gates, &lstm.gates());
        check::dense("the cells", cells, &lstm.cells());
        let weight = Packed::new(self, recurrent(weight, width).transposed(), scratch);
        states[..lstm.batch * width].copy_from_slice(hidden);
        cells[..lstm.batch * width].copy_from_slice(cell);
        let (states, gates, cells) = (Shared::new(states), Shared::new(gates), Shared::new(cells));
        self.for_samples(lstm, &|samples| {
            // SAFETY: only this task has these samples, and it holds no step's rows twice.
            let own = |of, step, width| unsafe { Shared::slice(of, lstm.rows(step, &samples, width)) };
            for step in 0..steps {
                let gates = own(gates, step, 4 * width);
                weight.multiply([own(states, step, width), &inputs[lstm.rows(step, &samples, 4 * width)]], gates, step, None);
                let (before, after, outputs) = (own(cells, step, width), own(cells, step + 1, width), own(states, step + 1, width));
                vectorised!(self, E => for (row, gates) in gates.chunks_exact_mut(4 * width).enumerate() {
                    advance::<E>(gates, &before[row * width..], &mut after[row * width..], &mut outputs[row * width..]);
                });
            }
            own(states, steps + 1, width).copy_from_slice(own(cells, steps, width));
        });
    }

    /// From the gradient of the states, the weight, and the gates and the cells that [`Cpu::lstm`] wrote,
    /// writes the [gradients of its inputs](Lstm::gate_gradients) and those of its first two states.
    pub fn lstm_gradients(
        &self,
        lstm: &Lstm,
        [of_states, weight, gates, cells]: [&[f32]; 4],
        [of_inputs, of_hidden, of_cell]: [&mut [f32]; 3],
        scratch: &mut [f32],
    ) {
        let Lstm {
            steps,
            batch,
            hidden: width,
        } = *lstm;
        check::dense("the states' gradient", of_states, &lstm.states());
        check::dense("the gates", gates, &lstm.gates());
        check::dense("the cells", cells, &lstm.cells());
        check::dense("the inputs' gradient", of_inputs, &lstm.gate_gradients());
        let weight = Packed::new(self, recurrent(weight, width), scratch);
        of_hidden.copy_from_slice(&of_states[lstm.rows(steps, &(0..batch), width)]);
        of_cell.copy_from_slice(&of_states[lstm.rows(steps + 1, &(0..batch), width)]);
        let (of_inputs, carried) = (
            Shared::new(of_inputs),
            [Shared::new(of_hidden), Shared::new(of_cell)],
        );
        self.for_samples(lstm, &|samples| {
            let rows = |step, width| lstm.rows(step, &samples, width);
            // SAFETY: only this task has these samples.
            let [of_hidden, of_cell] = carried.map(|of| unsafe { of.slice(rows(0, width)) });
            // SAFETY: as above.
            let sums = unsafe { of_inputs.slice(rows(steps, 4 * width)) };
            sums.fill(0.0);
            for step in (0..steps).rev() {
                let soon = rows(step.saturating_sub(1), 4 * width);
                let soon = Ahead::new(gates[soon.start..].as_ptr(), soon.len());
                // SAFETY: as above.
                let of_gates = unsafe { of_inputs.slice(rows(step, 4 * width)) };
                let (gates, before, after) = (&gates[rows(step, 4 * width)], &cells[rows(step, width)], &cells[rows(step + 1, width)]);
                vectorised!(self, E => for (row, of_gates) in of_gates.chunks_exact_mut(4 * width).enumerate() {
                    let at = row * width;
                    retreat::<E>(&gates[4 * at..], [&before[at..], &after[at..]], &of_hidden[at..], &mut of_cell[at..], of_gates);
                });
                vectorised!(self, sums.iter_mut().zip(&*of_gates).for_each(|(sum, term)| *sum += term));
                weight.multiply([of_gates, &of_states[rows(step, width)]], of_hidden, step, Some(soon));
            }
        });
    }

    fn for_samples(&self, lstm: &Lstm, job: &(dyn Fn(Range<usize>) + Sync)) {
        let tasks = lstm
            .batch
            .div_ceil(MOST_SAMPLES_IN_A_TASK)
            .next_multiple_of(self.threads())
            .min(lstm.batch);
        let work = Work::multiplying(
            tasks,
            &[lstm.steps, lstm.batch, 4 * lstm.hidden, lstm.hidden],
        );
        self.pool
            .run(work, &|task| job(part(task, tasks, lstm.batch)));
    }

    fn panel(&self) -> usize {
        dispatch!(self, V => V::PANEL)
    }
}

fn recurrent(data: &[f32], hidden: usize) -> Matrix<'_> {
    let shape = [4 * hidden, hidden];
    check::dense("the weight", data, &shape);
    Matrix {
        data,
        shape,
        strides: [hidden, 1],
    }
}

#[inline(always)]
fn quarters(gates: &mut [f32]) -> [&mut [f32]; 4] {
    let width = gates.len() / 4;
    let (first, rest) = gates.split_at_mut(width);
    let (second, rest) = rest.split_at_mut(width);
    let (third, rest) = rest.split_at_mut(width);
    [first, second, third, &mut rest[..width]]
}

/// One sample's step. Each slice starts at its row.
#[inline(always)]
fn advance<E: Exponentials>(
    gates: &mut [f32],
    before: &[f32],
    after: &mut [f32],
    output: &mut [f32],
) {
    let [taken, kept, news, shown] = quarters(gates);
    for gate in [&mut *taken, &mut *kept, &mut *shown] {
        for value in gate {
            *value = 1.0 / (1.0 + E::exp_or_zero(-*value));
        }
    }
    let width = news.len();
    let (before, after, output) = (&before[..width], &mut after[..width], &mut output[..width]);
    for at in 0..width {
        news[at] = E::tanh(news[at]);
        after[at] = kept[at] * before[at] + taken[at] * news[at];
    }
    for at in 0..width {
        output[at] = shown[at] * E::tanh(after[at]);
    }
}

/// The same step backward, which moves the cell's gradient to the step before.
#[inline(always)]
fn retreat<E: Exponentials>(
    gates: &[f32],
    [before, after]: [&[f32]; 2],
    of_hidden: &[f32],
    of_cell: &mut [f32],
    of_gates: &mut [f32],
) {
    let [of_taken, of_kept, of_news, of_shown] = quarters(of_gates);
    let width = of_news.len();
    let (taken, kept, news, shown) = (
        &gates[..width],
        &gates[width..][..width],
        &gates[2 * width..][..width],
        &gates[3 * width..][..width],
    );
    let (before, after, of_hidden, of_cell) = (
        &before[..width],
        &after[..width],
        &of_hidden[..width],
        &mut of_cell[..width],
    );
    for at in 0..width {
        let squashed = E::tanh(after[at]);
        of_shown[at] = of_hidden[at] * squashed * shown[at] * (1.0 - shown[at]);
        of_cell[at] += of_hidden[at] * shown[at] * (1.0 - squashed * squashed);
    }
    for at in 0..width {
        let slope = of_cell[at];
        of_taken[at] = slope * news[at] * taken[at] * (1.0 - taken[at]);
        of_kept[at] = slope * before[at] * kept[at] * (1.0 - kept[at]);
        of_news[at] = slope * taken[at] * (1.0 - news[at] * news[at]);
        // A gradient that fades over many steps would pass through subnormal numbers, which are slow.
        let carried = slope * kept[at];
        of_cell[at] = if carried.abs() < 1e-30 { 0.0 } else { carried };
    }
}
