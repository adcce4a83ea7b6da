use plimsoll::nn::{BatchNorm2d, MaxPool2d};
use plimsoll::{
    Adam, Device, Layer, Module, Parameter, Precision, Tensor, Trainer, TrainerOptions, WeightFile,
    eval_mode,
};

use crate::op_table::relative_error;
use crate::support::{device, fixture, is_cpu, message, options, tensor, values};

fn two_batches(device: &Device) -> (Tensor, Tensor) {
    let batch = |seed| {
        tensor(seed, &[9, 5, 3, 2], device)
            .affine(seed.into(), 3.0)
            .unwrap()
    };
    (batch(1), batch(2))
}

fn running(layer: &BatchNorm2d) -> Vec<f32> {
    [
        values(&layer.running_mean.tensor()),
        values(&layer.running_var.tensor()),
    ]
    .concat()
}

fn assert_moved_as_in_pytorch(layer: &BatchNorm2d) {
    let pytorch = WeightFile::open(fixture("training.safetensors")).unwrap();
    let error = relative_error(
        &running(layer),
        &pytorch.read("batch_norm.running").unwrap(),
    );
    assert!(error < 1e-6, "{error}");
    assert_eq!(layer.num_batches_tracked(), 2);
}

fn after_two_batches(device: &Device) -> BatchNorm2d {
    let (layer, (first, second)) = (BatchNorm2d::new(5, device).unwrap(), two_batches(device));
    layer.forward(&first).unwrap();
    layer.forward(&second).unwrap();
    layer
}

#[test]
fn running_statistics_move_with_each_call_in_a_plain_loop() {
    assert_moved_as_in_pytorch(&after_two_batches(&device()));
}

#[test]
fn running_statistics_move_as_in_an_unsplit_step_however_it_is_split() {
    let device = device();
    for micro_batch in [9, 5, 4, 2, 1] {
        let layer = BatchNorm2d::new(5, &device).unwrap();
        let mut trainer =
            Trainer::new(&device, TrainerOptions::default().micro_batch(micro_batch)).unwrap();
        let optimizer = trainer.optimizer(Adam::new(0.1), &layer).unwrap();
        trainer
            .step(&two_batches(&device), |step, (first, second)| {
                let product = (layer.forward(first)? * layer.forward(second))?;
                step.minimize(&optimizer, [("product", product.mean()?)])
            })
            .unwrap();
        assert_moved_as_in_pytorch(&layer);
    }
}

#[test]
fn evaluations_dry_runs_and_failed_steps_leave_the_running_statistics_alone() {
    let device = device();
    let (layer, (batch, _)) = (after_two_batches(&device), two_batches(&device));
    let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
    let optimizer = trainer.optimizer(Adam::new(0.1), &layer).unwrap();
    eval_mode(|| layer.forward(&batch)).unwrap();
    trainer
        .infer(&batch, |x| plimsoll::train_mode(|| layer.forward(x)))
        .unwrap();
    trainer
        .dry_run(&batch, |_, x| layer.forward(x).map(drop))
        .unwrap();
    let diverged = trainer.step(&batch, |step, x| {
        step.minimize(
            &optimizer,
            [("loss", (layer.forward(x)?.mean()? * f64::NAN)?)],
        )
    });
    assert!(message(diverged).contains("the loss loss is NaN"));
    assert_moved_as_in_pytorch(&layer);
}

#[test]
fn running_statistics_keep_their_buffers_unless_something_else_holds_them() {
    let device = device();
    let (layer, (batch, _)) = (after_two_batches(&device), two_batches(&device));
    let (before, mut trace) = (running(&layer), Vec::new());
    device.allocator().start_trace();
    layer.forward(&batch).unwrap();
    assert_ne!(running(&layer), before);
    device.allocator().write_trace(&mut trace).unwrap();
    // The first rows are the batch and the layer's four tensors. Blocks that still live end together.
    let trace = String::from_utf8(trace).unwrap();
    let ends: Vec<_> = trace
        .lines()
        .skip(1)
        .take(5)
        .map(|row| row.split(',').nth(2))
        .collect();
    // A GPU swaps small buffers instead, which takes no launch.
    assert_eq!(ends == [ends[0]; 5], is_cpu());

    let held = layer.running_mean.tensor();
    let before = values(&held);
    layer.forward(&batch).unwrap();
    assert_eq!(values(&held), before);
    assert_ne!(values(&layer.running_mean.tensor()), before);
}

