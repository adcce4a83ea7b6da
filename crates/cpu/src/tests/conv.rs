use super::*;
use crate::{
    Conv,
    ConvPass::{self, *},
    PaddingMode::{self, *},
};

fn square(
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
    }
}

struct Case {
    conv: Conv,
    x: Vec<f32>,
    weight: Vec<f32>,
    dy: Vec<f32>,
    /// For the output channels and for the input channels.
    biases: Option<[Vec<f32>; 2]>,
}

impl Case {
    fn new(conv: Conv, dice: &mut Dice) -> Case {
        let count = |size: [usize; 2]| size[0] * size[1];
        let mut x = dice.values(conv.batch * count(conv.in_size) * conv.in_channels);
        // Inputs of one sign, as after a ReLU, are the harder case for Winograd's rounding.
        if dice.pick(&[true, false]) {
            x.iter_mut().for_each(|x| *x = x.abs());
        }
        Case {
            conv,
            x,
            weight: dice.values(conv.out_channels * count(conv.kernel) * conv.in_channels),
            dy: dice.values(conv.batch * count(conv.out_size()) * conv.out_channels),
            biases: dice
                .pick(&[true, false])
                .then(|| [conv.out_channels, conv.in_channels].map(|n| dice.values(n))),
        }
    }

    fn bias(&self, side: usize) -> Option<&[f32]> {
        self.biases.as_ref().map(|biases| &biases[side][..])
    }

    /// The input pixel that a tap of a window reads along one axis.
    fn pixel(&self, axis: usize, window: usize, tap: usize) -> Option<usize> {
        let conv = self.conv;
        let size = conv.in_size[axis] as isize;
        match (window * conv.stride[axis] + tap) as isize - conv.padding[axis] as isize {
            at if (0..size).contains(&at) => Some(at as usize),
            _ if conv.padding_mode == Zeros => None,
            at if at < 0 => Some(-at as usize),
            at => Some((2 * size - 2 - at) as usize),
        }
    }

    /// The results of the three passes.
    fn reference(&self) -> [Vec<f64>; 3] {
        let Conv {
            in_size,
            in_channels,
            out_channels,
            kernel,
            ..
        } = self.conv;
        let ([height, width], taps) = (self.conv.out_size(), kernel[0] * kernel[1]);
        let start = |len: usize, bias: Option<&[f32]>| -> Vec<f64> {
            (0..len)
                .map(|i| bias.map_or(0.0, |bias| bias[i % bias.len()].into()))
                .collect()
        };
        let mut y = start(self.dy.len(), self.bias(0));
        let mut dx = start(self.x.len(), self.bias(1));
        let mut dweight = start(self.weight.len(), None);
        for (out, y) in y.iter_mut().enumerate() {
            let (pixel, channel) = (out / out_channels, out % out_channels);
            for tap in 0..taps {
                let row = self.pixel(0, pixel / width % height, tap / kernel[1]);
                let column = self.pixel(1, pixel % width, tap % kernel[1]);
                let Some((row, column)) = row.zip(column) else {
                    continue;
                };
                let input = ((pixel / width / height * in_size[0] + row) * in_size[1] + column)
                    * in_channels;
                for (i, w) in
                    (input..input + in_channels).zip((channel * taps + tap) * in_channels..)
                {
                    let [x, weight, dy] = [self.x[i], self.weight[w], self.dy[out]].map(f64::from);
                    *y += x * weight;
                    dx[i] += dy * weight;
                    dweight[w] += dy * x;
                }
            }
        }
        [y, dx, dweight]
    }

    fn run(&self, cpu: &Cpu, pass: ConvPass, out: &mut [f32], scratch: &mut [f32]) {
        let Case {
            conv,
            x,
            weight,
            dy,
            ..
        } = self;
        match pass {
            Forward => cpu.conv_forward(conv, x, weight, self.bias(0), out, scratch),
            InputGradient => cpu.conv_input_gradient(conv, dy, weight, self.bias(1), out, scratch),
            WeightGradient => cpu.conv_weight_gradient(conv, x, dy, out, scratch),
        }
    }
}

