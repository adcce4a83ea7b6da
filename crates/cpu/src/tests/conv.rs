use super::{
    conv_case::{Case, Pixels, Type},
    *,
};
use crate::{
    Conv,
    ConvPass::*,
    FloatsMut,
    PaddingMode::{self, *},
};

pub fn square(
    size: usize,
    [in_channels, out_channels]: [usize; 2],
    [kernel, stride, padding]: [usize; 3],
    padding_mode: PaddingMode,
) -> Conv {
    Conv {
        batch: 1,
        in_size: [size; 2],
        in_channels,
        out_channels,
        kernel: [kernel; 2],
        stride: [stride; 2],
        padding: [padding; 2],
        padding_mode,
        dilation: [1; 2],
        groups: 1,
    }
}

fn grouped(groups: usize, conv: Conv) -> Conv {
    Conv { groups, ..conv }
}

fn dilated(dilation: usize, conv: Conv) -> Conv {
    let dilation = [dilation; 2];
    Conv { dilation, ..conv }
}

/// Checks every pass, once with `f32` images and once with any.
fn verify_all(convs: impl IntoIterator<Item = Conv>) {
    let mut dice = Dice(3);
    for conv in convs {
        for types in [&[Type::F32][..], &[Type::Bf16, Type::Bf16, Type::F16]] {
            let case = Case::new(conv, types, &mut dice);
            for (pass, expected) in [Forward, InputGradient, WeightGradient]
                .into_iter()
                .zip(case.reference())
            {
                let scratch = |cpu: &Cpu| cpu.conv_scratch(&conv.into(), pass);
                verify(
                    (pass, conv, types),
                    &expected,
                    scratch,
                    |cpu, out, scratch| case.run(cpu, pass, out.into(), scratch),
                );
            }
        }
    }
}

/// One convolution for each method.
fn methods() -> [Conv; 8] {
    [
        grouped(72, square(9, [72, 72], [3, 2, 1], Zeros)),
        dilated(2, grouped(6, square(9, [24, 18], [3, 1, 2], Reflect))),
        square(16, [16, 128], [4, 1, 1], Zeros),
        square(26, [3, 20], [7, 1, 3], Reflect),
        square(17, [24, 72], [3, 2, 1], Zeros),
        square(18, [32, 48], [3, 1, 1], Reflect),
        square(9, [40, 80], [1, 1, 0], Zeros),
        square(4, [32, 32], [3, 1, 1], Zeros),
    ]
}

#[test]
fn pairs_round_the_weights_and_nothing_else() {
    let mut dice = Dice(7);
    let cpu = |isa| Cpu::with_isa(1, isa).unwrap();
    for conv in [
        square(9, [40, 80], [1, 1, 0], Zeros),
        square(12, [24, 72], [3, 2, 1], Reflect),
    ] {
        let mut rounded = Case::new(conv, &[Type::Bf16], &mut dice);
        let exact = Case {
            weight: dice.values(rounded.weight.len()),
            ..rounded.clone()
        };
        rounded.weight = Pixels::new(Type::Bf16, &exact.weight).values();
        for pass in [Forward, InputGradient] {
            let agree = |cpu: Cpu| {
                exact.image(&cpu, pass, Type::F32) == rounded.image(&cpu, pass, Type::F32)
            };
            assert!(
                agree(cpu(Isa::Wide)) && !agree(cpu(Isa::Portable)),
                "{pass:?} of {conv:?}"
            );
        }
    }
}

#[test]
fn a_16_bit_output_is_rounded_once() {
    let mut dice = Dice(6);
    for (conv, of) in methods()
        .into_iter()
        .flat_map(|conv| [(conv, Type::Bf16), (conv, Type::F16)])
    {
        let case = Case::new(conv, &[of], &mut dice);
        for [_, cpu, _] in CPUS.iter() {
            for pass in [Forward, InputGradient] {
                let expected = Pixels::new(of, &case.image(cpu, pass, Type::F32)).values();
                let found = case.image(cpu, pass, of);
                assert!(
                    bits(&found) == bits(&expected),
                    "{pass:?} of {conv:?} as {of:?} on {}",
                    cpu.isa()
                );
            }
        }
    }
}