#[test]
fn statistics_are_saved_under_pytorchs_names_and_are_no_parameters() {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let (layer, path) = (after_two_batches(&device), folder.path().join("weights"));
    assert_eq!(layer.parameters().len(), 2);
    layer.save_weights(&path).unwrap();
    let file = WeightFile::open(&path).unwrap();
    let names = [
        "bias",
        "num_batches_tracked",
        "running_mean",
        "running_var",
        "weight",
    ];
    assert!(file.names().eq(names));
    assert_eq!(file.shape("num_batches_tracked"), Some(&[][..]));

    let loaded = BatchNorm2d::new(5, &device).unwrap();
    assert!(loaded.load_weights(&path).unwrap().unused.is_empty());
    loaded.to_device(&crate::support::device()).unwrap();
    assert_ne!(loaded.running_var.tensor().device(), &device);
    assert_moved_as_in_pytorch(&loaded);
}

#[test]
fn a_checkpoint_of_format_1_with_statistics_and_a_loss_scale_opens_whole() {
    let device = Device::open(&options().precision(Precision::F16)).unwrap();
    let (layer, path) = (
        BatchNorm2d::new(5, &device).unwrap(),
        fixture("checkpoint-1-batch-norm.safetensors"),
    );
    let mut trainer = Trainer::new(&device, TrainerOptions::default()).unwrap();
    let optimizer = trainer.optimizer(Adam::new(0.1), &layer).unwrap();
    trainer.resume::<()>(&path, &layer).unwrap();
    assert_moved_as_in_pytorch(&layer);
    let report = trainer.step(&two_batches(&device).0, |step, x| {
        step.minimize(&optimizer, [("mean", layer.forward(x)?.mean()?)])
    });
    assert_eq!((trainer.steps(), report.unwrap().loss_scale), (2, 16_384.0));
}

#[test]
fn inputs_that_batch_norm_cannot_take_are_named() {
    let device = device();
    let layer = BatchNorm2d::new(5, &device).unwrap();
    let refusal = |shape: &[usize]| message(layer.forward(&tensor(1, shape, &device)));
    assert!(refusal(&[2, 4, 3, 3]).contains("has 4 channels"));
    assert!(refusal(&[1, 5, 1, 1]).contains("more than one value in each channel"));
    assert!(refusal(&[0, 5, 3, 3]).contains("more than one value in each channel"));
    let negative = BatchNorm2d::new(5, &device).unwrap().epsilon(-1.0);
    assert!(message(negative.forward(&two_batches(&device).0)).contains("epsilon -1"));
    assert_eq!(layer.num_batches_tracked(), 0);
    for shape in [[1, 5, 1, 1], [0, 5, 3, 3]] {
        let output = eval_mode(|| layer.forward(&tensor(1, &shape, &device))).unwrap();
        assert_eq!(output.shape(), shape);
    }
}

#[test]
fn max_pooling_passes_on_nan_and_gives_a_ties_gradient_to_the_first() {
    let (device, low) = (device(), f32::NEG_INFINITY);
    let pixels = [
        1.0,
        1.0,
        low,
        low,
        2.0,
        f32::NAN,
        1.0,
        1.0,
        low,
        low,
        3.0,
        4.0,
    ];
    let x = Parameter::new(&Tensor::from_slice(&pixels, &[1, 1, 2, 6], &device).unwrap()).unwrap();
    let y = x.tensor().max_pool2d(2).unwrap();
    assert!(values(&y)[..2] == [1.0, low] && values(&y)[2].is_nan());
    let gradient = y.sum().unwrap().backward().unwrap().get(&x).unwrap();
    assert_eq!(
        values(&gradient),
        [1., 0., 1., 0., 0., 1., 0., 0., 0., 0., 0., 0.]
    );
}

#[test]
fn windows_and_scales_that_make_no_sense_are_refused() {
    let x = tensor(1, &[1, 2, 4, 6], &device());
    assert!(message(x.max_pool2d(0)).contains("must be from 1"));
    assert!(message(x.max_pool2d(5)).contains("4×6 is too small"));
    assert!(message(MaxPool2d::new(2).padding(2).forward(&x)).contains("at most half"));
    assert!(message(x.upsample_nearest2d(0)).contains("cannot upsample"));
    assert!(message(x.upsample_nearest2d(usize::MAX)).contains("cannot upsample"));
    assert!(message(x.add_upsampled(&x.narrow(2, 0, 2).unwrap())).contains("does not match"));
}
