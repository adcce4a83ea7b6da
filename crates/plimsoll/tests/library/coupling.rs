//! Recovery in steps whose samples are coupled.

use std::cell::RefCell;

use plimsoll::nn::{BatchNorm1d, BatchNorm2d, Conv2d, Linear, MaxPool2d, Sequential, Upsample};
use plimsoll::{
    Adam, Device, Layer, OptimizerId, Result, Step, StepReport, Tensor, Trainer, TrainerOptions,
    WeightFile, couple_samples, loss, manual_seed,
};

use crate::support::{events, live, message, peak_of, tensor, with_fixed_kernels};

const ROOMY: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Coupling {
    BatchNorm,
    /// Nothing but its mark, after all that takes memory, couples it.
    Loss,
}

struct Run {
    device: Device,
    coupling: Coupling,
    model: Sequential,
    trainer: Trainer,
    optimizer: OptimizerId,
    /// The sizes of the micro-batches in the latest attempt.
    pieces: RefCell<Vec<usize>>,
}

impl Run {
    fn new(coupling: Coupling, limit: usize, options: TrainerOptions) -> Self {
        let device = with_fixed_kernels(limit);
        manual_seed(1);
        let mut model = Sequential::new();
        for inputs in [2, 8, 8, 8, 8, 8] {
            model = model.then(Conv2d::new(inputs, 8, 1, &device).unwrap());
            if coupling == Coupling::BatchNorm {
                model = model.then(BatchNorm2d::new(8, &device).unwrap().relu());
            }
        }
        let model = model.then(MaxPool2d::new(2)).then(Upsample::nearest(2));
        let mut trainer = Trainer::new(&device, options).unwrap();
        let optimizer = trainer.optimizer(Adam::new(0.01), &model).unwrap();
        Self {
            device,
            coupling,
            model,
            trainer,
            optimizer,
            pieces: RefCell::default(),
        }
    }

    fn batch(&self, samples: usize) -> Tensor {
        tensor(
            self.trainer.steps() as u32 + 1,
            &[samples, 2, 24, 24],
            &self.device,
        )
    }

    fn step(&mut self, samples: usize) -> Result<StepReport> {
        let batch = self.batch(samples);
        self.trainer.step(&batch, |step, x| {
            if step.places().start == 0 {
                self.pieces.take();
            }
            self.pieces.borrow_mut().push(step.places().len());
            minimize(step, x, &self.model, self.coupling, &self.optimizer)
        })
    }

    /// Weights, running statistics, their counts and the optimizer's moments.
    fn state(&self) -> Vec<(String, Vec<f32>)> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        self.trainer.save(&path, &self.model, &()).unwrap();
        let file = WeightFile::open(&path).unwrap();
        file.names()
            .map(|name| (name.into(), file.read(name).unwrap()))
            .collect()
    }

    fn dry_run(&self, samples: usize) -> plimsoll::DryRun {
        let body = |step: &Step<'_, Tensor>, x: &Tensor| {
            minimize(step, x, &self.model, self.coupling, &self.optimizer)
        };
        self.trainer.dry_run(&self.batch(samples), body).unwrap()
    }
}

fn minimize(
    step: &Step<'_, Tensor>,
    x: &Tensor,
    model: &Sequential,
    coupling: Coupling,
    optimizer: &OptimizerId,
) -> Result<()> {
    let y = model.forward(x)?;
    step.minimize(optimizer, [("loss", loss::mse_to(&y, 1.0)?)])?;
    if coupling == Coupling::Loss {
        couple_samples("a contrastive loss");
    }
    Ok(())
}

fn plain() -> TrainerOptions {
    TrainerOptions::default()
}

fn inexact() -> TrainerOptions {
    plain().exact(false)
}

/// The peak of a step on a batch of 16, so many at a time.
fn peak(coupling: Coupling, micro_batch: usize) -> usize {
    let mut run = Run::new(coupling, ROOMY, plain().micro_batch(micro_batch));
    peak_of(&run.device.clone(), || drop(run.step(16).unwrap()))
}