fn random_geometry(dice: &mut Dice, dilations: &[usize]) -> Conv {
    let padding_mode = dice.pick(&[Zeros, Reflect]);
    let in_size = [dice.roll(1..=28), dice.roll(1..=36)];
    let padding = in_size.map(|size| match padding_mode {
        Zeros => dice.roll(0..=4),
        Reflect => dice.roll(0..=4.min(size - 1)),
    });
    let dilation = [0, 1].map(|_| dice.pick(dilations));
    let most_taps = |axis: usize| (in_size[axis] + 2 * padding[axis]).div_ceil(dilation[axis]);
    Conv {
        batch: dice.pick(&[0, 1, 1, 1, 2, 2, 3]),
        in_size,
        in_channels: dice.pick(&[1, 2, 3, 5, 8, 17]),
        out_channels: dice.pick(&[1, 2, 3, 7, 8, 19]),
        kernel: [0, 1].map(|axis| dice.roll(1..=5.min(most_taps(axis)))),
        stride: [0, 1].map(|_| dice.pick(&[1, 1, 2, 2, 3, 4])),
        padding,
        padding_mode,
        dilation,
        groups: 1,
    }
}

#[test]
fn random_geometries_match_the_reference() {
    let mut dice = Dice(4);
    verify_all((0..200).map(|_| random_geometry(&mut dice, &[1])));
}

#[test]
fn random_groups_and_dilations_match_the_reference() {
    let mut dice = Dice(8);
    verify_all((0..150).map(|index| {
        let conv = random_geometry(&mut dice, &[1, 1, 2, 2, 3, 4, 6, 40]);
        let (groups, [inputs, outputs]) = match index % 3 {
            0 => (1, [conv.in_channels, conv.out_channels]),
            1 => (dice.pick(&[2, 3, 8, 19, 70]), [1; 2]),
            _ => (
                dice.pick(&[2, 3, 5]),
                [0, 1].map(|_| dice.pick(&[1, 2, 4, 9])),
            ),
        };
        Conv {
            in_channels: groups * inputs,
            out_channels: groups * outputs,
            groups,
            ..conv
        }
    }));
}

#[test]
fn grouped_and_dilated_layers_match_the_reference() {
    verify_all([
        grouped(144, square(34, [144, 144], [3, 1, 1], Zeros)),
        grouped(530, square(9, [530, 530], [3, 2, 1], Zeros)),
        grouped(16, square(26, [16, 16], [13, 1, 6], Reflect)),
        grouped(24, square(21, [24, 24], [5, 2, 2], Reflect)),
        grouped(
            32,
            Conv {
                in_size: [2, 600],
                ..square(0, [32, 32], [3, 2, 1], Zeros)
            },
        ),
        grouped(96, square(7, [96, 96], [7, 1, 3], Zeros)),
        grouped(300, square(5, [300, 300], [1, 1, 0], Zeros)),
        grouped(10, square(14, [40, 40], [3, 1, 1], Reflect)),
        grouped(2, square(12, [64, 32], [3, 1, 1], Zeros)),
        grouped(3, square(9, [60, 48], [1, 1, 0], Zeros)),
        dilated(2, square(40, [16, 24], [3, 1, 2], Zeros)),
        dilated(5, square(19, [16, 32], [3, 1, 3], Zeros)),
        dilated(3, square(25, [32, 16], [4, 1, 2], Zeros)),
        dilated(2, square(21, [20, 24], [3, 1, 2], Zeros)),
        grouped(35, square(12, [140, 140], [3, 1, 1], Zeros)),
        dilated(12, square(17, [32, 32], [3, 1, 12], Reflect)),
    ]);
}

#[test]
fn cyclegan_layers_match_the_reference() {
    verify_all([
        square(20, [3, 64], [7, 1, 3], Reflect),
        square(20, [64, 3], [7, 1, 3], Reflect),
        square(18, [32, 64], [3, 2, 1], Zeros),
        square(16, [64, 64], [3, 1, 1], Reflect),
        square(34, [3, 64], [4, 2, 1], Zeros),
        square(7, [64, 128], [4, 1, 1], Zeros),
        square(7, [512, 1], [4, 1, 1], Zeros),
    ]);
}

