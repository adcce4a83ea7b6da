use plimsoll::nn::{Conv2d, ConvTranspose2d, InstanceNorm2d, Linear, Relu, Sequential};
use plimsoll::{Device, Layer, Module, Parameter};

use crate::support::{device, message, tensor, values};

#[derive(Module)]
struct Pair<M>(M, M);

#[derive(Module)]
struct Model {
    #[module(rename = "Stem")]
    stem: Sequential,
    heads: Vec<Pair<Linear>>,
    r#loop: Option<Box<Linear>>,
    tied: Parameter,
    width: usize,
    #[module(skip)]
    _notes: std::path::PathBuf,
}

fn model(width: usize, device: &Device) -> Model {
    let linear = || Linear::new(2, width, device).unwrap().with_bias(false);
    let inner = Sequential::new()
        .then(Relu)
        .then(Conv2d::new(3, 4, 3, device).unwrap())
        .then(InstanceNorm2d::new());
    let heads = vec![Pair(linear(), linear())];
    let tied = heads[0].0.weight.clone();
    Model {
        stem: Sequential::new().gap().then(inner),
        heads,
        r#loop: Some(Box::new(linear())),
        tied,
        width,
        _notes: "".into(),
    }
}

fn all_values(model: &Model) -> Vec<Vec<f32>> {
    model
        .parameters()
        .iter()
        .map(|(_, parameter)| values(&parameter.tensor()))
        .collect()
}

#[test]
fn the_derive_registers_every_field_under_pytorchs_names() {
    let names: Vec<_> = model(5, &device())
        .parameters()
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    assert_eq!(
        names,
        [
            "Stem.1.1.weight",
            "Stem.1.1.bias",
            "heads.0.0.weight",
            "heads.0.1.weight",
            "loop.weight"
        ]
    );
}

#[test]
fn shape_errors_name_the_layer() {
    let device = device();
    let model = model(5, &device);
    let failure = |shape: &[usize]| message(model.stem.forward(&tensor(1, shape, &device)));
    assert!(failure(&[1, 2, 8, 8]).starts_with("layer 1.1 (Conv2d)"));
    model.name_layers();
    assert!(failure(&[1, 2, 8, 8]).starts_with(
        "layer Stem.1.1 (Conv2d): expected 3 input channels, but the input is [1, 2, 8, 8] (at "
    ));
    assert!(failure(&[1, 3, 2, 8]).contains("an input of 2×8 is too small for a 3×3 kernel"));
    assert!(failure(&[1, 3, 3, 3]).starts_with("layer Stem.1.2 (InstanceNorm2d)"));
    assert!(
        message(model.heads[0].1.forward(&tensor(1, &[7], &device)))
            .starts_with("layer heads.0.1 (Linear)")
    );
}

#[test]
fn layers_start_as_pytorchs_do() {
    let device = device();
    let linear = Linear::new(400, 300, &device).unwrap();
    let conv = Conv2d::new(16, 300, 5, &device).unwrap();
    let transposed = ConvTranspose2d::new(7, 400, 1, &device).unwrap();
    // Each has a fan-in of 400.
    for (name, parameter) in (linear, conv, transposed).parameters() {
        let values = values(&parameter.tensor());
        let (least, most) = values
            .iter()
            .fold((0.0_f32, 0.0_f32), |(least, most), &value| {
                (least.min(value), most.max(value))
            });
        assert!(
            (-0.05..-0.047).contains(&least) && (0.047..=0.05).contains(&most),
            "{name}: {least} to {most}"
        );
    }
}

#[test]
fn linear_maps_the_last_axis() {
    let device = device();
    let layer = Linear::new(2, 1, &device).unwrap();
    let (weight, bias) = (
        values(&layer.weight.tensor()),
        values(&layer.bias.as_ref().unwrap().tensor())[0],
    );
    let input = tensor(1, &[2, 3, 2], &device);
    let output = layer.forward(&input).unwrap();
    assert_eq!(output.shape(), [2, 3, 1]);
    for (row, output) in values(&input).chunks(2).zip(values(&output)) {
        assert!((row[0] * weight[0] + row[1] * weight[1] + bias - output).abs() < 1e-6);
    }
}

#[test]
fn weights_come_back_from_a_file_and_a_misfit_changes_nothing() {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let path = folder.path().join("weights.safetensors");
    let [saved, same, wider] = [5, 5, 6].map(|width| model(width, &device));
    saved.save_weights(&path).unwrap();

    assert!(same.load_weights(&path).unwrap().unused.is_empty());
    assert_eq!(all_values(&same), all_values(&saved));

    let before = all_values(&wider);
    assert!(
        message(wider.load_weights(&path))
            .contains("heads.0.0.weight is [5, 2] where the model has [6, 2]")
    );
    assert_eq!(all_values(&wider), before);
    let shallower = Model {
        r#loop: None,
        ..same
    };
    assert!(message(shallower.load_weights(&path)).contains("no place for loop.weight"));
    assert_eq!(
        shallower.load_matching_weights(&path).unwrap().unused,
        ["loop.weight"]
    );
}
