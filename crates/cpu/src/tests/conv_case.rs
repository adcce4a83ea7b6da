//! A convolution's random operands, and what its passes should make of them.

use half::{bf16, f16};

use super::*;
use crate::{
    Conv,
    ConvPass::{self, *},
    ConvTile, Epilogue, Floats, FloatsMut,
    PaddingMode::Zeros,
    floats::each,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    F32,
    Bf16,
    F16,
}

/// The elements of an image.
#[derive(Clone)]
pub enum Pixels {
    F32(Vec<f32>),
    Bf16(Vec<bf16>),
    F16(Vec<f16>),
}

impl Pixels {
    pub fn new(of: Type, values: &[f32]) -> Pixels {
        match of {
            Type::F32 => Pixels::F32(values.to_vec()),
            Type::Bf16 => Pixels::Bf16(values.iter().map(|&value| bf16::from_f32(value)).collect()),
            Type::F16 => Pixels::F16(values.iter().map(|&value| f16::from_f32(value)).collect()),
        }
    }

    pub fn get(&self) -> Floats<'_> {
        each!(Pixels, self, |pixels| pixels[..].into())
    }

    pub fn get_mut(&mut self) -> FloatsMut<'_> {
        each!(Pixels, self, |pixels| (&mut pixels[..]).into())
    }

    pub fn values(&self) -> Vec<f32> {
        (0..self.get().len())
            .map(|index| self.get().at(index))
            .collect()
    }
}

/// The epilogue of one pass.
#[derive(Clone)]
pub struct Ending {
    pub bias: Option<Vec<f32>>,
    pub addend: Option<Pixels>,
    pub slope: Option<f32>,
}

impl Ending {
    fn get(&self) -> crate::conv::OnSlices<'_> {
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
pub struct Case {
    pub conv: Conv,
    pub x: Pixels,
    pub weight: Vec<f32>,
    pub dy: Pixels,
    /// For the forward pass and for the input gradient.
    pub endings: [Ending; 2],
    pub with_dbias: bool,
    pub may_round: bool,
}

impl Case {
    /// Each image has one of `types`, and the weights fit in the first.
    pub fn new(conv: Conv, types: &[Type], dice: &mut Dice) -> Case {
        let count = |size: [usize; 2]| size[0] * size[1];
        let mut x = dice.values(conv.batch * count(conv.in_size) * conv.in_channels);
        // Inputs of one sign, as after a ReLU, are the harder case for Winograd's rounding.
        if dice.pick(&[true, false]) {
            x.iter_mut().for_each(|x| *x = x.abs());
        }
        let dy = dice.values(conv.batch * count(conv.out_size()) * conv.out_channels);
        let weight =
            dice.values(conv.out_channels * count(conv.kernel) * conv.in_channels / conv.groups);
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
            may_round: false,
        }
    }

    pub fn tile(&self) -> ConvTile {
        ConvTile {
            may_round: self.may_round,
            ..self.conv.into()
        }
    }

    /// The input pixel that a tap of a window reads along one axis.
    fn pixel(&self, axis: usize, window: usize, tap: usize) -> Option<usize> {
        let conv = self.conv;
        let size = conv.in_size[axis] as isize;
        match (window * conv.stride[axis] + tap * conv.dilation[axis]) as isize
            - conv.padding[axis] as isize
        {
            at if (0..size).contains(&at) => Some(at as usize),
            _ if conv.padding_mode == Zeros => None,
            at if at < 0 => Some(-at as usize),
            at => Some((2 * size - 2 - at) as usize),
        }
    }

    /// The results of the three passes. The bias's gradient follows the weight's.
    pub fn reference(&self) -> [Vec<f64>; 3] {
        let Conv {
            in_size,
            in_channels,
            out_channels,
            kernel,
            groups,
            ..
        } = self.conv;
        let ([height, width], taps) = (self.conv.out_size(), kernel[0] * kernel[1]);
        let (x, dy) = (self.x.values(), self.dy.values());
        let depth = in_channels / groups;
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
                    * in_channels
                    + channel / (out_channels / groups) * depth;
                for (i, w) in (input..input + depth).zip((channel * taps + tap) * depth..) {
                    let (x, weight, dy) = (x[i] as f64, self.weight[w] as f64, dy[out] as f64);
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

    pub fn run(&self, cpu: &Cpu, pass: ConvPass, out: FloatsMut, scratch: &mut [f32]) {
        let (conv, x, weight, dy) = (&self.tile(), self.x.get(), &self.weight, self.dy.get());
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
    pub fn image(&self, cpu: &Cpu, pass: ConvPass, of: Type) -> Vec<f32> {
        let len = if pass == Forward { &self.dy } else { &self.x }.get().len();
        let mut out = Pixels::new(of, &vec![f32::NAN; len]);
        with_garbage(cpu.conv_scratch(&self.tile(), pass), |scratch| {
            self.run(cpu, pass, out.get_mut(), scratch)
        });
        out.values()
    }
}