#[test]
fn hourglass_layers_match_the_reference() {
    let layers = [
        square(36, [3, 64], [7, 2, 3], Zeros),
        square(8, [256, 128], [1, 1, 0], Zeros),
        square(8, [256, 16], [1, 1, 0], Zeros),
        square(8, [16, 256], [1, 1, 0], Zeros),
        square(33, [20, 40], [1, 1, 0], Zeros),
        square(8, [64, 64], [3, 1, 1], Zeros),
        square(4, [128, 128], [3, 1, 1], Zeros),
    ];
    verify_all(layers.map(|conv| Conv { batch: 2, ..conv }));
}

#[test]
fn channels_that_cross_every_block_size_match_the_reference() {
    verify_all([
        square(5, [300, 270], [1, 1, 0], Zeros),
        square(5, [100, 141], [3, 1, 1], Reflect),
        square(6, [70, 50], [4, 2, 1], Zeros),
        square(9, [45, 5], [7, 1, 3], Reflect),
    ]);
}

#[test]
fn winograd_matches_the_reference_wherever_the_tiles_end() {
    let mut dice = Dice(14);
    let sizes = (0..4).flat_map(|rest| [[16 + rest, 19 - rest], [6 + rest, 41 + rest]]);
    let paddings = [
        ([1, 1], Reflect),
        ([0, 1], Reflect),
        ([1, 1], Zeros),
        ([0, 3], Zeros),
    ];
    verify_all(
        sizes
            .flat_map(|size| paddings.map(|padding| (size, padding)))
            .flat_map(|(size, padding)| [(size, padding, 3), (size, padding, 4)])
            .map(|(in_size, (padding, mode), kernel)| {
                let channels = [0, 1].map(|_| dice.pick(&[16, 16, 24, 32, 48]));
                Conv {
                    batch: dice.roll(1..=2),
                    in_size,
                    padding,
                    ..square(0, channels, [kernel, 1, 0], mode)
                }
            }),
    );
    verify_all([
        square(14, [80, 144], [3, 1, 1], Reflect),
        square(70, [32, 16], [3, 1, 1], Reflect),
        square(95, [16, 32], [3, 1, 1], Zeros),
        square(14, [1024, 16], [3, 1, 1], Zeros),
        square(14, [16, 288], [3, 1, 1], Zeros),
        square(23, [144, 144], [4, 1, 1], Zeros),
        Conv {
            in_size: [4, 60],
            ..square(0, [16, 32], [3, 1, 1], Reflect)
        },
        Conv {
            in_size: [5, 60],
            ..square(0, [16, 32], [4, 1, 1], Reflect)
        },
    ]);
}

#[test]
fn extreme_geometries_match_the_reference() {
    let thin = square(1, [4, 9], [1, 1, 0], Reflect);
    verify_all([
        square(40, [2, 3], [3, 1, 39], Reflect),
        square(40, [2, 3], [2, 3, 17], Reflect),
        square(3, [2, 3], [2, 1, 30], Zeros),
        square(0, [2, 3], [2, 1, 1], Zeros),
        square(40, [16, 5], [40, 1, 0], Zeros),
        square(130, [3, 10], [32, 32, 0], Zeros),
        square(300, [3, 2], [1, 100, 0], Zeros),
        grouped(8, square(9, [8, 8], [3, 1 << 62, 1], Zeros)),
        Conv {
            in_size: [2, 700],
            kernel: [2, 5],
            padding: [1, 2],
            ..thin
        },
        Conv {
            in_size: [700, 1],
            kernel: [5, 1],
            padding: [2, 0],
            ..thin
        },
    ]);
}

