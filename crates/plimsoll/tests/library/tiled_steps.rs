//! Training where single ops are larger than the limit.

use plimsoll::nn::{Conv2d, Embedding, InstanceNorm2d, Linear, Sequential, Tanh};
use plimsoll::{
    Adam, AttentionOptions, Device, DeviceOptions, DryRun, Layer, MemoryLimit, Module, Result,
    Step, StepReport, Tensor, Trainer, TrainerOptions, loss, manual_seed,
};

use crate::op_table::relative_error;
use crate::support::{Learner, State, is_cpu, message, options, tensor, values};

const MIB: usize = 1 << 20;
const PLENTY: usize = 2 << 30;

fn within(limit: usize) -> DeviceOptions {
    options()
        .own_kernels(true)
        .memory_limit(MemoryLimit::Bytes(limit))
}

/// A layer and activations of 1 MiB each, so that no two fit in [`Self::LIMIT`].
struct Wide {
    device: Device,
    layer: Linear,
    batch: Tensor,
    trainer: Trainer,
    optimizer: plimsoll::OptimizerId,
}

impl Wide {
    const LIMIT: usize = 1280 << 10;

    fn new(options: &DeviceOptions) -> Self {
        Self::with(options, TrainerOptions::default())
    }

    fn with(options: &DeviceOptions, training: TrainerOptions) -> Self {
        manual_seed(3);
        let device = Device::open(options).unwrap();
        let layer = Linear::new(33, 8001, &device).unwrap();
        let mut trainer = Trainer::new(&device, training).unwrap();
        let optimizer = trainer.optimizer(Adam::default(), &layer).unwrap();
        let batch = tensor(1, &[1, 31, 33], &device);
        Self {
            device,
            layer,
            batch,
            trainer,
            optimizer,
        }
    }

    fn step(&mut self) -> Result<StepReport> {
        self.trainer.step(&self.batch, |step, x| {
            step.minimize(
                &self.optimizer,
                [("loss", self.layer.forward(x)?.tanh()?.mean()?)],
            )
        })
    }

    fn state(&self) -> State {
        State::of(&self.trainer, &self.layer)
    }
}

#[test]
fn a_refusal_at_any_allocation_of_tiled_ops_and_updates_moves_the_state_once() {
    let mut unlimited = Wide::new(&within(PLENTY));
    let mut tight = Wide::new(&within(Wide::LIMIT));
    let refusals = (0..400).take_while(|&nth| {
        unlimited.step().unwrap();
        tight.device.allocator().refuse_from(Some(nth));
        let report = tight.step().unwrap();
        tight.device.allocator().refuse_from(None);
        assert!(
            report.evictions.tiled_ops > 3 && tight.state() == unlimited.state(),
            "{nth}"
        );
        report.retries > 0
    });
    assert!((20..400).contains(&refusals.count()));
}

#[test]
fn running_out_of_offload_space_anywhere_leaves_the_state_intact() {
    let mut unlimited = Wide::new(&within(PLENTY));
    let before = unlimited.state();
    unlimited.step().unwrap();
    let failures = (0..40).take_while(|more| {
        let mut tight =
            Wide::new(&within(Wide::LIMIT).offload_limit(13 * MIB / 4 + more * MIB / 4));
        let Err(error) = tight.step() else {
            assert!(tight.state() == unlimited.state());
            return false;
        };
        assert!(
            error.out_of_memory().is_some() && tight.state() == before,
            "{error}"
        );
        true
    });
    assert!((5..40).contains(&failures.count()));
}