fn verify_all(convs: impl IntoIterator<Item = Conv>) {
    let mut dice = Dice(3);
    for conv in convs {
        let case = Case::new(conv, &mut dice);
        for (pass, expected) in [Forward, InputGradient, WeightGradient]
            .into_iter()
            .zip(case.reference())
        {
            let scratch = |cpu: &Cpu| cpu.conv_scratch(&conv, pass);
            verify((pass, conv), &expected, scratch, |cpu, out, scratch| {
                case.run(cpu, pass, out, scratch)
            });
        }
    }
}

#[test]
fn random_geometries_match_the_reference() {
    let mut dice = Dice(4);
    verify_all((0..200).map(|_| {
        let padding_mode = dice.pick(&[Zeros, Reflect]);
        let in_size = [dice.roll(1..=28), dice.roll(1..=36)];
        let padding = in_size.map(|size| {
            dice.roll(
                0..=if padding_mode == Zeros {
                    4
                } else {
                    4.min(size - 1)
                },
            )
        });
        Conv {
            batch: dice.pick(&[0, 1, 1, 1, 2, 2, 3]),
            in_size,
            in_channels: dice.pick(&[1, 2, 3, 5, 8, 17]),
            out_channels: dice.pick(&[1, 2, 3, 7, 8, 19]),
            kernel: [0, 1].map(|axis| dice.roll(1..=5.min(in_size[axis] + 2 * padding[axis]))),
            stride: [0, 1].map(|_| dice.pick(&[1, 1, 2, 2, 3, 4])),
            padding,
            padding_mode,
        }
    }));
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
            .map(|(in_size, (padding, mode))| {
                let channels = [0, 1].map(|_| dice.pick(&[16, 16, 24, 32, 48]));
                Conv {
                    batch: dice.roll(1..=2),
                    in_size,
                    padding,
                    ..square(0, channels, [3, 1, 0], mode)
                }
            }),
    );
    verify_all([
        square(14, [80, 144], [3, 1, 1], Reflect),
        square(70, [16, 16], [3, 1, 1], Reflect),
        square(14, [1024, 16], [3, 1, 1], Zeros),
        square(14, [16, 288], [3, 1, 1], Zeros),
        Conv {
            in_size: [4, 60],
            ..square(0, [16, 16], [3, 1, 1], Reflect)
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
    for conv in [
        square(26, [3, 20], [7, 1, 3], Reflect),
        square(17, [24, 72], [3, 2, 1], Zeros),
        square(18, [32, 48], [3, 1, 1], Reflect),
    ] {
        let whole = Case::new(Conv { batch: 5, ..conv }, &mut dice);
        let last = |data: &[f32]| data[data.len() / 5 * 4..].to_vec();
        let alone = Case {
            conv,
            x: last(&whole.x),
            dy: last(&whole.dy),
            weight: whole.weight.clone(),
            biases: whole.biases.clone(),
        };
        for [_, cpu, _] in CPUS.iter() {
            for pass in [Forward, InputGradient] {
                let [whole, alone] = [&whole, &alone].map(|case| {
                    let len = if pass == Forward {
                        case.dy.len()
                    } else {
                        case.x.len()
                    };
                    let scratch = |cpu: &Cpu| cpu.conv_scratch(&case.conv, pass);
                    output(cpu, len, scratch, |cpu, out, scratch| {
                        case.run(cpu, pass, out, scratch)
                    })
                });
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
                    .conv_scratch(&conv, pass)
                    .saturating_sub(transformed_weights)
                    >> 18;
                assert!(mib < 7, "{pass:?} of {conv:?} takes {mib} MiB");
            }
        }
    }
}

#[test]
#[should_panic(expected = "scratch has 0 elements")]
fn short_scratch_is_refused() {
    let conv = square(1, [1, 1], [1, 1, 0], Zeros);
    CPUS[0][0].conv_forward(&conv, &[0.0], &[0.0], None, &mut [0.0], &mut []);
}

#[test]
#[should_panic(expected = "the output has 2 elements")]
fn an_output_of_the_wrong_size_is_refused() {
    let conv = square(1, [1, 1], [1, 1, 0], Zeros);
    CPUS[0][0].conv_forward(&conv, &[0.0], &[0.0], None, &mut [0.0; 2], &mut [0.0; 4096]);
}

#[test]
#[should_panic(expected = "is not a valid convolution")]
fn a_mirror_wider_than_the_image_is_refused() {
    square(3, [1, 1], [1, 1, 3], Reflect).out_size();
}