fn warnings(lines: &[String]) -> Vec<&String> {
    lines
        .iter()
        .filter(|line| line.contains("the results differ"))
        .collect()
}

#[test]
fn a_coupled_step_has_every_bit_of_the_whole_batch_buffers_included() {
    let causes = [
        (Coupling::BatchNorm, "batch norm in layer 1"),
        (Coupling::Loss, "a contrastive loss"),
    ];
    for (coupling, cause) in causes {
        for options in [plain(), plain().exact(true).micro_batch(8)] {
            let mut free = Run::new(coupling, ROOMY, plain());
            let mut tight = Run::new(coupling, peak(coupling, 16) * 2 / 3, options);
            let lines = events(|| {
                for number in 0..6 {
                    let (expected, report) = (free.step(16).unwrap(), tight.step(16).unwrap());
                    assert_eq!((report.micro_batch, &report.losses), (16, &expected.losses));
                    assert!(report.evictions.recomputed_bytes > 0);
                    assert!(number == 0 || report.retries == 0);
                }
            });
            assert_eq!(tight.state(), free.state());
            let [_eviction, line] = &lines[..] else {
                panic!("{lines:?}")
            };
            assert!(
                line.starts_with(&format!(
                    "step 1: {cause} couples the samples, so all 16 stay together"
                )),
                "{line}"
            );
        }
    }
}

#[test]
fn an_explicit_micro_batch_splits_it_at_that_size_whatever_the_limit() {
    let (coupling, options) = (Coupling::BatchNorm, plain().micro_batch(8));
    let mut free = Run::new(coupling, ROOMY, options.clone());
    let mut tight = Run::new(coupling, peak(coupling, 4), options);
    for run in [&mut free, &mut tight] {
        let lines =
            events(|| (0..2).for_each(|_| assert_eq!(run.step(16).unwrap().micro_batch, 8)));
        assert_eq!(warnings(&lines).len(), 1, "{lines:?}");
    }
    assert!(tight.device.evictions().recomputed_bytes > 0);
    assert_eq!(tight.state(), free.state());
}

#[test]
fn batch_norm_on_one_value_is_an_error_in_a_micro_batch_too() -> Result<()> {
    let device = with_fixed_kernels(ROOMY);
    let model = Sequential::new()
        .then(Linear::new(3, 2, &device)?)
        .then(BatchNorm1d::new(2, &device)?);
    let mut trainer = Trainer::new(&device, plain().micro_batch(1))?;
    let optimizer = trainer.optimizer(Adam::new(0.01), &model)?;
    let refusal = message(trainer.step(&tensor(1, &[4, 3], &device), |step, x| {
        step.minimize(
            &optimizer,
            [("loss", loss::mse_to(&model.forward(x)?, 1.0)?)],
        )
    }));
    assert!(
        refusal.contains("more than one value in each channel"),
        "{refusal}"
    );
    Ok(())
}

#[test]
fn inexact_halving_stops_at_four_coupled_samples_and_warns_once() {
    for (coupling, cause) in [
        (Coupling::BatchNorm, "batch norm"),
        (Coupling::Loss, "a contrastive loss"),
    ] {
        let mut run = Run::new(
            coupling,
            peak(coupling, 2).midpoint(peak(coupling, 4)),
            inexact(),
        );
        let lines = events(|| {
            for _ in 0..6 {
                assert_eq!(run.step(16).unwrap().micro_batch, 4);
            }
        });
        let [warning] = warnings(&lines)[..] else {
            panic!("{lines:?}")
        };
        let facts = [cause, "4 at a time of the batch's 16", "exact"];
        assert!(facts.iter().all(|fact| warning.contains(fact)), "{warning}");

        let mut asked_for_four = Run::new(coupling, ROOMY, plain().micro_batch(4));
        let lines = events(|| (0..6).for_each(|_| drop(asked_for_four.step(16).unwrap())));
        assert_eq!(warnings(&lines).len(), 1);
        assert_eq!(
            Run::new(coupling, ROOMY, plain().micro_batch(5))
                .dry_run(16)
                .micro_batch,
            4
        );
        assert_eq!(run.state(), asked_for_four.state());
    }
}

