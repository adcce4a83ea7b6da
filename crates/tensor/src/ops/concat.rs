//! Joining tensors, by copying each into a window of the whole.

use std::borrow::Borrow;

use plimsoll_cpu::Function;
use smallvec::smallvec;

use super::elementwise::{evaluate_on_cpu, evaluate_on_gpu};
use crate::follow::Signature;
use crate::tensor::Call;
use crate::{
    Axis, CpuLaunch, CudaLaunch, DType, Error, Evictable, Index, Indices, Layout, Op, Order, Plan,
    RawTensor, Reach, Result, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// Joins tensors, or references to them, that differ only in the length of `axis`.
    #[doc(alias = "cat")]
    pub fn concat(parts: &[impl Borrow<Self>], axis: impl Axis) -> Result<Self> {
        let parts: Vec<&Self> = parts.iter().map(Borrow::borrow).collect();
        let axis = (parts.first()).map_or(Ok(0), |first| first.axis("concat", axis))?;
        Self::joined(&parts, axis)
    }

    fn joined(parts: &[&Self], axis: usize) -> Result<Self> {
        let call = Call::of("concat", parts, &axis, || Signature::Concat(axis));
        let y = RawTensor::concat(&Vec::from_iter(parts.iter().map(|part| part.raw())), axis)?;
        let starts = parts.iter().scan(0, |end, part| {
            Some(std::mem::replace(end, *end + part.shape()[axis]))
        });
        let starts = Vec::from_iter(starts);
        call.gives(y, move |g, to| {
            to.give_each(g, |place, g, part| {
                g.narrow(axis, starts[place], part.shape[axis])
            })
        })
    }

    /// Joins tensors of one shape along a new axis, which has this number in the result.
    pub fn stack(parts: &[impl Borrow<Self>], axis: impl Axis) -> Result<Self> {
        let slices: Result<Vec<_>> = parts
            .iter()
            .map(|part| part.borrow().unsqueeze(axis))
            .collect();
        (slices.and_then(|slices| Self::concat(&slices, axis)))
            .map_err(|error| error.context("stack"))
    }
}

impl RawTensor {
    /// Joins tensors that differ only in the length of `axis`. Parts of several types are promoted.
    pub(crate) fn concat(parts: &[&Self], axis: usize) -> Result<Self> {
        let first = parts
            .first()
            .ok_or_else(|| Error::Shape("concat: no tensors".into()))?;
        let (mut len, mut dtype) = (0_usize, first.dtype());
        for part in parts {
            len = len.saturating_add(part.layout().len_of(axis)?);
            dtype = dtype.promoted(part.dtype());
        }
        let mut whole = first.zeros_with_len(axis, len, dtype)?;
        let mut start = 0;
        for part in parts {
            part.device()
                .update(Place::at(axis, start), &[part], &mut [&mut whole])?;
            start += part.shape()[axis];
        }
        let bounds = parts.iter().map(|part| part.bounds());
        Ok(whole.bounded_by(bounds.reduce(|a, b| a?.join(b?)).flatten()))
    }

    /// This tensor at every `step`th place from `start`, on an axis of `len` zeros.
    pub(super) fn among_zeros(&self, axis: usize, [start, step, len]: [usize; 3]) -> Result<Self> {
        let mut whole = self.zeros_with_len(axis, len, self.dtype())?;
        self.device()
            .update(Place { axis, start, step }, &[self], &mut [&mut whole])?;
        Ok(whole)
    }

    /// Adds `part` to the stretch of `axis` from `start`, in place where nothing else holds this tensor.
    pub(super) fn add_at(mut self, axis: usize, start: usize, part: &Self) -> Result<Self> {
        let terms = smallvec![
            self.narrow(axis, start, part.layout().len_of(axis)?)?,
            part.clone()
        ];
        let sum = Self::evaluate("add", Function::add.into(), terms, self.dtype())?;
        (sum.device()).update(Place::at(axis, start), &[&sum], &mut [&mut self])?;
        Ok(self)
    }

    /// Becomes `new`, which has this tensor's shape and type. It keeps its buffer if that takes no
    /// memory, since a kept tensor that moved with every step would keep the heap from settling.
    pub(crate) fn assign(&mut self, new: Self) {
        let copy = |target| new.device().update(Place::at(0, 0), &[&new], &mut [target]);
        // On a GPU a launch costs more than a small block that lies elsewhere.
        let is_small = new.device().gpu().is_some() && new.layout().count() <= 1 << 12;
        if is_small || !self.is_exclusive() || Evictable::Nothing.during(|| copy(self)).is_err() {
            *self = new;
        }
    }

    fn zeros_with_len(&self, axis: usize, len: usize, dtype: DType) -> Result<Self> {
        self.layout().len_of(axis)?;
        let mut shape = self.shape().to_vec();
        shape[axis] = len;
        let order = match (self.shape(), self.layout().strides()) {
            ([_, (2..), _, _, _], [_, 1, ..]) => Order::of_volumes(),
            _ => Order::standard(shape.len()),
        };
        Self::filled(self.device(), Layout::dense(dtype, &shape, &order)?, 0.0)
    }
}

/// Copies a part into a window of the whole.
#[derive(Debug)]
struct Place {
    axis: usize,
    start: usize,
    step: usize,
}

impl Place {
    fn at(axis: usize, start: usize) -> Self {
        Self {
            axis,
            start,
            step: 1,
        }
    }

    fn window(&self, layouts: &[Layout]) -> Result<Layout> {
        let stepped = layouts[1].step_by(self.axis, self.step)?;
        stepped.narrow(self.axis, self.start, layouts[0].len_of(self.axis)?)
    }
}

impl Op for Place {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let (part, window) = (&layouts[0], self.window(layouts)?);
        if part.shape() != window.shape() {
            return Err(Error::Shape(format!(
                "to join along axis {}, {:?} would have to be {:?}",
                self.axis,
                part.shape(),
                window.shape()
            )));
        }
        Ok(Plan::new([]).flops([part.count()]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let (axis, reach) = (self.axis, Reach::Spaced(self.start * self.step, self.step));
        let along = || {
            Index::independent(layouts[0].shape()[axis])
                .along([0], axis)
                .reaching([1], axis, reach.clone())
        };
        layouts[1]
            .order()
            .axes()
            .iter()
            .fold(Indices::over(layouts), |indices, &next| {
                match next == axis {
                    true => indices.with(along()),
                    false => indices.along_all(next),
                }
            })
    }

    fn on_tile(&self, _: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self { start: 0, ..*self }))
    }

    fn takes(&self, _: usize, _: DType) -> bool {
        true
    }

    fn launch_cpu(&self, launch: CpuLaunch<'_>) {
        let window = self
            .window(launch.layouts)
            .expect("the plan checked the window");
        evaluate_on_cpu(Function::copy.into(), &window, launch);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        evaluate_on_gpu(
            Function::copy.into(),
            &self.window(launch.layouts)?,
            None,
            launch,
        )
    }
}

/// Copies between windows of any strides, for tiles on their way in and out.
#[derive(Debug)]
pub(crate) struct CopyWindow;

impl Op for CopyWindow {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn plan(&self, _: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([]))
    }

    fn launch_cpu(&self, launch: CpuLaunch<'_>) {
        evaluate_on_cpu(Function::copy.into(), &launch.layouts[1], launch);
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        evaluate_on_gpu(Function::copy.into(), &launch.layouts[1], None, launch)
    }
}
