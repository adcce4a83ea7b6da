//! Random steps under random limits give the unlimited update, whether they are split or kept whole.

use std::collections::BTreeSet;
use std::ops::Range;

use plimsoll::data::Random;
use plimsoll::{Device, Result, Step, Tensor, TrainerOptions, loss, manual_seed};

use crate::declarations::Misdeclared;
use crate::op_table::{Case, cases, numbers};
use crate::support::{peak_of, with_fixed_kernels};
use crate::updates::{Update, Weights, if_safe};

/// Between moves, the step's value is `[samples, WIDTH]`.
const WIDTH: usize = 6;
const PLENTY: usize = 1 << 28;

/// What a move or a term has to hand.
struct Scene<'a> {
    x: &'a Tensor,
    /// An earlier value.
    other: &'a Tensor,
    /// `[WIDTH, WIDTH]`.
    weight: &'a Tensor,
    n: usize,
    places: Range<usize>,
    device: &'a Device,
}

type Move = fn(&Scene<'_>) -> Result<Tensor>;

#[rustfmt::skip]
const MOVES: &[Move] = &[
    // Views that carry the samples along.
    |s| s.x.reshape(&[s.n * 3, 2])?.softmax(1)?.dropout(0.2)?.reshape(&[s.n, WIDTH]),
    |s| s.x.transpose(0, 1)?.dropout(0.2)?.flatten(0, 1)?.dropout(0.2)?.reshape(&[WIDTH, s.n])?.transpose(0, 1),
    |s| s.x.reshape(&[1, s.n, 2, 3])?.dropout(0.2)?.reshape(&[s.n, WIDTH]),
    |s| s.weight.matmul(&s.x.transpose(0, 1)?)?.transpose(0, 1),
    |s| {
        let halves = Tensor::concat(&[s.x.clone(), s.other.clone()], 0)?.dropout(0.2)?.matmul(s.weight)?.chunk(2, 0)?;
        &halves[0] * &halves[1]
    },
    |s| Tensor::stack(&[s.x.clone(), s.other.clone()], 0)?.flatten(0, 1)?.tanh()?.narrow(0, s.n, s.n),
    // Tensors made inside.
    |s| s.x + Tensor::normal(0.0, 1.0, &[s.n, WIDTH], s.device),
    |s| s.x * Tensor::uniform(0.0, 1.0, &[WIDTH, s.n], s.device)?.transpose(0, 1),
    |s| s.x + Tensor::normal(0.0, 1.0, &[WIDTH], s.device),
    |s| s.x + s.weight.index_select(0, &Tensor::randint(0..6, &[s.n], s.device)?),
    |s| { manual_seed(5); s.x.dropout(0.3) },
    |s| s.x * s.weight.select(0, 0)?.repeat(&[s.n, 1]),
    |s| s.x * Tensor::from_slice(&numbers(3, s.places.end)[s.places.clone()], &[s.n, 1], s.device),
    |s| s.x / s.n as f64 + Tensor::ones(&[s.n, 1], s.device)?,
    // Ops along the samples.
    |s| s.x - s.x.mean_over(&[0]),
    |s| s.x.softmax(0),
    |s| s.x.cumsum(0),
    |s| s.x.flip(&[0])? + s.other,
    |s| s.x.roll(1, 0)? * s.other,
    |s| s.x * s.x.select(0, 0),
    |s| s.x.matmul(&s.other.transpose(0, 1)?)?.softmax(1)?.matmul(s.x),
    |s| s.x.reshape(&[WIDTH, s.n])?.transpose(0, 1)? + s.other,
    |s| s.x.flatten(0, 1)?.reshape(&[2, s.n, 3])?.transpose(0, 1)?.reshape(&[s.n, WIDTH]),
    |s| s.x * Tensor::concat(&[s.x.clone(), s.other.clone()], 0)?.slice_step(0, 0.., 2),
    |s| s.x * Tensor::linspace(0.0, 1.0, s.n, s.device)?.unsqueeze(1),
    // Branches and numbers on the host.
    |s| s.x * s.n.min(4) as f64,
    |s| s.x * (s.n as f64).sqrt(),
    |s| if s.n == 1 { s.x.exp() } else { s.x.sin() },
    |s| if s.n < 3 { s.x.detach() + s.other } else { s.x + s.other },
    |s| if s.places.start == 0 { s.x + s.other } else { s.other + s.other },
    |s| s.x + s.places.start as f64,
    |s| s.x * Tensor::from_slice(&numbers(3, s.n), &[s.n, 1], s.device),
    |s| s.x / s.x.abs()?.max()?.item()?,
    |s| if s.x.sum()?.item()? > 0.0 { s.x.tanh() } else { s.x.cos() },
    |s| Ok(s.x.detach().with_gradient(s.x, |g| g - g.mean_over(&[0]))),
];

#[rustfmt::skip]
const TERMS: &[Move] = &[
    |s| s.x.square()?.mean(),
    |s| s.x.square()?.sum(),
    |s| s.x.square()?.sum()? / s.n as f64,
    |s| s.x.square()?.sum()? / s.n as i64,
    |s| (s.x.square()?.sum()? / 40.0)? + 2.0,
    |s| s.weight.square()?.mean(),
    |s| s.weight.mean()?.exp()? * s.x.square()?.sum(),
    |s| s.x.transpose(0, 1)?.matmul(s.other)?.matmul(s.weight)?.mean(),
    |s| Tensor::stack(&[s.x.mean()?, s.other.sum()?, s.weight.mean()?], 0)?.sum(),
    |s| s.x.gt(0)?.mean()? + s.x.gt(0)?.sum()?.to_dtype(plimsoll::DType::F32),
    |s| loss::cross_entropy(s.x, &s.other.argmax(1)?),
    |s| s.x.square()?.mean()?.sqrt(),
    |s| (s.x * s.other)?.sum()? / (s.x.square()?.sum()? + 1.0),
    |s| s.x.mean()? * s.other.mean(),
    |s| s.x.var(),
    |s| s.x.max(),
];

/// A case of the op table, with one axis of its inputs running over the samples.
#[derive(Clone)]
struct Applied {
    case: &'static Case,
    /// The axis of each input that has the samples. The others are weights.
    axes: Vec<Option<usize>>,
    /// The axis of the result that grows with them.
    result: Option<usize>,
}

impl Applied {
    /// On an axis at which the case takes any number of samples, if it has one.
    fn new(case: &'static Case, random: &mut Random, device: &Device) -> Self {
        let first = case.shapes[0];
        let start = random.below(2) * random.below(first.len());
        let on = |axis: usize| {
            let is_alike =
                |shape: &[usize]| shape.len() == first.len() && shape[axis] == first[axis];
            let axes = Vec::from_iter(
                case.shapes
                    .iter()
                    .map(|shape| is_alike(shape).then_some(axis)),
            );
            let mut applied = Self {
                case,
                axes,
                result: None,
            };
            let shape = |n| {
                Some(
                    applied
                        .apply(&Tensor::ones(&[n, WIDTH], device).ok()?)
                        .ok()?
                        .shape()
                        .to_vec(),
                )
            };
            let (small, large) = (shape(5)?, shape(7)?);
            let is_even = |axis: &usize| small[*axis] * 7 == large[*axis] * 5;
            applied.result = (0..small.len()).find(is_even);
            Some(applied)
        };
        let axes = vec![None; case.shapes.len()];
        (0..first.len())
            .find_map(|offset| on((start + offset) % first.len()))
            .unwrap_or(Self {
                case,
                axes,
                result: None,
            })
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let input = |(seed, (shape, axis)): (u32, (&&[usize], &Option<usize>))| {
            let (mut shape, mut upright) = (shape.to_vec(), vec![1; shape.len()]);
            let Some(axis) = *axis else {
                return Tensor::from_slice(
                    &numbers(seed, shape.iter().product()),
                    &shape,
                    x.device(),
                );
            };
            (shape[axis], upright[axis]) = (1, x.shape()[0]);
            let fixed =
                Tensor::from_slice(&numbers(seed, shape.iter().product()), &shape, x.device())?;
            // The factor is positive, so no input comes near a pole.
            fixed
                * x.select(1, seed as usize)?
                    .tanh()?
                    .affine(0.3, 0.9)?
                    .reshape(&upright)
        };
        let inputs = (1..)
            .zip(self.case.shapes.iter().zip(&self.axes))
            .map(input);
        (self.case.op)(&inputs.collect::<Result<Vec<_>>>()?)
    }

    fn then(&self, x: &Tensor) -> Result<Tensor> {
        let (y, n) = (self.apply(x)?.tanh()?, x.shape()[0]);
        match self.result {
            Some(axis) => {
                x + y
                    .transpose(0, axis)?
                    .reshape(&[n, y.numel() / n])?
                    .mean_over(&[1])
            }
            None => x + y.mean(),
        }
    }
}

enum Stage {
    Op(Applied),
    Move(Move),
}

struct Program {
    seed: u64,
    samples: usize,
    /// The elements of each sample's widest layers, which are what memory runs short for.
    ballast: usize,
    stages: Vec<Stage>,
    terms: Vec<Move>,
}

impl Program {
    /// Seeds take the table's cases in turn, so that none is left out.
    fn new(seed: u64, cases: &[&'static Case], ballast: usize, device: &Device) -> Self {
        let mut random = Random::new(seed);
        let mut stages = vec![Stage::Op(Applied::new(
            cases[seed as usize % cases.len()],
            &mut random,
            device,
        ))];
        for _ in 0..random.below(4) {
            // The first third are those that can be split.
            let among = if random.chance(0.6) { 14 } else { MOVES.len() };
            stages.insert(
                random.below(stages.len() + 1),
                Stage::Move(MOVES[random.below(among)]),
            );
        }
        let terms = Vec::from_iter((0..=random.below(2)).map(|_| TERMS[random.below(TERMS.len())]));
        Self {
            seed,
            samples: 5 + random.below(5),
            ballast,
            stages,
            terms,
        }
    }

    fn update(&self, options: TrainerOptions, device: &Device) -> Result<Update> {
        let weights = Weights::new(&[[WIDTH; 2]; 2], device)?;
        let rows = numbers(self.seed as u32, self.samples * WIDTH);
        let batch = Vec::from_iter(rows.chunks(WIDTH).map(<[f32]>::to_vec));
        weights.update(
            options,
            &batch,
            |step: &Step<'_, Tensor>, input: &Tensor| {
                let (weight, n, places) = (&weights.get(0)?, input.shape()[0], step.places());
                let first = input.matmul(&weights.get(1)?)?;
                let wide = first.narrow(1, 0, 1)?.broadcast_to(&[n, self.ballast])?;
                let wide = (0..10).try_fold(wide, |wide, _| wide.tanh())?;
                let mut values = vec![first.tanh()?, (first + wide.narrow(1, 0, 1))?.tanh()?];
                let scene = |work: Move, values: &[Tensor]| {
                    let (x, other) = (&values[values.len() - 1], &values[values.len() - 2]);
                    work(&Scene {
                        x,
                        other,
                        weight,
                        n,
                        places: places.clone(),
                        device,
                    })
                };
                for stage in &self.stages {
                    let next = match stage {
                        Stage::Op(op) => op.then(&values[values.len() - 1]),
                        Stage::Move(work) => scene(*work, &values),
                    };
                    values.push(next?.sin()?);
                }
                step.log([("logged", scene(self.terms[0], &values)?)])?;
                let start = values[values.len() - 1].square()?.mean()?;
                self.terms
                    .iter()
                    .try_fold(start, |sum, &term| sum + scene(term, &values))
            },
        )
    }

    /// The error under a random limit, and the micro-batch that it took.
    fn check(&self) -> Result<(f64, usize)> {
        let (roomy, mut random, mut whole) =
            (with_fixed_kernels(PLENTY), Random::new(!self.seed), None);
        let peak = peak_of(&roomy, || {
            whole = Some(self.update(TrainerOptions::default(), &roomy))
        });
        // Room for the largest op of the whole batch, and often for only a few samples' activations.
        let least = 4 * self.samples * self.ballast * size_of::<f32>()
            + roomy.allocator().stats().page_size.min(64 << 10);
        let limit = least.max(peak / 2) + random.below(peak / 3);
        let options = match random.chance(0.5) {
            true => if_safe(1 + random.below(3)),
            false => TrainerOptions::default(),
        };
        let limited = self.update(options, &with_fixed_kernels(limit))?;
        Ok((
            limited.error_against(&whole.expect("it has run")?),
            limited.report.micro_batch,
        ))
    }
}

/// The one that sets parameters cannot run in a step.
fn usable_cases() -> Vec<&'static Case> {
    cases()
        .filter(|case| !case.name.starts_with("seeded"))
        .collect()
}

