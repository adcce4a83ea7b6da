//! A small smooth network that uses both libraries, and whose samples take about 1 MiB each.

use plimsoll::data::Image;
use plimsoll::nn::{Conv2d, InstanceNorm2d, Linear, Sequential, Tanh};
use plimsoll::{
    Adam, Device, DeviceKind, DeviceOptions, Layer, MemoryLimit, Module, OptimizerId, Precision,
    Result, StepReport, Tensor, Trainer, TrainerOptions, loss, manual_seed,
};

use crate::control::count;

pub fn options(card: usize) -> DeviceOptions {
    DeviceOptions::new(DeviceKind::Cuda(card)).precision(Precision::F32)
}

pub fn card() -> Device {
    Device::open(&options(0)).unwrap()
}

pub fn card_with(limit: usize) -> Device {
    Device::open(&options(0).memory_limit(MemoryLimit::Bytes(limit))).unwrap()
}

const SIDE: usize = 64;

#[derive(Module)]
pub struct Model {
    body: Sequential,
    head: Linear,
}

pub struct Learner {
    pub model: Model,
    trainer: Trainer,
    optimizer: OptimizerId,
}

impl Learner {
    pub fn new(device: &Device) -> Self {
        manual_seed(1);
        let convolution = |from, to| Conv2d::new(from, to, 3, device).unwrap().padding(1);
        let model = Model {
            body: Sequential::new()
                .then(convolution(3, 16).with_bias(false))
                .then(InstanceNorm2d::new())
                .then(Tanh)
                .then(convolution(16, 4)),
            head: Linear::new(4, 3, device).unwrap(),
        };
        let mut trainer = Trainer::new(device, TrainerOptions::default()).unwrap();
        let optimizer = trainer.optimizer(Adam::new(0.01), &model).unwrap();
        Self {
            model,
            trainer,
            optimizer,
        }
    }

    /// Trains on pictures that start on the host, and checks that nothing waits for the card while
    /// an attempt is under way, unless `may_wait`.
    pub fn step_checking_waits(&mut self, samples: usize, may_wait: bool) -> Result<StepReport> {
        let step = self.trainer.steps() as usize;
        let batch: Vec<_> = (0..samples).map(|sample| picture(step + sample)).collect();
        let (Model { body, head }, waits) = (&self.model, count("waits"));
        self.trainer.step(&batch, |step, pictures: &Tensor| {
            let means = body.forward(pictures)?.mean_over(&[2, 3])?;
            let colours = head.forward(&means.reshape(&[pictures.shape()[0], 4])?)?;
            step.minimize(&self.optimizer, [("error", loss::mse_to(&colours, 1.0)?)])?;
            assert!(may_wait || count("waits") == waits);
            Ok(())
        })
    }

    pub fn step(&mut self, samples: usize) -> Result<StepReport> {
        self.step_checking_waits(samples, true)
    }

    pub fn weights(&self) -> Vec<f32> {
        let parameters = self.model.parameters().into_iter();
        parameters
            .flat_map(|(_, parameter)| parameter.tensor().to_vec::<f32>().unwrap())
            .collect()
    }

    /// Checks the weights against those that the CPU learns from whole batches of these sizes.
    #[track_caller]
    pub fn assert_learned_as_the_cpu(&self, batches: &[usize]) {
        let mut reference = Self::new(&Device::cpu().unwrap());
        for &samples in batches {
            reference.step(samples).unwrap();
        }
        for (weight, expected) in self.weights().into_iter().zip(reference.weights()) {
            // One step moves a weight by about 0.01.
            assert!((weight - expected).abs() < 2e-4, "{weight}, {expected}");
        }
    }
}

fn picture(key: usize) -> Image {
    let values = (0..3 * SIDE * SIDE).map(|place| ((place * place + key * place) % 251) as u8);
    Image::from_pixels(SIDE, SIDE, 3, values.collect()).unwrap()
}