#[test]
fn a_sample_does_not_depend_on_its_batch() {
    let mut dice = Dice(5);
    for (conv, of) in methods()
        .into_iter()
        .flat_map(|conv| [(conv, Type::F32), (conv, Type::Bf16)])
    {
        let whole = Case {
            may_round: of == Type::Bf16,
            ..Case::new(Conv { batch: 5, ..conv }, &[of], &mut dice)
        };
        let last = |data: &[f32]| data[data.len() / 5 * 4..].to_vec();
        let mut alone = Case {
            conv,
            ..whole.clone()
        };
        let addends = alone
            .endings
            .iter_mut()
            .flat_map(|ending| &mut ending.addend);
        for image in addends.chain([&mut alone.x, &mut alone.dy]) {
            *image = Pixels::new(of, &last(&image.values()));
        }
        for [_, cpu, _] in CPUS.iter() {
            for pass in [Forward, InputGradient] {
                let [whole, alone] = [&whole, &alone].map(|case| case.image(cpu, pass, of));
                assert!(
                    bits(&last(&whole)) == bits(&alone),
                    "{pass:?} of {conv:?} on {}",
                    cpu.isa()
                );
            }
        }
    }
}

#[test]
fn scratch_stays_small_for_huge_images_and_batches() {
    for (channels, window) in [
        ([3, 64], [7, 1, 3]),
        ([64, 3], [7, 1, 3]),
        ([64, 128], [3, 2, 1]),
        ([256, 256], [3, 1, 1]),
    ] {
        let conv = Conv {
            batch: 64,
            ..square(4096, channels, window, Reflect)
        };
        let transformed_weights = 4 * channels[0] * channels[1] * window[0] * window[0];
        for [_, cpu, _] in CPUS.iter() {
            for pass in [Forward, InputGradient, WeightGradient] {
                let mib = cpu
                    .conv_scratch(&conv.into(), pass)
                    .saturating_sub(transformed_weights)
                    >> 18;
                assert!(mib < 7, "{pass:?} of {conv:?} takes {mib} MiB");
            }
        }
    }
}

#[test]
fn no_cyclegan_layer_needs_as_much_as_the_largest_norm() {
    // An instance norm's gradient works on three of the largest images, which sets the least memory without tiles.
    const NORM: usize = 3 * 256 * 256 * 64;
    for conv in [
        square(256, [3, 64], [7, 1, 3], Reflect),
        square(256, [64, 3], [7, 1, 3], Reflect),
        square(256, [64, 128], [3, 2, 1], Zeros),
        square(64, [256, 256], [3, 1, 1], Reflect),
        square(32, [256, 512], [4, 1, 1], Zeros),
    ] {
        let x = conv.in_size[0].pow(2) * conv.in_channels;
        let y = conv.out_size()[0].pow(2) * conv.out_channels;
        let weight = conv.kernel[0].pow(2) * conv.in_channels * conv.out_channels;
        for cpu in CPUS.iter().flatten() {
            for (pass, addend) in [(Forward, y), (InputGradient, x), (WeightGradient, 0)] {
                let total = x + y + weight + addend + cpu.conv_scratch(&conv.into(), pass);
                assert!(
                    total < NORM,
                    "{pass:?} of {conv:?} takes {} MiB on {cpu:?}",
                    total >> 18
                );
            }
        }
    }
}

#[test]
#[should_panic(expected = "scratch has 0 elements")]
fn short_scratch_is_refused() {
    let conv = square(1, [1, 1], [1, 1, 0], Zeros);
    Case::new(conv, &[Type::F32], &mut Dice(0)).run(
        &CPUS[0][0],
        Forward,
        FloatsMut::F32(&mut [0.0]),
        &mut [],
    );
}

#[test]
#[should_panic(expected = "the output has 2 elements")]
fn an_output_of_the_wrong_size_is_refused() {
    let conv = square(1, [1, 1], [1, 1, 0], Zeros);
    Case::new(conv, &[Type::F32], &mut Dice(0)).run(
        &CPUS[0][0],
        Forward,
        FloatsMut::F32(&mut [0.0; 2]),
        &mut [0.0; 4096],
    );
}

#[test]
#[should_panic(expected = "is not a valid convolution")]
fn a_mirror_wider_than_the_image_is_refused() {
    square(3, [1, 1], [1, 1, 3], Reflect).out_size();
}
