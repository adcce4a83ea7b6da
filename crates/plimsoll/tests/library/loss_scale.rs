use plimsoll::nn::Linear;
use plimsoll::{
    Adam, Device, Layer, OptimizerId, Precision, Result, StepReport, Tensor, Trainer,
    TrainerOptions, WeightFile, manual_seed,
};

use crate::op_table::relative_error;
use crate::support::{message, options, tensor, values};

struct Run {
    device: Device,
    model: Linear,
    trainer: Trainer,
    optimizer: OptimizerId,
}

impl Run {
    fn new(precision: Precision) -> Self {
        let device = Device::open(&options().precision(precision)).unwrap();
        manual_seed(1);
        let model = Linear::new(3, 4, &device).unwrap();
        let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
        let optimizer = trainer.optimizer(Adam::new(0.001), &model).unwrap();
        Self {
            device,
            model,
            trainer,
            optimizer,
        }
    }

    fn step(&mut self, loss: impl Fn(Tensor) -> Result<Tensor>) -> Result<StepReport> {
        self.trainer
            .step(&tensor(1, &[8, 3], &self.device), |step, x| {
                step.minimize(&self.optimizer, [("loss", loss(self.model.forward(x)?)?)])
            })
    }

    fn step_weighted(&mut self, weight: f64) -> StepReport {
        self.step(|y| y.square()?.mean()? * weight).unwrap()
    }

    /// After one step it is a tenth of the gradient.
    fn first_moment(&self) -> Vec<f32> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        self.trainer.save(&path, &self.model, &()).unwrap();
        WeightFile::open(&path)
            .unwrap()
            .read("optimizer.0.weight.mean")
            .unwrap()
    }
}

#[test]
fn gradients_too_small_or_too_large_for_f16_arrive_in_one_step() {
    for (weight, overflows) in [(1e-7, false), (1e3, true)] {
        let [mut full, mut half] = [Precision::F32, Precision::F16].map(Run::new);
        assert_eq!(full.step_weighted(weight).loss_scale, 1.0);
        assert_eq!(half.step_weighted(weight).loss_scale < 65_536.0, overflows);
        assert_eq!(half.trainer.steps(), 1);
        let error = relative_error(&half.first_moment(), &full.first_moment());
        assert!(error < 3e-3, "{weight}: {error}");
    }
}

#[test]
fn a_gradient_that_no_scale_mends_changes_nothing_not_even_the_scale() {
    let mut run = Run::new(Precision::F16);
    let before = values(&run.model.weight.tensor());
    let refusal = message(run.step(|y| (y * 0.0)?.sqrt()?.mean()));
    assert!(
        refusal.contains("the losses are finite but a gradient is not"),
        "{refusal}"
    );
    assert_eq!(values(&run.model.weight.tensor()), before);
    assert_eq!(run.step_weighted(1e-3).loss_scale, 65_536.0);
}

#[test]
fn the_scale_doubles_after_500_calm_steps_and_a_checkpoint_keeps_the_count() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let mut run = Run::new(Precision::F16);
    let lowered = run.step_weighted(1e3).loss_scale;
    (1..499).for_each(|_| drop(run.step_weighted(1.0)));
    run.trainer.save(&path, &run.model, &()).unwrap();
    for (precision, scales) in [
        (Precision::F16, [lowered, 2.0 * lowered]),
        (Precision::Bf16, [1.0; 2]),
    ] {
        let mut resumed = Run::new(precision);
        resumed.trainer.resume::<()>(&path, &resumed.model).unwrap();
        assert_eq!(
            [(); 2].map(|()| resumed.step_weighted(1.0).loss_scale),
            scales
        );
    }
}
