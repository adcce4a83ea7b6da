use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use plimsoll::data::Batch;
use plimsoll::nn::{Conv2d, ConvTranspose2d, Dropout, InstanceNorm2d, Sequential, Tanh};
use plimsoll::{
    Adam, Device, DeviceOptions, DryRun, Layer, MemoryLimit, Module, OptimizerId, PaddingMode,
    Result, Schedule, Stash, Step, StepReport, Tensor, Trainer, TrainerOptions, WeightFile, loss,
    manual_seed,
};
use tracing::span::{Attributes, Id, Record};

use crate::op_table::numbers;

pub fn options() -> DeviceOptions {
    let kind = std::env::var("PLIMSOLL_TEST_DEVICE").unwrap_or("cpu".into());
    // What should be refused must not fill the disk instead.
    DeviceOptions::new(kind.parse().unwrap())
        .threads(2)
        .offload_limit(1 << 30)
}

pub fn is_cpu() -> bool {
    std::env::var("PLIMSOLL_TEST_DEVICE").map_or(true, |device| device == "cpu")
}

/// A device with plenty of room.
pub fn device() -> Device {
    device_with(64 << 20)
}

pub fn device_with(limit: usize) -> Device {
    Device::open(&options().memory_limit(MemoryLimit::Bytes(limit))).unwrap()
}

/// A device that has nowhere to put what does not fit.
pub fn without_offloading(limit: usize) -> Device {
    Device::open(
        &options()
            .offload_limit(0)
            .memory_limit(MemoryLimit::Bytes(limit)),
    )
    .unwrap()
}

/// A device on which no limit changes an algorithm, and so none changes a bit.
pub fn with_fixed_kernels(limit: usize) -> Device {
    Device::open(
        &options()
            .own_kernels(true)
            .memory_limit(MemoryLimit::Bytes(limit)),
    )
    .unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/library/fixtures")
        .join(name)
}

pub fn tensor(seed: u32, shape: &[usize], device: &Device) -> Tensor {
    Tensor::from_slice(&numbers(seed, shape.iter().product()), shape, device).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

pub fn live(device: &Device) -> usize {
    device.allocator().stats().live
}

/// The most bytes that are live while `work` runs.
pub fn peak_of(device: &Device, work: impl FnOnce()) -> usize {
    device.allocator().reset_peaks();
    work();
    device.allocator().stats().peak_live
}

/// The message of an error that must happen.
pub fn message<T>(result: Result<T>) -> String {
    result.err().expect("this should have failed").to_string()
}

/// The lines of the `tracing` events that `work` emits.
pub fn events(work: impl FnOnce()) -> Vec<String> {
    struct Collector(Arc<Mutex<Vec<String>>>);

    impl tracing::Subscriber for Collector {
        fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
            true
        }
        fn event(&self, event: &tracing::Event<'_>) {
            event.record(
                &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                    if field.name() == "message" {
                        self.0.lock().unwrap().push(format!("{value:?}"));
                    }
                },
            );
        }
        fn new_span(&self, _: &Attributes<'_>) -> Id {
            Id::from_u64(1)
        }
        fn record(&self, _: &Id, _: &Record<'_>) {}
        fn record_follows_from(&self, _: &Id, _: &Id) {}
        fn enter(&self, _: &Id) {}
        fn exit(&self, _: &Id) {}
    }

    // With one subscriber alive, `tracing` caches the interest of whichever thread comes first.
    static SECOND: std::sync::LazyLock<tracing::Dispatch> =
        std::sync::LazyLock::new(|| tracing::Dispatch::new(Collector(Arc::default())));
    std::sync::LazyLock::force(&SECOND);
    let lines = Arc::<Mutex<Vec<String>>>::default();
    tracing::subscriber::with_default(Collector(Arc::clone(&lines)), work);
    std::mem::take(&mut lines.lock().unwrap())
}

/// A small smooth GAN with all that a step can change: two optimizers, a schedule, noise, dropout
/// and a pool.
#[derive(Module)]
pub struct Gan {
    pub generator: Sequential,
    pub critic: Sequential,
    pub pool: Stash,
}

pub struct Learner {
    pub device: Device,
    pub model: Gan,
    pub trainer: Trainer,
    pub optimizers: [OptimizerId; 2],
}

pub const POOL: usize = 3;

