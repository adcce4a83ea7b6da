//! Recovery in steps whose samples are coupled.

use std::cell::RefCell;

use plimsoll::nn::{BatchNorm2d, Conv2d, MaxPool2d, Sequential, Upsample};
use plimsoll::{
    Adam, Device, Layer, OptimizerId, Result, Step, StepReport, Tensor, Trainer, TrainerOptions,
    WeightFile, couple_samples, loss, manual_seed,
};

use crate::support::{events, live, message, peak_of, tensor, with_fixed_kernels};

const ROOMY: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Coupling {
    BatchNorm,
    /// Marked only after all that takes memory.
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
    let mut y = model.forward(x)?;
    if coupling == Coupling::Loss {
        y = (&y - y.mean_over(&[0]))?;
    }
    step.minimize(optimizer, [("loss", loss::mse_to(&y, 1.0)?)])?;
    if coupling == Coupling::Loss {
        couple_samples("a contrastive loss");
    }
    Ok(())
}

fn plain() -> TrainerOptions {
    TrainerOptions::default()
}

/// The peak of a step on a batch of 16, so many at a time.
fn peak(coupling: Coupling, micro_batch: usize) -> usize {
    let mut run = Run::new(coupling, ROOMY, plain().micro_batch(micro_batch));
    peak_of(&run.device.clone(), || drop(run.step(16).unwrap()))
}

fn warnings(lines: &[String]) -> Vec<&String> {
    lines
        .iter()
        .filter(|line| line.contains("couples the samples"))
        .collect()
}

#[test]
fn exact_mode_has_every_bit_of_the_whole_batch_buffers_included() {
    for coupling in [Coupling::BatchNorm, Coupling::Loss] {
        let mut free = Run::new(coupling, ROOMY, plain());
        let limit = peak(coupling, 16) * 2 / 3;
        let mut tight = Run::new(coupling, limit, plain().exact(true).micro_batch(8));
        let lines = events(|| {
            for _ in 0..2 {
                let (expected, report) = (free.step(16).unwrap(), tight.step(16).unwrap());
                assert_eq!((report.micro_batch, &report.losses), (16, &expected.losses));
                assert!(report.evictions.recomputed_bytes > 0);
            }
        });
        assert_eq!(tight.state(), free.state());
        assert!(warnings(&lines).is_empty(), "{lines:?}");
    }
}

#[test]
fn halving_stops_at_four_coupled_samples_and_warns_once() {
    for (coupling, cause) in [
        (Coupling::BatchNorm, "batch norm"),
        (Coupling::Loss, "a contrastive loss"),
    ] {
        let mut run = Run::new(
            coupling,
            peak(coupling, 2).midpoint(peak(coupling, 4)),
            plain(),
        );
        let lines = events(|| {
            for _ in 0..6 {
                assert_eq!(run.step(16).unwrap().micro_batch, 4);
            }
        });
        let [warning] = warnings(&lines)[..] else {
            panic!("{lines:?}")
        };
        let was_undone = lines.iter().any(|line| line.contains("goes back up to 4"));
        assert_eq!(was_undone, coupling == Coupling::Loss, "{lines:?}");
        let facts = [cause, "4 at a time of the batch's 16", "--exact"];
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
    let mut run = Run::new(coupling, peak(coupling, 4), plain());
    for (samples, pieces) in [(13, &[5, 4, 4][..]), (9, &[5, 4]), (7, &[7]), (3, &[3])] {
        assert_eq!(run.step(samples).unwrap().micro_batch, pieces[0]);
        assert_eq!(*run.pieces.borrow(), pieces);
    }
}

#[test]
fn halving_goes_on_where_eviction_cannot_fit_four_but_exact_mode_names_a_limit() {
    let coupling = Coupling::BatchNorm;
    let smallest = |options, samples| {
        Run::new(coupling, ROOMY, options)
            .dry_run(samples)
            .smallest_limit_bytes
    };
    let limit = smallest(plain().exact(true), 4) * 3 / 4;
    let mut run = Run::new(coupling, limit, plain());
    assert_eq!(run.step(4).unwrap().micro_batch, 2);

    let mut exact = Run::new(coupling, limit, plain().exact(true));
    let (before, refusal) = (exact.state(), message(exact.step(4)));
    let limit = smallest(plain().exact(true), 4);
    assert!(
        refusal.contains("exact mode keeps its 4 samples together"),
        "{refusal}"
    );
    assert!(
        refusal.contains(&format!(
            "--memory-limit {}KiB would do",
            limit.div_ceil(1024)
        )),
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
    for (options, together) in [(plain(), 4), (plain().exact(true), 16)] {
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
        let mut run = Run::new(Coupling::BatchNorm, ROOMY, plain());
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
    let [mut unbroken, mut resumed] = [(); 2].map(|()| Run::new(coupling, limit, plain()));
    unbroken.step(16).unwrap();
    unbroken.trainer.save(&path, &unbroken.model, &()).unwrap();
    resumed.trainer.resume::<()>(&path, &resumed.model).unwrap();
    assert_eq!(
        resumed.step(16).unwrap().losses,
        unbroken.step(16).unwrap().losses
    );
    assert_eq!(resumed.state(), unbroken.state());
}
