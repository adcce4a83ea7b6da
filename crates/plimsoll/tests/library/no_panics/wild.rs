//! Seeded arguments. Those of one trial favour the same few lengths, so that they often fit together.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use plimsoll::{
    AttentionOptions, ConvOptions, DType, Device, PadWith, PaddingMode, Parameter, Result, Tensor,
};
use plimsoll_tensor::random_bits;

const HUGE: [usize; 6] = [
    1 << 31,
    (1 << 32) + 1,
    1 << 40,
    1 << 60,
    usize::MAX / 2 + 1,
    usize::MAX,
];

pub struct Wild {
    pub device: Device,
    key: u64,
    draws: Cell<u64>,
    /// One choice in this many is an odd one.
    calm: usize,
    lengths: [usize; 2],
    favourite: Vec<usize>,
    /// What has been drawn, for a report.
    pub given: Arc<Mutex<Vec<String>>>,
}

impl Wild {
    pub fn new(seed: u64, call: &str, device: &Device) -> Self {
        let mut wild = Self {
            device: device.clone(),
            key: call
                .bytes()
                .fold(seed, |key, byte| random_bits(key, byte.into())),
            draws: Cell::new(0),
            calm: [3, 6, 12, 40][seed as usize % 4],
            lengths: [1, 2],
            favourite: Vec::new(),
            given: Arc::default(),
        };
        wild.lengths = [
            1 + wild.below(4),
            wild.pick(&[0, 1, 1, 2, 2, 3, 4, 5, 17, 1 << 40]),
        ];
        let rank = if wild.is_odd() {
            wild.below(10)
        } else {
            1 + wild.below(4)
        };
        wild.favourite = (0..rank).map(|_| wild.length()).collect();
        wild
    }

    fn noted<T: Debug>(&self, argument: T) -> T {
        self.given.lock().unwrap().push(format!("{argument:?}"));
        argument
    }

    fn below(&self, count: usize) -> usize {
        (random_bits(self.key, self.draws.replace(self.draws.get() + 1)) % count as u64) as usize
    }

    fn is_odd(&self) -> bool {
        self.below(self.calm) == 0
    }

    fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn either<T: Copy + Debug>(&self, usual: &[T], odd: &[T]) -> T {
        self.noted(self.pick(if self.is_odd() { odd } else { usual }))
    }

    fn length(&self) -> usize {
        match self.is_odd().then(|| self.below(3)) {
            None => self.pick(&self.lengths),
            Some(0) => 0,
            Some(1) => self.pick(&[1, 6, 70]),
            Some(_) => self.pick(&HUGE),
        }
    }

    /// A length like those of the tensors' axes.
    pub fn len(&self) -> usize {
        self.noted(self.length())
    }

    /// A stride, a count of groups or the like.
    pub fn step(&self) -> usize {
        self.either(
            &[1, 1, 2],
            &[0, 3, HUGE[0], HUGE[1], HUGE[3], HUGE[4], HUGE[5]],
        )
    }

    /// Padding, or a place to start from.
    pub fn margin(&self) -> usize {
        self.either(
            &[0, 0, 1],
            &[2, 9, HUGE[0], HUGE[1], HUGE[3], HUGE[4], HUGE[5]],
        )
    }

    /// An axis, or a place along one.
    pub fn axis(&self) -> isize {
        self.either(&[0, -1, 1, -2], &[2, 3, 7, 8, -9, isize::MIN, isize::MAX])
    }

    pub fn axes(&self) -> Vec<isize> {
        self.several(self.below(4), Self::axis)
    }

    pub fn number(&self) -> f64 {
        self.either(
            &[0.1, 0.5, 1.0],
            &[
                0.0,
                -1.0,
                2.0,
                1e-300,
                1e300,
                f64::NAN,
                f64::INFINITY,
                f64::NEG_INFINITY,
            ],
        )
    }

    pub fn whole(&self) -> i64 {
        self.either(&[0, 1, 2, -1], &[64, -100, i64::MIN, i64::MAX])
    }

    pub fn flag(&self) -> bool {
        self.noted(self.below(2) == 0)
    }

    pub fn dtype(&self) -> DType {
        self.pick(&[DType::F32, DType::Bf16, DType::F16, DType::I64, DType::Bool])
    }

    pub fn several<T>(&self, count: usize, draw: fn(&Self) -> T) -> Vec<T> {
        (0..count).map(|_| draw(self)).collect()
    }

