use plimsoll::nn::MultiheadAttention;
use plimsoll::{AttentionOptions, Module, Parameter, Tensor, eval_mode, manual_seed};
use plimsoll_tensor::MicroBatchScope;

use crate::op_table::relative_error;
use crate::support::{device, live, message, peak_of, tensor, values};

fn attend(x: &Tensor, options: &AttentionOptions) -> Tensor {
    Tensor::attention(x, x, x, options).unwrap()
}

#[test]
fn the_memory_of_attention_is_linear_in_the_length() {
    let device = device();
    let [short, long] = [256, 512].map(|len| {
        let x = Parameter::new(&tensor(1, &[1, 1, len, 4], &device)).unwrap();
        let options = AttentionOptions::new().causal().dropout(0.1);
        let before = live(&device);
        let step = || {
            drop(
                attend(&x.tensor(), &options)
                    .sum()
                    .unwrap()
                    .backward()
                    .unwrap(),
            )
        };
        peak_of(&device, step) - before
    });
    assert!(long <= 2 * short, "{short} and {long}");
    assert!(long < 512 * 512 * size_of::<f32>() / 4, "{long}");
}

#[test]
fn dropout_keeps_the_mean_and_is_keyed_by_the_samples_place() {
    let device = device();
    let options = AttentionOptions::new().dropout(0.25);
    // Every weight is 1/40, and the values show which were kept.
    let q = Tensor::zeros(&[3, 2, 40, 1], &device).unwrap();
    let identity = Vec::from_iter((0..1600).map(|at| f32::from(at % 41 == 0)));
    let v = Tensor::from_slice(&identity, &[40, 40], &device).unwrap();
    let weights = |samples: std::ops::Range<usize>| {
        let q = q.narrow(0, samples.start, samples.len()).unwrap();
        let v = v.broadcast_to(&[samples.len(), 2, 40, 40]).unwrap();
        let scope = MicroBatchScope { key: 7, samples };
        values(
            &scope
                .run(|| Tensor::attention(&q, &q, &v, &options))
                .unwrap(),
        )
    };
    let whole = weights(0..3);
    assert_eq!(whole, [weights(0..2), weights(2..3)].concat());
    let kept = whole.iter().filter(|&&weight| weight != 0.0);
    assert!(
        kept.clone()
            .all(|weight| (weight * 30.0 - 1.0).abs() < 1e-5)
    );
    assert!((7000..7400).contains(&kept.count()));
    assert!(relative_error(&eval_mode(|| weights(0..1)), &[0.025; 3200]) < 1e-6);
}

#[test]
fn a_query_that_sees_nothing_gives_zeros_and_no_gradient() {
    let device = device();
    let x = Parameter::new(&tensor(1, &[1, 2, 3, 4], &device)).unwrap();
    let hidden = [
        Tensor::from_slice(&[false], &[1], &device).unwrap(),
        Tensor::full(f64::NEG_INFINITY, &[3, 3], &device).unwrap(),
    ];
    let masked = hidden.map(|mask| attend(&x.tensor(), &AttentionOptions::new().mask(&mask)));
    let none = x.tensor().narrow(2, 0, 0).unwrap();
    let keyless = Tensor::attention(&x.tensor(), &none, &none, &AttentionOptions::new());
    for y in masked.into_iter().chain([keyless.unwrap()]) {
        assert_eq!(values(&y), [0.0; 24]);
        let gradients = y.sum().unwrap().backward().unwrap();
        assert_eq!(values(&gradients.get(&x).unwrap()), [0.0; 24]);
    }
}

#[test]
fn the_layer_has_pytorchs_names() {
    manual_seed(0);
    let layer = MultiheadAttention::new(6, 2, &device())
        .unwrap()
        .batch_first(true);
    let names = Vec::from_iter(layer.parameters().into_iter().map(|(name, _)| name));
    let expected = [
        "in_proj_weight",
        "in_proj_bias",
        "out_proj.weight",
        "out_proj.bias",
    ];
    assert_eq!(names, expected);
}

#[test]
fn bad_arguments_of_attention_are_named() {
    let device = device();
    let (x, narrow) = (
        tensor(1, &[1, 2, 3, 4], &device),
        tensor(1, &[1, 2, 3, 2], &device),
    );
    let options = AttentionOptions::new;
    for (keys, options, expected) in [
        (&narrow, options(), "keys [1, 2, 3, 2]"),
        (&x, options().mask(&narrow), "the mask: cannot broadcast"),
        (&x, options().dropout(f64::NAN), "from 0 to 1"),
    ] {
        let error = message(Tensor::attention(&x, keys, &x, &options));
        assert!(error.contains(expected), "{error}");
    }
    assert!(message(MultiheadAttention::new(6, 0, &device)).contains("among 0 heads"));
}