impl Gan {
    fn minimize(
        &self,
        step: &Step<'_, Tensor>,
        real: &Tensor,
        [for_generator, for_critic]: &[OptimizerId; 2],
    ) -> Result<()> {
        let Self {
            generator,
            critic,
            pool,
        } = self;
        let noise = Tensor::normal(0.0, 0.1, real.shape(), real.device())?;
        let fake = generator.forward(&(real + noise)?)?;
        let terms = [
            ("fool", loss::mse_to(&critic.forward(&fake)?, 1.0)?),
            ("keep", loss::mse(&fake, real)?),
        ];
        step.minimize(for_generator, terms)?;

        // As `ImagePool`, but with its stash under the name that the kept checkpoint has.
        let corners = fake.detach().narrow(2, 0, 4)?.narrow(3, 0, 4)?;
        let shown = plimsoll_tensor::follow::in_order("the pool", pool, &corners, || {
            let (mut stored, mut shown) = (pool.get(), Vec::new());
            for (sample, mut random) in step.random().into_iter().enumerate() {
                let mut corner = corners.narrow(0, sample, 1)?;
                if stored.len() < POOL {
                    stored.push(corner.clone());
                } else if random.chance(0.5) {
                    std::mem::swap(&mut corner, &mut stored[random.below(POOL)]);
                }
                shown.push(corner);
            }
            pool.set(&stored)?;
            Tensor::concat(&shown, 0)
        })?;
        let on_fakes = loss::mse_to(&critic.forward(&shown)?, 0.0)?;
        step.minimize(
            for_critic,
            [(
                "critic",
                (on_fakes + loss::mse_to(&critic.forward(real)?, 1.0))?,
            )],
        )
    }
}

impl Learner {
    pub fn new(device: &Device, options: TrainerOptions) -> Self {
        Self::try_new(device, options).unwrap()
    }

    pub fn try_new(device: &Device, options: TrainerOptions) -> Result<Self> {
        manual_seed(1);
        let first = Conv2d::new(2, 6, 3, device)?
            .padding(1)
            .padding_mode(PaddingMode::Reflect)
            .with_bias(false);
        let generator = Sequential::new()
            .then(first)
            .then(InstanceNorm2d::new())
            .then(Tanh)
            .then(Dropout(0.25))
            .then(ConvTranspose2d::new(6, 2, 3, device)?.padding(1));
        let critic = Sequential::new()
            .then(Conv2d::new(2, 1, 4, device)?.stride(2))
            .then(Tanh);
        let model = Gan {
            generator,
            critic,
            pool: Stash::default(),
        };
        model.name_layers();
        let mut trainer = Trainer::new(device, options)?;
        let adam = Adam::new(0.01).schedule(Schedule::linear_decay(2, 20));
        let optimizers = [
            trainer.optimizer(adam.clone(), &model.generator)?,
            trainer.optimizer(adam, &model.critic)?,
        ];
        Ok(Self {
            device: device.clone(),
            model,
            trainer,
            optimizers,
        })
    }

    pub fn batch(&self, samples: usize, side: usize) -> Tensor {
        tensor(
            self.trainer.steps() as u32 + 1,
            &[samples, 2, side, side],
            &self.device,
        )
    }

    pub fn step(&mut self, batch: &impl Batch<Piece = Tensor>) -> Result<StepReport> {
        self.trainer.step(batch, |step, real| {
            self.model.minimize(step, real, &self.optimizers)
        })
    }

    pub fn dry_run(&self, batch: &Tensor) -> Result<DryRun> {
        self.trainer.dry_run(batch, |step, real| {
            self.model.minimize(step, real, &self.optimizers)
        })
    }

    pub fn state(&self) -> State {
        State::of(&self.trainer, &self.model)
    }
}

/// Every tensor of a checkpoint, and the counters that go with them.
#[derive(Debug, PartialEq)]
pub struct State {
    pub tensors: Vec<(String, Vec<f32>)>,
    pub counters: [String; 4],
}

impl State {
    pub fn of(trainer: &Trainer, model: &impl Module) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        trainer.save(&path, model, &()).unwrap();
        let file = WeightFile::open(&path).unwrap();
        let counters: serde_json::Value =
            serde_json::from_str(file.metadata("trainer").unwrap()).unwrap();
        Self {
            tensors: file
                .names()
                .map(|name| (name.into(), file.read(name).unwrap()))
                .collect(),
            counters: ["seed", "steps", "optimizers", "loss_scale"]
                .map(|key| counters[key].to_string()),
        }
    }

    /// After one step, Adam's first moments are a fixed multiple of the gradients.
    pub fn first_moments(&self) -> Vec<f32> {
        self.tensors
            .iter()
            .filter(|(name, _)| name.ends_with(".mean"))
            .flat_map(|(_, values)| values.clone())
            .collect()
    }
}

/// A limit under which `fitting` samples of a batch run together, and twice as many do not.
pub fn limit_for(fitting: usize, samples: usize, side: usize) -> usize {
    let peak = |micro_batch| {
        let device = device();
        let mut learner = Learner::new(&device, TrainerOptions::default().micro_batch(micro_batch));
        let batch = learner.batch(samples, side);
        peak_of(&device, || drop(learner.step(&batch).unwrap()))
    };
    peak(fitting).midpoint(peak(2 * fitting))
}
