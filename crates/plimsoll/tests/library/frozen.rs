//! Weights that stay in 16 bits or in their file, adapters on them, and checkpoints that refer to them.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll::nn::{
    BatchNorm2d, Conv2d, Embedding, Flatten, GroupNorm, LayerNorm, Linear, Lora, Relu, RmsNorm,
    Sequential,
};
use plimsoll::prelude::*;
use plimsoll::{OptimizerId, WeightFile, manual_seed, no_grad};
use tempfile::TempDir;

use crate::op_table::relative_error;
use crate::support::{
    device, device_with, fixture, is_cpu, live, message, options, tensor, values,
};

const WIDTH: usize = 256;
const WEIGHT_BYTES: usize = 4 * WIDTH * WIDTH;
const LAYERS: usize = 8;

fn net(width: usize, device: &Device) -> Result<Sequential> {
    (0..LAYERS).try_fold(Sequential::new(), |net, _| {
        Ok(net.then(Linear::new(width, width, device)?).then(Relu))
    })
}

fn saved(seed: u64) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("base");
    manual_seed(seed);
    net(WIDTH, &device()).unwrap().save_weights(&path).unwrap();
    (folder, path)
}

fn frozen(path: &Path, device: &Device) -> Sequential {
    WeightFile::open(path)
        .unwrap()
        .frozen(device, || net(WIDTH, device))
        .unwrap()
}

struct Tuning {
    model: Sequential,
    lora: Lora,
    trainer: Trainer,
    optimizer: OptimizerId,
    batch: Tensor,
}

impl Tuning {
    fn new(model: Sequential, device: &Device) -> Self {
        manual_seed(3);
        let lora = Lora::new(&model, 2, 40.0, |path| path != "2").unwrap();
        let mut trainer = Trainer::new(device, TrainerOptions::default()).unwrap();
        trainer.refer_to_frozen_weights();
        let optimizer = trainer.optimizer(Adam::new(0.01), &lora).unwrap();
        let batch = tensor(1, &[3, model.parameters()[0].1.shape()[1]], device);
        Self {
            model,
            lora,
            trainer,
            optimizer,
            batch,
        }
    }

    /// The adapters after so many steps.
    fn train(&mut self, steps: usize) -> Vec<f32> {
        for _ in 0..steps {
            let report = self.trainer.step(&self.batch, |step, x| {
                step.minimize(
                    &self.optimizer,
                    [("loss", loss::mse(&self.model.forward(x)?, x)?)],
                )
            });
            report.unwrap();
        }
        self.lora
            .parameters()
            .iter()
            .flat_map(|(_, it)| values(&it.tensor()))
            .collect()
    }
}

#[test]
fn layers_of_16_bits_take_half_the_memory_and_compute_as_their_copies_do() {
    let device = device();
    let images = || {
        Sequential::new()
            .then(Conv2d::new(4, 8, 3, &device).unwrap())
            .then(BatchNorm2d::new(8, &device).unwrap())
    };
    let build = || {
        manual_seed(1);
        let rest = Sequential::new()
            .then(GroupNorm::new(2, 8, &device).unwrap())
            .then(Flatten)
            .then(Linear::new(72, 512, &device).unwrap());
        let rest = rest
            .then(LayerNorm::new(512, &device).unwrap())
            .then(RmsNorm::new(512, &device).unwrap());
        (Embedding::new(7, 5, &device).unwrap(), images(), rest)
    };
    let run = |model: &(Embedding, Sequential, Sequential)| {
        let tokens = Tensor::arange(40, &device)?
            .remainder(7)?
            .reshape(&[2, 4, 5])?;
        let x = model.0.forward(&tokens)?.detach().requires_grad()?;
        let y = model.2.forward(&model.1.forward(&x)?)?;
        let gradient = (&y * tensor(1, y.shape(), &device))?
            .sum()?
            .backward()?
            .of(&x)
            .unwrap();
        Ok::<_, Error>([values(&y), values(&gradient)].concat())
    };
    for dtype in [DType::Bf16, DType::F16] {
        let (half, before) = (build(), live(&device));
        half.freeze_as(dtype).unwrap();
        assert!(before - live(&device) >= 2 * 72 * 512);
        let found = run(&half).unwrap();
        half.unfreeze().unwrap();
        assert!(
            half.parameters()
                .iter()
                .all(|(_, it)| it.tensor().dtype() == DType::F32)
        );
        let expected = run(&half).unwrap();
        assert!(found == expected || (!is_cpu() && relative_error(&found, &expected) < 1e-5));
        assert_ne!(found, run(&build()).unwrap());
    }
    assert!(message(build().freeze_as(DType::I64)).contains("floating-point"));
}

