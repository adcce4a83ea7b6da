//! Convolutions of random shapes and options, in tiles.

use plimsoll::data::Random;
use plimsoll::{ConvOptions, PaddingMode, Precision, Tensor};

use super::check_in;
use crate::support::is_cpu;

/// Returns the floor over the size of the images.
fn check_convolution(random: &mut Random, scale: usize) -> f64 {
    let mut pick = |choices: &[usize]| choices[random.below(choices.len())];
    let mut options = ConvOptions::default();
    let side = pick(&[1, 2, 3, 3, 3, 4, 4, 5, 7]);
    let kernel = [side, pick(&[side, side, side, side, 1, 3])];
    options.stride = [pick(&[1, 1, 1, 2, 3]); 2];
    options.stride[1] = pick(&[options.stride[0], options.stride[0], options.stride[0], 2]);
    options.dilation = [pick(&[1, 1, 1, 2, 3]); 2];
    options.padding = kernel.map(|side| pick(&[0, 1, 1, side / 2, side + 1]));
    let (is_transposed, reflects) = (pick(&[0, 0, 1]) == 1, pick(&[0, 1]) == 1);
    if is_transposed {
        options.output_padding = options.stride.map(|stride| pick(&[0, stride - 1]));
    } else if reflects {
        options.padding_mode = PaddingMode::Reflect;
    }
    let [inputs, outputs, groups] = match pick(&[0, 0, 1, 1, 2, 3]) {
        0 => [pick(&[1, 3, 7, 20]), pick(&[1, 3, 9, 67]), 1],
        1 => [pick(&[16, 32, 80]), pick(&[16, 48, 80]), 1],
        2 => [1, 1, pick(&[6, 70])],
        _ => [pick(&[2, 3, 16]), pick(&[2, 16]), pick(&[2, 4, 6])],
    };
    options.groups = groups;
    let batch = pick(&[1, 1, 2, 5]);
    let widest = (inputs.max(outputs) * groups).max(4);
    let pixels = scale
        / widest
        / batch
        / if is_transposed {
            options.stride[0] * options.stride[1]
        } else {
            1
        };
    let height = (pixels.isqrt() * pick(&[2, 3, 4, 5]) / 4 + pick(&[0, 1, 2])).max(20);
    let x = [batch, inputs * groups, height, (pixels / height).max(20)];
    let weight = match is_transposed {
        true => [inputs * groups, outputs, kernel[0], kernel[1]],
        false => [outputs * groups, inputs, kernel[0], kernel[1]],
    };
    let precision = [Precision::F32, Precision::Bf16][pick(&[0, 0, 0, 1])];
    let name = format!("{x:?} by {weight:?}, {options:?}, transposed {is_transposed}, {precision}");
    let convolve = if is_transposed {
        Tensor::conv_transpose2d
    } else {
        Tensor::conv2d
    };
    let body = |x: &[Tensor]| convolve(&x[0], &x[1], Some(&x[2]), &options);
    check_in(precision, &name, &[&x, &weight, &[outputs * groups]], &body) as f64
        / (4 * scale) as f64
}

#[test]
fn random_convolutions() {
    let (cases, scale) = if is_cpu() {
        (60, 400_000)
    } else {
        (12, 40_000)
    };
    let cases = std::env::var("PLIMSOLL_TEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let floors = (0..cases).map(|seed| check_convolution(&mut Random::new(seed), scale));
    let far_below = floors.filter(|&fraction| fraction < 0.5).count() as u64;
    assert!(
        far_below >= cases / if is_cpu() { 4 } else { 12 },
        "only {far_below} had a floor under half an image"
    );
}

#[test]
fn random_convolutions_of_volumes() {
    let mut random = Random::new(3);
    for case in 0..if is_cpu() { 8 } else { 2 } {
        let mut triple = |choices: &[usize]| [(); 3].map(|()| choices[random.below(choices.len())]);
        let (mut options, [inputs, outputs, _]) = (
            ConvOptions::<3>::default(),
            triple(if is_cpu() { &[3, 16] } else { &[2] }),
        );
        (options.stride, options.padding, options.dilation) =
            (triple(&[1, 1, 2]), triple(&[0, 1, 2]), triple(&[1, 1, 2]));
        let (mut kernel, mut channels) = (triple(&[1, 2, 3, 3]), [outputs, inputs]);
        if case < 2 {
            (kernel, options.stride, options.dilation) = ([3; 3], [1; 3], [1; 3]);
        }
        let convolve = [Tensor::conv3d, Tensor::conv_transpose3d][case % 2];
        channels.rotate_left(case % 2);
        let shapes: &[&[usize]] = &[
            &[2, inputs, 9, 21, 27],
            &[&channels[..], &kernel].concat(),
            &[outputs],
        ];
        for precision in [Precision::F32, Precision::Bf16]
            .into_iter()
            .take(1 + usize::from(case % 3 == 0))
        {
            check_in(
                precision,
                &format!("{shapes:?}, {options:?}"),
                shapes,
                &|x| convolve(&x[0], &x[1], Some(&x[2]), &options),
            );
        }
    }
}

#[test]
fn a_layer_that_is_used_twice_adds_to_its_gradients_in_tiles() {
    let options = ConvOptions::default();
    // The first is cut along its pixels, and the second along its channels.
    for [samples, channels, side] in [[2, 8, 40], [1, 128, 6]] {
        let shapes: &[&[usize]] = &[
            &[samples, channels, side, side],
            &[channels, channels, 3, 3],
            &[channels],
        ];
        check_in(Precision::F32, "conv", shapes, &|x| {
            let conv = |images: &Tensor| images.conv2d(&x[1], Some(&x[2]), &options);
            conv(&conv(&x[0])?)
        });
    }
}
