//! Reports of loading, and summaries.

use plimsoll::nn::{BatchNorm2d, Conv2d, Linear, Relu, Sequential};
use plimsoll::{Device, Layer, Module, Parameter, Tensor};

use crate::support::{device, device_with, message, values};

#[derive(Module)]
struct Classifier {
    scale: Option<Parameter>,
    body: Sequential,
    head: Linear,
    spare: Option<Linear>,
}

fn classifier(classes: usize, device: &Device) -> Classifier {
    let body = Sequential::new()
        .then(Conv2d::new(3, 4, 3, device).unwrap())
        .then(BatchNorm2d::new(4, device).unwrap())
        .then(Relu);
    Classifier {
        scale: None,
        body,
        head: Linear::new(4, classes, device).unwrap(),
        spare: None,
    }
}

#[test]
fn matching_weights_are_loaded_and_the_rest_reported() {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let (path, mut saved, mut model) = (
        folder.path().join("w"),
        classifier(10, &device),
        classifier(2, &device),
    );
    saved.spare = Some(Linear::new(1, 1, &device).unwrap().with_bias(false));
    model.scale = Some(Parameter::new(&Tensor::ones(&[], &device).unwrap()).unwrap());
    saved.save_weights(&path).unwrap();
    let first = |module: &dyn Module| values(&module.parameters()[0].1.tensor());
    let (body, head) = (first(&model.body), first(&model.head));

    assert!(
        message(model.load_weights(&path))
            .contains("scale is missing, head.weight is [10, 4] where the model has [2, 4]")
    );
    assert_eq!(first(&model.body), body);
    let report = model.load_matching_weights(&path).unwrap();
    assert_eq!(
        (first(&model.body), first(&model.head)),
        (first(&saved.body), head)
    );
    assert_eq!(
        report.to_string(),
        "tensors loaded: 6; missing: scale; misshapen: head.weight is [10, 4] where the model has [2, 4], \
         head.bias is [10] where the model has [2]; unused: spare.weight"
    );
    assert!(message(model.body.load_matching_weights(&path)).contains("it also holds body.0.bias"));
}

#[test]
fn a_tied_parameter_needs_only_one_of_its_names() {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let [saved, tied] = [1.0, 0.0]
        .map(|value| Parameter::new(&Tensor::full(value, &[], &device).unwrap()).unwrap());
    [&saved].save_weights(folder.path().join("w")).unwrap();
    assert!(
        [&tied, &tied]
            .load_weights(folder.path().join("w"))
            .unwrap()
            .is_complete()
    );
    assert_eq!(values(&tied.tensor()), [1.0]);
}

#[test]
fn a_summary_lists_layers_and_shapes_without_computing() {
    let device = device_with(4 << 20);
    let mut model = classifier(2, &device);
    model.scale = Some(Parameter::new(&Tensor::ones(&[], &device).unwrap()).unwrap());
    model.head.freeze().unwrap();
    let features = || {
        model
            .body
            .forward(&Tensor::zeros(&[64, 3, 1026, 1026], &device)?)
    };
    let summary = model.summary_with(|| {
        model
            .head
            .forward(&features()?.mean_over(&[2, 3])?.reshape(&[64, 4])?)
    });
    assert_eq!(
        summary.unwrap().to_string(),
        "layer   kind         parameters  output
        Classifier            1
body.0  Conv2d              112  [64, 4, 1024, 1024]
body.1  BatchNorm2d           8  [64, 4, 1024, 1024]
body.2  Relu                  0
head    Linear        frozen 10  [64, 2]
131 parameters in 524 B, of which 121 are trained"
    );
    let inner = model.body.summary_with(features).unwrap();
    assert_eq!(
        (
            inner.layers[0].path.as_str(),
            inner.layers[0].output.is_some()
        ),
        ("0", true)
    );
}