#[test]
fn products_with_a_half_weight_equal_those_with_its_copy_however_it_lies() {
    let device = device();
    for [m, k, n] in [[1, 272, 80], [5, 33, 150], [40, 528, 35]] {
        for dtype in [DType::Bf16, DType::F16] {
            let (x, all) = (
                tensor(1, &[m, k], &device),
                tensor(2, &[2 * k * n + 1], &device)
                    .to_dtype(dtype)
                    .unwrap(),
            );
            let stretch = |start, shape: &[usize]| {
                all.narrow(0, start, shape.iter().product())?.reshape(shape)
            };
            let ways = [
                stretch(0, &[k, n]),
                stretch(0, &[n, k]).and_then(|it| it.transpose(0, 1)),
                stretch(1, &[n, k]).and_then(|it| it.transpose(0, 1)),
                stretch(0, &[k, n, 2]).and_then(|it| it.select(2, 1)),
            ];
            for weight in ways.map(Result::unwrap) {
                let [found, expected] = [weight.clone(), weight.to_dtype(DType::F32).unwrap()]
                    .map(|it| values(&x.matmul(&it).unwrap()));
                assert!(
                    found == expected || (!is_cpu() && relative_error(&found, &expected) < 1e-5),
                    "{m} {k} {n} {dtype:?}"
                );
            }
        }
    }
}

#[test]
fn weights_that_stay_in_their_file_are_never_written_and_train_adapters_alike() {
    let ((_folder, path), roomy) = (saved(1), device());
    let loaded = net(WIDTH, &roomy).unwrap();
    loaded.load_weights(&path).unwrap();
    let expected = Tuning::new(loaded, &roomy).train(3);
    // The second is less than one weight.
    for limit in [3 * WEIGHT_BYTES, WEIGHT_BYTES * 3 / 4] {
        let tight = options()
            .memory_limit(plimsoll::MemoryLimit::Bytes(limit))
            .offload_limit(2 * WEIGHT_BYTES);
        let device = Device::open(&tight).unwrap();
        let model = frozen(&path, &device);
        assert_eq!(live(&device), 0);
        let mut tuning = Tuning::new(model, &device);
        let needs = tuning
            .trainer
            .dry_run(&tuning.batch, |_, x| tuning.model.forward(x).map(drop));
        assert_eq!(needs.map(|needs| needs.offload_bytes).unwrap_or(0), 0);
        let found = tuning.train(3);
        assert!(found == expected || (!is_cpu() && relative_error(&found, &expected) < 1e-3));
        assert!(device.evictions().fetched_bytes as usize > 3 * LAYERS * WEIGHT_BYTES);
    }
}