#[test]
fn a_dry_run_tells_the_tiles_the_bytes_moved_and_the_space() {
    const SIDE: usize = 301;
    let start = |options: DeviceOptions| {
        Learner::new(&Device::open(&options).unwrap(), TrainerOptions::default())
    };
    let [real, dry] = [false, true].map(|is_dry| {
        let mut learner = start(within(2 * MIB).dry_run(is_dry));
        let needs = learner.dry_run(&learner.batch(1, SIDE)).unwrap();
        let moved = [(); 2].map(|()| learner.step(&learner.batch(1, SIDE)).unwrap().evictions);
        (
            needs,
            moved,
            plimsoll_tensor::Memory(&learner.device).most_offloaded(),
        )
    });
    assert_eq!((dry.1, dry.2), (real.1, real.2));
    let (needs, [_, moved], space) = real;
    let is_near = |told: usize, found: usize| (found * 3 / 4..found * 3 / 2).contains(&told);
    assert!(
        moved.tiles > 2 * moved.tiled_ops
            && is_near(needs.tiled_ops, moved.tiled_ops as usize)
            && is_near(needs.offload_bytes, space),
        "{needs:?} {moved:?} {space}"
    );

    let cramped = start(within(2 * MIB).offload_limit(space / 2));
    let refusal = message(cramped.dry_run(&cramped.batch(1, SIDE)).unwrap().check());
    assert!(refusal.contains("which has room for"), "{refusal}");
}

#[test]
fn a_batch_that_is_one_tensor_larger_than_the_limit_trains() {
    let train = |limit, options: TrainerOptions| {
        let mut learner = Learner::new(&Device::open(&within(limit)).unwrap(), options);
        let samples = if is_cpu() { 128 } else { 8 };
        let report = learner.step(&learner.batch(samples, 64)).unwrap();
        (report.micro_batch, learner.state().first_moments())
    };
    let (micro_batch, tight) = train(3 * MIB, TrainerOptions::default());
    let (_, expected) = train(PLENTY, TrainerOptions::default().micro_batch(micro_batch));
    assert!(
        micro_batch > 1 && tight == expected,
        "{micro_batch}: {}",
        relative_error(&tight, &expected)
    );
}

#[test]
fn a_batch_is_not_halved_where_each_half_would_stream_the_weights_again() {
    let mut wide = Wide::new(&within(Wide::LIMIT));
    wide.batch = tensor(1, &[32, 33], &wide.device);
    let whole = wide.step().unwrap();
    let mut split = Wide::with(
        &within(Wide::LIMIT),
        TrainerOptions::default().micro_batch(4),
    );
    split.batch = tensor(1, &[32, 33], &split.device);
    let fetched = split.step().unwrap().evictions.fetched_bytes;
    assert!(
        whole.micro_batch == 32 && whole.evictions.fetched_bytes < fetched,
        "{whole:?} {fetched}"
    );
}

#[test]
fn it_is_halved_all_the_same_while_the_activations_are_far_larger() {
    let mut wide = Wide::new(&within(Wide::LIMIT));
    wide.batch = tensor(1, &[16, 16, 33], &wide.device);
    let loss = |x: &Tensor| wide.layer.forward(x)?.tanh()?.mean();
    let needs = wide.trainer.dry_run(&wide.batch, |step, x| {
        step.minimize(&wide.optimizer, [("loss", loss(x)?)])
    });
    let (told, micro_batch) = (needs.unwrap().to_string(), wide.step().unwrap().micro_batch);
    assert!(
        (2..=4).contains(&micro_batch) && told.contains("so up to 4 run together"),
        "{micro_batch} {told}"
    );
}

#[test]
fn threads_take_turns_where_their_ops_do_not_fit_together() {
    let run = |device: &Device, seed: u32| {
        let x = tensor(seed, &[150_001], device);
        let y = (0..40).try_fold(x.clone(), |y, _| y.tanh()? * &x);
        values(&y.unwrap())
    };
    let [tight, unlimited] = [2 * MIB, PLENTY].map(|limit| Device::open(&within(limit)).unwrap());
    let results = std::thread::scope(|scope| {
        let tight = &tight;
        [1, 2, 3, 4]
            .map(|seed| scope.spawn(move || run(tight, seed)))
            .map(|thread| thread.join().unwrap())
    });
    assert!(results == [1, 2, 3, 4].map(|seed| run(&unlimited, seed)));
}