#[test]
fn random_steps_give_the_unlimited_update_under_random_limits() {
    let (device, cases) = (with_fixed_kernels(PLENTY), usable_cases());
    // The stand-in GPU is far slower than the CPU.
    let (rounds, stride, ballast) = if device.to_string() == "cpu" {
        (4, 1, 4096)
    } else {
        (1, 6, 512)
    };
    let asked = std::env::var("PLIMSOLL_TEST_ROUNDS").map(|rounds| (rounds.parse().unwrap(), 1));
    let (rounds, stride) = asked.unwrap_or((rounds, stride));
    let seeds = (0..rounds * cases.len()).step_by(stride);
    let (steps, mut split, mut sizes) = (seeds.len(), 0, BTreeSet::new());
    for seed in seeds.map(|seed| seed as u64) {
        let program = Program::new(seed, &cases, ballast, &device);
        let (error, micro_batch) = program
            .check()
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(
            error < 1e-5,
            "seed {seed}, in micro-batches of {micro_batch}: {error}"
        );
        split += usize::from(micro_batch < program.samples);
        sizes.insert(micro_batch);
    }
    println!("{split} of {steps} steps were split, into {sizes:?}");
    assert!((steps / 8..steps * 4 / 5).contains(&split) && sizes.len() > 4);
}

#[test]
fn a_planted_wrong_declaration_fails_that() -> Result<()> {
    let planted: Move = |s| {
        let on_cpu = s.x.detach().to_device(&Device::cpu()?)?;
        s.x * Tensor::from_kernel(Misdeclared, &[&on_cpu])?.to_device(s.device)
    };
    let program = Program {
        seed: 0,
        samples: 8,
        ballast: 4096,
        stages: vec![Stage::Move(planted)],
        terms: vec![TERMS[0]],
    };
    let (error, micro_batch) = program.check()?;
    assert!(error > 1e-2 && micro_batch < 8, "{error}, {micro_batch}");
    Ok(())
}