#[test]
fn an_uneven_batch_leaves_no_piece_of_under_four() {
    let coupling = Coupling::BatchNorm;
    let mut run = Run::new(coupling, peak(coupling, 4), inexact());
    for (samples, pieces) in [(13, &[5, 4, 4][..]), (9, &[5, 4]), (7, &[7]), (3, &[3])] {
        assert_eq!(run.step(samples).unwrap().micro_batch, pieces[0]);
        assert_eq!(*run.pieces.borrow(), pieces);
    }
}

#[test]
fn inexact_halving_goes_on_where_eviction_cannot_fit_four_but_the_default_names_the_choices() {
    let coupling = Coupling::BatchNorm;
    let smallest = |options, samples| {
        Run::new(coupling, ROOMY, options)
            .dry_run(samples)
            .smallest_limit_bytes
    };
    let limit = smallest(plain().exact(true), 4) * 3 / 4;
    let mut run = Run::new(coupling, limit, inexact());
    assert_eq!(run.step(4).unwrap().micro_batch, 2);

    let mut exact = Run::new(coupling, limit, plain());
    let (before, refusal) = (exact.state(), message(exact.step(4)));
    let limit = smallest(plain().exact(true), 4);
    assert!(
        ["batch norm in layer 1", "4 stay together", "exact", "micro"]
            .iter()
            .all(|fact| refusal.contains(fact)),
        "{refusal}"
    );
    assert!(
        refusal.contains(&format!("limit {}KiB would do", limit.div_ceil(1024))),
        "{refusal}"
    );
    assert_eq!(exact.state(), before);
    let report = Run::new(coupling, limit, plain().exact(true))
        .step(4)
        .unwrap();
    assert_eq!(report.micro_batch, 4);
}

#[test]
fn the_dry_run_says_how_many_stay_together() {
    let coupling = Coupling::BatchNorm;
    for (options, together) in [(inexact(), 4), (plain().micro_batch(8), 8), (plain(), 16)] {
        let limit = peak(coupling, together) * 3 / 4;
        let needs = Run::new(coupling, limit, options).dry_run(16);
        assert_eq!(needs.evicting_micro_batch, together);
        assert!(
            needs
                .to_string()
                .contains(&format!("to keep {together} together")),
            "{needs}"
        );
    }
}

#[test]
fn a_refusal_at_any_allocation_moves_the_running_statistics_once() {
    let mut clean = Run::new(Coupling::BatchNorm, ROOMY, plain().micro_batch(4));
    clean.step(8).unwrap();
    let (expected, mut refused) = (clean.state(), 0);
    for allocation in (1..).step_by(7) {
        let mut run = Run::new(Coupling::BatchNorm, ROOMY, inexact());
        run.device.allocator().refuse_from(Some(allocation));
        if run.step(8).unwrap().retries == 0 {
            break;
        }
        assert_eq!(
            (run.state(), live(&run.device)),
            (expected.clone(), live(&clean.device))
        );
        refused += 1;
    }
    assert!(refused > 10);
}

#[test]
fn a_resumed_coupled_run_has_the_bits_of_an_unbroken_one() {
    let (coupling, folder) = (Coupling::BatchNorm, tempfile::tempdir().unwrap());
    let (limit, path) = (peak(coupling, 4), folder.path().join("checkpoint"));
    let [mut unbroken, mut resumed] = [(); 2].map(|()| Run::new(coupling, limit, inexact()));
    unbroken.step(16).unwrap();
    unbroken.trainer.save(&path, &unbroken.model, &()).unwrap();
    resumed.trainer.resume::<()>(&path, &resumed.model).unwrap();
    assert_eq!(
        resumed.step(16).unwrap().losses,
        unbroken.step(16).unwrap().losses
    );
    assert_eq!(resumed.state(), unbroken.state());
}