    pub fn maybe<T>(&self, draw: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        self.flag().then(draw).transpose()
    }

    pub fn shape(&self) -> Vec<usize> {
        self.noted(self.like(&self.favourite))
    }

    /// Usually these very lengths.
    fn like(&self, shape: &[usize]) -> Vec<usize> {
        let mut shape = shape.to_vec();
        match (self.is_odd().then(|| self.below(3)), shape.len()) {
            (None, _) => {}
            (Some(0), rank @ 1..) => shape[self.below(rank)] = self.length(),
            (Some(1), rank @ 1..) => _ = shape.remove(self.below(rank)),
            _ => shape = self.several(self.below(10), Self::length),
        }
        shape
    }

    /// A tensor of any type, usually of the trial's favourite shape.
    pub fn any(&self) -> Result<Tensor> {
        self.tensor(
            &self.favourite,
            if self.below(2) == 0 {
                self.dtype()
            } else {
                DType::F32
            },
        )
    }

    /// Usually floats, with so many axes.
    pub fn rank(&self, rank: usize) -> Result<Tensor> {
        self.floats(&self.several(rank, Self::length))
    }

    pub fn floats(&self, shape: &[usize]) -> Result<Tensor> {
        self.tensor(
            shape,
            self.pick(&[DType::F32, DType::F32, DType::Bf16, DType::F16]),
        )
    }

    pub fn indices(&self) -> Result<Tensor> {
        self.tensor(&self.favourite, DType::I64)
    }

    pub fn mask(&self) -> Result<Tensor> {
        self.tensor(&self.favourite, DType::Bool)
    }

    /// Usually of this shape and type. It may be transposed, offset or broadcast, and may want a gradient.
    pub fn tensor(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let (shape, dtype) = (
            self.like(shape),
            if self.is_odd() { self.dtype() } else { dtype },
        );
        let (mut stored, mut room) = (shape.clone(), 300);
        for len in &mut stored {
            *len = if *len > room || (*len > 0 && self.is_odd()) {
                1
            } else {
                *len
            };
            room /= (*len).max(1);
        }
        let is_turned = stored.len() > 1 && self.below(3) == 0;
        if is_turned {
            stored.swap(0, 1);
        }
        let odd = [f32::NAN, f32::INFINITY, -1.0, 1e30, -100.0, 3.0, -0.5];
        let choices: &[f32] = if self.is_odd() {
            &odd
        } else {
            &[0.0, 0.25, 0.75, 1.0]
        };
        let (count, first) = (stored.iter().product(), self.below(3));
        let values = Vec::from_iter((0..first + count).map(|_| self.pick(choices)));
        let mut x = Tensor::from_slice(&values, &[values.len()], &self.device)?;
        if self.below(3) > 0 {
            x = Parameter::new(&x)?.tensor();
        }
        x = x
            .to_dtype(dtype)?
            .narrow(0, first, count)?
            .reshape(&stored)?;
        if is_turned {
            x = x.transpose(0, 1)?;
        }
        Ok(self.noted(if x.shape() == shape {
            x
        } else {
            x.broadcast_to(&shape)?
        }))
    }

    pub fn pad_with(&self) -> PadWith {
        self.noted(self.pick(&[
            PadWith::Constant(f64::NAN),
            PadWith::Reflect,
            PadWith::Replicate,
            PadWith::Circular,
        ]))
    }

    pub fn padding_mode(&self) -> PaddingMode {
        self.noted(self.pick(&[PaddingMode::Zeros, PaddingMode::Reflect]))
    }

    pub fn conv_options(&self) -> ConvOptions {
        let mut options = ConvOptions::default();
        options.stride = [self.step(), self.step()];
        options.dilation = [self.step(), self.step()];
        options.padding = [self.margin(), self.margin()];
        options.groups = self.step();
        if self.is_odd() {
            options.output_padding = [self.margin(), self.margin()];
        }
        if self.is_odd() {
            options.padding_mode = self.padding_mode();
        }
        options
    }

    pub fn attention_options(&self) -> Result<AttentionOptions> {
        let mut options = AttentionOptions::new().scale(self.number());
        if self.flag() {
            options = options.causal().dropout(self.number());
        }
        if self.flag() {
            options = options.mask(&self.tensor(&[self.length()], self.dtype())?.detach());
        }
        Ok(options)
    }
}
