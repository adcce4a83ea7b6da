//! Random graphs under random limits give the unlimited gradients, or a typed error below the floor.

use std::sync::Mutex;

use plimsoll::data::Random;
use plimsoll::memory::Usage;
use plimsoll::{
    Adam, ConvOptions, Device, Module, Parameter, Result, Tensor, Trainer, TrainerOptions,
};
use plimsoll_tensor::Memory;

use crate::op_table::relative_error;
use crate::support::{State, is_cpu, live, tensor, with_fixed_kernels};

const CHANNELS: usize = 4;
const PLENTY: usize = 1 << 30;

#[derive(Module)]
struct Weights {
    start: Parameter,
    kernel: Parameter,
    gain: Parameter,
}

#[derive(Clone, Copy, Debug)]
struct Graph {
    seed: u64,
    ops: usize,
    side: usize,
    /// How far back an op may reach for its inputs. At 1 the graph is a chain.
    reach: usize,
}

impl Graph {
    /// Every node has the same shape, so that any two can meet.
    fn loss(&self, weights: &Weights, input: &Tensor) -> Result<Tensor> {
        let (mut random, half) = (Random::new(self.seed), self.side / 2);
        let mut padded = ConvOptions::default();
        padded.padding = [1, 1];
        let mut nodes = vec![(input + weights.start.tensor())?];
        let mut loss = Tensor::zeros(&[], input.device())?;
        for op in 0..self.ops {
            let (x, other) = (&nodes[nodes.len() - 1], &nodes[random.below(nodes.len())]);
            let next = match random.below(if self.reach == 1 { 5 } else { 11 }) {
                0 => x.tanh(),
                1 => x.permute(&[0, 1, 3, 2]),
                2 => x.affine(1.3, 0.01),
                3 => x.leaky_relu(0.9),
                4 => x.tanh()? + weights.start.tensor(),
                5 => x.dropout(0.2),
                6 => x.instance_norm(1e-2),
                7 => x.tanh()? * other,
                8 => x
                    .conv2d(&weights.kernel.tensor(), None, &padded)?
                    .instance_norm(1e-2),
                9 => Tensor::concat(
                    &[
                        x.narrow(2, half, half)?,
                        other.narrow(2, 0, self.side - half)?,
                    ],
                    2,
                ),
                _ => x.mean_over(&[2])? * weights.gain.tensor() + other,
            };
            let next = next?;
            // A chain forgets its past, so without these terms a wrong early value would not show.
            if op % 20 == 0 {
                loss = (loss + next.square()?.mean())?;
            }
            nodes.push(next);
            // Some values outlive their uses, and some inputs die before their results.
            if nodes.len() > self.reach {
                nodes.remove(random.below(nodes.len() - 1));
            }
        }
        nodes
            .iter()
            .try_fold(loss, |sum, node| sum + node.tanh()?.mean())
    }

    /// The smallest limit and the peak by a dry run, or else the state after one real step.
    fn run(&self, device: &Device, dry_run: Option<&Mutex<(usize, usize)>>) -> Result<State> {
        let shape = [1, 1, self.side, self.side];
        let parameter = |seed, shape: &[usize]| {
            let numbers = crate::op_table::numbers(seed, shape.iter().product());
            Parameter::new(&Tensor::from_slice(&numbers, shape, device)?)
        };
        let weights = Weights {
            start: parameter(1, &shape)?,
            kernel: parameter(2, &[CHANNELS, CHANNELS, 3, 3])?,
            gain: parameter(3, &[CHANNELS, 1, 1])?,
        };
        let mut trainer = Trainer::new(device, TrainerOptions::default())?;
        let optimizer = trainer.optimizer(Adam::default(), &weights)?;
        let batch = tensor(4, &[1, CHANNELS, 1, 1], device);
        let body = |step: &plimsoll::Step<'_, Tensor>, x: &Tensor| {
            step.minimize(&optimizer, [("loss", self.loss(&weights, x)?)])
        };
        if let Some(limits) = dry_run {
            let needs = trainer.dry_run(&batch, body)?;
            *limits.lock().unwrap() = (needs.smallest_limit_bytes, needs.peak_bytes);
        }
        trainer.step(&batch, body)?;
        Ok(State::of(&trainer, &weights))
    }

    /// Returns how many of the limits took recomputing, took offloading, failed, and held no whole tensor.
    fn check(&self, random_limits: usize) -> [usize; 4] {
        let limits = Mutex::default();
        let expected = self
            .run(&with_fixed_kernels(PLENTY), Some(&limits))
            .unwrap();
        let (smallest, peak) = limits.into_inner().unwrap();
        let mut random = Random::new(!self.seed);
        let others = (0..random_limits).map(|place| match place % 3 {
            0 => smallest + random.below(peak.saturating_sub(smallest) + 1),
            1 => smallest / 4 + random.below(smallest - smallest / 4),
            _ => smallest + random.below(2 * smallest),
        });
        let mut counts = [0; 4];
        for limit in others.chain([smallest]) {
            let device = with_fixed_kernels(limit);
            let outcome = self.run(&device, None);
            let evictions = device.evictions();
            match &outcome {
                // A GPU's kernels sum in an order that follows their tile's size.
                Ok(state) if !is_cpu() && evictions.tiles > 0 => {
                    let error = relative_error(&state.first_moments(), &expected.first_moments());
                    assert!(error < 1e-4, "{self:?} is {error} off under {limit}");
                }
                Ok(state) => assert!(*state == expected, "{self:?} differs under {limit}"),
                Err(error) => assert!(
                    limit < smallest && error.out_of_memory().is_some(),
                    "{self:?} under {limit}: {error}"
                ),
            }
            assert!(device.allocator().stats().peak_reserved <= limit);
            assert_eq!(
                (
                    live(&device),
                    Usage::ALL
                        .iter()
                        .map(|&usage| Memory(&device).bytes_of(usage))
                        .sum::<usize>()
                ),
                (0, 0),
                "{self:?} leaks"
            );
            let events = [
                evictions.recomputed_bytes > 0,
                evictions.offloaded_bytes > 0,
                outcome.is_err(),
                outcome.is_ok() && limit < size_of::<f32>() * CHANNELS * self.side.pow(2),
            ];
            counts
                .iter_mut()
                .zip(events)
                .for_each(|(count, happened)| *count += usize::from(happened));
        }
        counts
    }
}

#[test]
fn random_graphs_give_equal_gradients_under_any_limit_from_the_smallest_up() {
    let mut counts = [0; 4];
    // The stand-in GPU is far slower than the CPU.
    let (seeds, sides) = if is_cpu() {
        (15, [47, 96, 401])
    } else {
        (6, [24, 31, 151])
    };
    for seed in 0..seeds {
        let graph = Graph {
            seed,
            ops: 10 + 3 * seed as usize,
            side: sides[seed as usize % 3],
            reach: 2 + seed as usize % 7,
        };
        counts
            .iter_mut()
            .zip(graph.check(3))
            .for_each(|(total, count)| *total += count);
    }
    assert!(
        counts.iter().all(|&count| count >= seeds as usize / 4),
        "some paths were hardly taken: {counts:?}"
    );
}

#[test]
fn a_chain_of_10_000_ops_does_too() {
    let [_, offloaded, ..] = Graph {
        seed: 1,
        ops: 10_000,
        side: 8,
        reach: 1,
    }
    .check(1);
    assert!(offloaded > 0);
}