#[test]
fn training_weights_from_a_file_leaves_the_file_alone() {
    let ((_folder, path), device) = (saved(1), device_with(5 * WEIGHT_BYTES));
    let (before, model) = (fs::read(&path).unwrap(), frozen(&path, &device));
    let first = values(&model.parameters()[0].1.tensor());
    model.unfreeze().unwrap();
    let mut optimizer = plimsoll::Optimizer::new(Sgd::new(0.5), &model).unwrap();
    let loss = model
        .forward(&tensor(1, &[3, WIDTH], &device))
        .unwrap()
        .sum()
        .unwrap();
    let gradients = loss.backward().unwrap();
    let step = values(&gradients.get(&model.parameters()[0].1).unwrap());
    optimizer.step(&gradients).unwrap();
    let expected = Vec::from_iter(
        first
            .iter()
            .zip(step)
            .map(|(weight, step)| weight - 0.5 * step),
    );
    assert!(expected != first && values(&model.parameters()[0].1.tensor()) == expected);
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn a_file_that_is_replaced_stays_in_use_and_one_that_is_written_over_is_an_error() {
    let ((_folder, path), (_other, other), device) =
        (saved(1), saved(2), device_with(3 * WEIGHT_BYTES));
    let (model, x) = (frozen(&path, &device), tensor(1, &[3, WIDTH], &device));
    let expected = values(&model.forward(&x).unwrap());
    frozen(&other, &device).save_weights(&path).unwrap();
    assert_eq!(values(&model.forward(&x).unwrap()), expected);

    let model = frozen(&path, &device);
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(message(model.forward(&x)).contains("was changed while the weights in it were in use"));
}

#[test]
fn an_adapter_starts_as_nothing_and_merges_into_the_same_model() {
    let ((folder, path), device) = (saved(1), device());
    let mut tuning = Tuning::new(frozen(&path, &device), &device);
    let x = tuning.batch.clone();
    let output = |model: &Sequential| values(&no_grad(|| model.forward(&x)).unwrap());
    let base = output(&frozen(&path, &device));
    assert_eq!(output(&tuning.model), base);
    assert_eq!(tuning.lora.parameters().len(), 2 * (LAYERS - 1));
    tuning.train(3);
    let (tuned, merged) = (output(&tuning.model), folder.path().join("merged"));
    tuning.lora.save_merged(&tuning.model, &merged).unwrap();
    assert!(
        relative_error(&base, &tuned) > 0.1
            && relative_error(&output(&frozen(&merged, &device)), &tuned) < 1e-5
    );

    assert!(message(Lora::new(&tuning.model, 2, 2.0, |_| true)).contains("has an adapter already"));
    assert!(
        message(Lora::new(&net(4, &device).unwrap(), 2, 2.0, |_| false))
            .contains("none of the model's Linear")
    );
    let mut tied = [(); 2].map(|()| Linear::new(4, 4, &device).unwrap());
    tied[1].weight = tied[0].weight.clone();
    let lora = Lora::new(&tied, 2, 2.0, |path| path == "0").unwrap();
    assert!(message(lora.save_merged(&tied, &merged)).contains("whose weight is tied"));
}

#[test]
fn a_checkpoint_refers_to_frozen_weights_only_while_they_are_as_read() {
    let ((folder, path), (_other, other), device) = (saved(1), saved(2), device());
    let (checkpoint, mut first) = (
        folder.path().join("checkpoint"),
        Tuning::new(frozen(&path, &device), &device),
    );
    let change = |model: &Sequential| {
        let (_, bias) = &model.parameters()[1];
        bias.set(&(bias.tensor() + 1.0).unwrap()).unwrap();
    };
    change(&first.model);
    first.train(2);
    first.trainer.save(&checkpoint, &first.model, &()).unwrap();
    let file = WeightFile::open(&checkpoint).unwrap();
    assert!(file.shape("model.0.bias").is_some() && file.shape("model.0.weight").is_none());

    // It is the values that count, and not how they were loaded.
    let loaded = net(WIDTH, &device).unwrap();
    loaded.load_weights(&path).unwrap();
    let mut second = Tuning::new(loaded, &device);
    second
        .trainer
        .resume::<()>(&checkpoint, &second.model)
        .unwrap();
    assert_eq!(second.train(2), first.train(2));

    let mut stranger = Tuning::new(frozen(&other, &device), &device);
    let before = stranger.train(0);
    assert!(
        message(stranger.trainer.resume::<()>(&checkpoint, &stranger.model))
            .contains("other base weights: 0.weight differs")
    );
    assert_eq!(stranger.train(0), before);

    let made = Tuning::new(net(WIDTH, &device).unwrap(), &device);
    made.trainer.save(&checkpoint, &made.model, &()).unwrap();
    let file = WeightFile::open(&checkpoint).unwrap();
    assert!(
        file.shape("model.0.weight").is_some() && file.metadata("plimsoll_checkpoint") == Some("1")
    );
}

/// The file was saved after three steps, and must never be made again.
#[test]
fn a_checkpoint_of_format_2_opens_whole() {
    let (device, path) = (device(), fixture("checkpoint-2.safetensors"));
    let base = fixture("checkpoint-2-base.safetensors");
    let mut tuning = Tuning::new(
        WeightFile::open(base)
            .unwrap()
            .frozen(&device, || net(3, &device))
            .unwrap(),
        &device,
    );
    assert_eq!(
        tuning
            .trainer
            .resume::<String>(&path, &tuning.model)
            .unwrap(),
        "format 2"
    );
    let file = WeightFile::open(&path).unwrap();
    assert_eq!(
        (tuning.trainer.steps(), file.metadata("plimsoll_checkpoint")),
        (3, Some("2"))
    );
    let trained = tuning
        .model
        .parameters()
        .into_iter()
        .filter(|(_, it)| !it.is_frozen());
    for (name, parameter) in trained {
        assert_eq!(
            values(&parameter.tensor()),
            file.read(&format!("model.{name}")).unwrap()
        );
    }
    assert_eq!(file.names().count(), 3 * tuning.lora.parameters().len());
}