#[test]
fn views_and_indices_that_are_larger_than_the_limit_are_read_in_pieces() {
    let [tight, unlimited] = [MIB, PLENTY].map(|limit| {
        let device = Device::open(&within(limit)).unwrap();
        let x = tensor(1, &[3, 401, 601], &device);
        let views = [
            x.permute(&[2, 1, 0]),
            x.select(2, 7),
            x.broadcast_to(&[2, 3, 401, 601]),
        ];
        let indices = Tensor::arange(400_000, &device)
            .unwrap()
            .to_dtype(plimsoll::DType::I64)
            .unwrap();
        let beyond = message(
            x.reshape(&[3 * 401 * 601])
                .unwrap()
                .index_select(0, &(&indices * 2).unwrap()),
        );
        assert!(beyond.contains("index 723004"), "{beyond}");
        views.map(|view| values(&view.unwrap()))
    });
    assert!(tight == unlimited);
}

/// Something of every family of ops that has scratch, or large operands.
#[derive(Module)]
struct Mixed {
    features: Sequential,
    words: Embedding,
}

impl Mixed {
    fn new(device: &Device, [channels, words]: [usize; 2]) -> Result<Self> {
        let features = Sequential::new()
            .then(Conv2d::new(3, channels, 7, device)?.padding(3))
            .then(InstanceNorm2d::new())
            .then(Conv2d::new(channels, channels, 3, device)?.padding(1))
            .then(Tanh)
            .then(Conv2d::new(channels, 64, 4, device)?.stride(4));
        Ok(Self {
            features,
            words: Embedding::new(words, 64, device)?,
        })
    }

    fn loss(&self, x: &Tensor) -> Result<Tensor> {
        let map = self.features.forward(x)?;
        let count = map.shape()[2] * map.shape()[3];
        let labels = Tensor::randint(0..100, &[count], x.device())?;
        let tokens = map.reshape(&[64, count])?.permute(&[1, 0])? + self.words.forward(&labels)?;
        let heads = tokens?.reshape(&[1, 1, count, 64])?;
        let mixed = Tensor::attention(&heads, &heads, &heads, &AttentionOptions::new().causal())?;
        let logits = mixed
            .reshape(&[count, 64])?
            .linear(&self.words.weight.tensor(), None)?;
        loss::cross_entropy(&logits, &labels)
    }

    fn run<T>(
        options: &DeviceOptions,
        (sizes, side): ([usize; 2], usize),
        work: impl Fn(
            &mut Trainer,
            &Tensor,
            &dyn Fn(&Step<'_, Tensor>, &Tensor) -> Result<()>,
        ) -> Result<T>,
    ) -> (T, Self) {
        manual_seed(3);
        let device = Device::open(options).unwrap();
        let model = Self::new(&device, sizes).unwrap();
        let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
        let optimizer = trainer.optimizer(Adam::default(), &model).unwrap();
        let body = |step: &Step<'_, Tensor>, x: &Tensor| {
            step.minimize(&optimizer, [("loss", model.loss(x)?)])
        };
        (
            work(
                &mut trainer,
                &tensor(1, &[1, 3, side, side], &device),
                &body,
            )
            .unwrap(),
            model,
        )
    }
}

#[test]
fn a_model_trains_in_32_mib_on_64_threads_to_the_unlimited_runs_bits() {
    let [(_, unlimited), (report, tight)] =
        [within(PLENTY), within(32 * MIB).threads(64)].map(|options| {
            Mixed::run(&options, ([384, 40_001], 97), |trainer, x, body| {
                trainer.step(x, body)
            })
        });
    let weights = |model: &Mixed| {
        Vec::from_iter(
            model
                .parameters()
                .iter()
                .map(|(_, it)| values(&it.tensor())),
        )
    };
    assert!(
        report.evictions.tiled_ops > 5 && weights(&tight) == weights(&unlimited),
        "{report:?}"
    );
}

#[test]
fn the_floor_is_small_for_a_huge_model_and_does_not_depend_on_the_threads() {
    let [one, many]: [DryRun; 2] = [1, 64].map(|threads| {
        let options = within(32 * MIB).threads(threads).dry_run(true);
        Mixed::run(&options, ([2048, 250_000], 384), |trainer, x, body| {
            trainer.dry_run(x, body)
        })
        .0
    });
    assert_eq!(one.smallest_limit_bytes, many.smallest_limit_bytes);
    assert!(
        one.smallest_limit_bytes <= 32 * MIB && one.peak_bytes > 10 << 30,
        "{one}"
    );
}
