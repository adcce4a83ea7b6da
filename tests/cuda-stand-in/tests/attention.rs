//! Attention through cuDNN, beside the CPU's in `f32`.

use plimsoll::{AttentionOptions, Device, MemoryLimit, Parameter, Precision, Tensor, manual_seed};

use crate::control::{counts_during, fail};
use crate::learner::options;
use crate::machine::{MIB, machine, on};

const CALLS: [&str; 3] = [
    "attention in cuDNN",
    "attention gradient in cuDNN",
    "kernel attention",
];

fn card_in(precision: Precision) -> Device {
    Device::open(&options(0).precision(precision)).unwrap()
}

/// The result and the three gradients. The inputs lie as a model's do, with their heads joined.
fn attend(
    device: &Device,
    [batch, heads, shared, queries, keys, width]: [usize; 6],
    options: &AttentionOptions,
) -> Vec<Vec<f32>> {
    manual_seed(5);
    let cpu = Device::cpu().unwrap();
    let normal = |len, heads| {
        Tensor::normal(0.0, 1.0, &[batch, len, heads, width], &cpu)
            .unwrap()
            .to_device(device)
            .unwrap()
    };
    let inputs = [
        normal(queries, heads),
        normal(keys, shared),
        normal(keys, shared),
    ]
    .map(|it| Parameter::new(&it).unwrap());
    let [q, k, v] = inputs
        .each_ref()
        .map(|input| input.tensor().transpose(1, 2).unwrap());
    let result = Tensor::attention(&q, &k, &v, options).unwrap();
    let loss = (&result * normal(queries, heads).transpose(1, 2).unwrap())
        .unwrap()
        .sum()
        .unwrap();
    let gradients = loss.backward().unwrap();
    let all = [result]
        .into_iter()
        .chain(inputs.iter().map(|input| gradients.get(input).unwrap()));
    all.map(|tensor| tensor.to_vec().unwrap()).collect()
}

/// Gives the counts of [`CALLS`].
fn check(
    card: &Device,
    tolerance: f32,
    shape: [usize; 6],
    options: &AttentionOptions,
) -> [usize; 3] {
    let expected = attend(&Device::cpu().unwrap(), shape, options);
    counts_during(CALLS, || {
        for (number, (found, expected)) in attend(card, shape, options)
            .iter()
            .zip(expected)
            .enumerate()
        {
            let error: f32 = found
                .iter()
                .zip(&expected)
                .map(|(a, b)| (a - b).powi(2))
                .sum();
            let error = (error / expected.iter().map(|b| b * b).sum::<f32>()).sqrt();
            assert!(
                error < tolerance,
                "array {number} of {shape:?} is off by {error}"
            );
        }
    })
}

#[test]
fn cudnn_takes_what_it_can_in_16_bits_and_our_kernel_the_rest() {
    on([machine()], || {
        let (plain, causal) = (AttentionOptions::new(), AttentionOptions::new().causal());
        for (precision, tolerance) in [(Precision::Bf16, 1e-2), (Precision::F16, 1.5e-3)] {
            let card = card_in(precision);
            assert_eq!(
                check(&card, tolerance, [2, 4, 2, 70, 70, 16], &causal),
                [1, 1, 0]
            );
            assert_eq!(
                check(&card, tolerance, [1, 3, 3, 33, 50, 8], &plain),
                [1, 1, 0]
            );
            assert_eq!(
                check(&card, tolerance, [1, 1, 1, 33, 33, 12], &causal),
                [0, 0, 4]
            );
            assert_eq!(
                check(&card, tolerance, [1, 1, 1, 33, 40, 8], &causal),
                [0, 0, 4]
            );
        }
        assert_eq!(
            check(
                &card_in(Precision::Tf32),
                1e-5,
                [1, 1, 1, 33, 33, 8],
                &causal
            ),
            [0, 0, 4]
        );
    });
}

#[test]
fn either_pass_can_fall_back_on_our_kernel_with_the_other_ones_statistics() {
    on([machine()], || {
        for (failing, expected) in [(0, [1, 1, 1]), (1, [1, 1, 3])] {
            fail(CALLS[failing], 0, 1, 5000);
            let calls = check(
                &card_in(Precision::F16),
                1.5e-3,
                [1, 2, 1, 40, 40, 8],
                &AttentionOptions::new().causal(),
            );
            assert_eq!(calls, expected);
        }
    });
}

#[test]
fn a_limit_has_the_gradient_take_a_few_heads_at_a_time() {
    on([machine().with("STAND_IN_PAGE_KIB", 4)], || {
        let options = options(0)
            .precision(Precision::F16)
            .memory_limit(MemoryLimit::Bytes(MIB / 2));
        let calls = check(
            &Device::open(&options).unwrap(),
            1.5e-3,
            [1, 5, 5, 100, 100, 8],
            &AttentionOptions::new().causal(),
        );
        assert_eq!(calls, [1, 3, 0]);
    });
}
