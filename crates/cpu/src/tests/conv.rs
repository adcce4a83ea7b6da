use super::*;
use half::{bf16, f16};

use crate::{
    Conv,
    ConvPass::{self, *},
    Epilogue, Floats, FloatsMut,
    PaddingMode::{self, *},
    floats::each,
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

#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    F32,
    Bf16,
    F16,
}

/// The elements of an image.
#[derive(Clone)]
enum Pixels {
    F32(Vec<f32>),
    Bf16(Vec<bf16>),
    F16(Vec<f16>),
}

impl Pixels {
    fn new(of: Type, values: &[f32]) -> Pixels {
        match of {
            Type::F32 => Pixels::F32(values.to_vec()),
            Type::Bf16 => Pixels::Bf16(values.iter().map(|&value| bf16::from_f32(value)).collect()),
            Type::F16 => Pixels::F16(values.iter().map(|&value| f16::from_f32(value)).collect()),
        }
    }

    fn get(&self) -> Floats<'_> {
        each!(Pixels, self, |pixels| pixels[..].into())
    }

    fn get_mut(&mut self) -> FloatsMut<'_> {
        each!(Pixels, self, |pixels| (&mut pixels[..]).into())
    }

    fn values(&self) -> Vec<f32> {
        (0..self.get().len())
            .map(|index| self.get().at(index))
            .collect()
    }
}

/// The epilogue of one pass.
#[derive(Clone)]
struct Ending {
    bias: Option<Vec<f32>>,
    addend: Option<Pixels>,
    slope: Option<f32>,
}

impl Ending {
    fn get(&self) -> Epilogue<'_> {
        Epilogue {
            bias: self.bias.as_deref(),
            addend: self.addend.as_ref().map(Pixels::get),
            slope: self.slope,
        }
    }

    fn apply(&self, sums: &mut [f64]) {
        let Epilogue {
            bias,
            addend,
            slope,
        } = self.get();
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum += f64::from(bias.map_or(0.0, |bias| bias[index % bias.len()]));
            *sum += f64::from(addend.map_or(0.0, |addend| addend.at(index)));
            *sum *= f64::from(slope.filter(|_| *sum < 0.0).unwrap_or(1.0));
        }
    }
}

#[derive(Clone)]
struct Case {
    conv: Conv,
    x: Pixels,
    weight: Vec<f32>,
    dy: Pixels,
    /// For the forward pass and for the input gradient.
    endings: [Ending; 2],
    with_dbias: bool,
}

impl Case {
    /// Each image has one of `types`, and the weights fit in the first.
    fn new(conv: Conv, types: &[Type], dice: &mut Dice) -> Case {
        let count = |size: [usize; 2]| size[0] * size[1];
        let mut x = dice.values(conv.batch * count(conv.in_size) * conv.in_channels);
        // Inputs of one sign, as after a ReLU, are the harder case for Winograd's rounding.
        if dice.pick(&[true, false]) {
            x.iter_mut().for_each(|x| *x = x.abs());
        }
        let dy = dice.values(conv.batch * count(conv.out_size()) * conv.out_channels);
        let weight = dice.values(conv.out_channels * count(conv.kernel) * conv.in_channels);
        // Products of bf16 pairs round the weights, so give them weights that it does not change.
        let weight = Pixels::new(types[0], &weight).values();
        let endings =
            [(conv.out_channels, dy.len()), (conv.in_channels, x.len())].map(|(channels, len)| {
                Ending {
                    bias: dice.pick(&[true, false]).then(|| dice.values(channels)),
                    addend: dice
                        .pick(&[true, false])
                        .then(|| Pixels::new(dice.pick(types), &dice.values(len))),
                    slope: dice.pick(&[None, None, None, Some(0.0), Some(0.2)]),
                }
            });
        Case {
            conv,
            x: Pixels::new(dice.pick(types), &x),
            weight,
            dy: Pixels::new(dice.pick(types), &dy),
            endings,
            with_dbias: dice.pick(&[true, true, false]),
        }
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

    /// The results of the three passes. The bias's gradient follows the weight's.
    fn reference(&self) -> [Vec<f64>; 3] {
        let Conv {
            in_size,
            in_channels,
            out_channels,
            kernel,
            ..
        } = self.conv;
        let ([height, width], taps) = (self.conv.out_size(), kernel[0] * kernel[1]);
        let (x, dy) = (self.x.values(), self.dy.values());
        let [mut y, mut dx, mut dweight, mut dbias] =
            [dy.len(), x.len(), self.weight.len(), out_channels].map(|len| vec![0.0; len]);
        for (out, y) in y.iter_mut().enumerate() {
            let (pixel, channel) = (out / out_channels, out % out_channels);
            dbias[channel] += f64::from(dy[out]);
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
                    let [x, weight, dy] = [x[i], self.weight[w], dy[out]].map(f64::from);
                    *y += x * weight;
                    dx[i] += dy * weight;
                    dweight[w] += dy * x;
                }
            }
        }
        self.endings[0].apply(&mut y);
        self.endings[1].apply(&mut dx);
        if self.with_dbias {
            dweight.extend(dbias);
        }
        [y, dx, dweight]
    }

    fn run(&self, cpu: &Cpu, pass: ConvPass, out: FloatsMut, scratch: &mut [f32]) {
        let (conv, x, weight, dy) = (&self.conv, self.x.get(), &self.weight, self.dy.get());
        match (pass, out) {
            (Forward, y) => cpu.conv_forward(conv, x, weight, self.endings[0].get(), y, scratch),
            (InputGradient, dx) => {
                cpu.conv_input_gradient(conv, dy, weight, self.endings[1].get(), dx, scratch)
            }
            (WeightGradient, FloatsMut::F32(out)) => {
                let (dweight, dbias) = out.split_at_mut(weight.len());
                cpu.conv_weight_gradient(
                    conv,
                    x,
                    dy,
                    dweight,
                    self.with_dbias.then_some(dbias),
                    scratch,
                );
            }
            (WeightGradient, _) => unreachable!("a weight's gradient is f32"),
        }
    }

    /// The result of the forward pass or of the input gradient, stored as `of`.
    fn image(&self, cpu: &Cpu, pass: ConvPass, of: Type) -> Vec<f32> {
        let len = if pass == Forward { &self.dy } else { &self.x }.get().len();
        let mut out = Pixels::new(of, &vec![f32::NAN; len]);
        with_garbage(cpu.conv_scratch(&self.conv, pass), |scratch| {
            self.run(cpu, pass, out.get_mut(), scratch)
        });
        out.values()
    }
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
                let scratch = |cpu: &Cpu| cpu.conv_scratch(&conv, pass);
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
fn methods() -> [Conv; 5] {
    [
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
        square(95, [16, 32], [3, 1, 1], Zeros),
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
    for (conv, of) in methods()
        .into_iter()
        .flat_map(|conv| [(conv, Type::F32), (conv, Type::Bf16)])
    {
        let whole = Case::new(Conv { batch: 5, ..conv }, &[of], &mut dice);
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
