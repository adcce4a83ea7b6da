use plimsoll_cpu::Strided;

use super::formula::{evaluate_on_cpu, evaluate_on_gpu};
use crate::{
    Binary, CpuLaunch, CudaLaunch, DType, ElementsMut, Error, Evictable, Formula, Layout, Op, Plan,
    RawTensor, Result,
};

impl RawTensor {
    /// Joins tensors that differ only in the length of `axis`. Parts of several types are promoted.
    pub fn concat(parts: &[&Self], axis: usize) -> Result<Self> {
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

    /// Undoes [`narrow`](Self::narrow): this tensor at `start`, among zeros, on an axis of `len`.
    pub fn widen(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let mut whole = self.zeros_with_len(axis, len, self.dtype())?;
        self.device()
            .update(Place::at(axis, start), &[self], &mut [&mut whole])?;
        Ok(whole)
    }

    /// Adds `part` to the stretch of `axis` from `start`, in place where nothing else holds this tensor.
    pub fn add_at(&mut self, axis: usize, start: usize, part: &Self) -> Result<()> {
        let len = part.layout().len_of(axis)?;
        let sum = (self.narrow(axis, start, len)?).zip_as(Binary::Add, part, self.dtype())?;
        (sum.device()).update(Place::at(axis, start), &[&sum], &mut [self])
    }

    /// Undoes [`step_by`](Self::step_by): this tensor spread among zeros, on an axis of `len`.
    pub fn spread(&self, axis: usize, step: usize, len: usize) -> Result<Self> {
        let mut whole = self.zeros_with_len(axis, len, self.dtype())?;
        let place = Place {
            axis,
            start: 0,
            step,
        };
        self.device().update(place, &[self], &mut [&mut whole])?;
        Ok(whole)
    }

    /// Becomes `new`, which has this tensor's shape and type. It keeps its buffer if that takes no
    /// memory, since a kept tensor that moved with every step would keep the heap from settling.
    pub fn assign(&mut self, new: Self) {
        let copy = |target| new.device().update(Place::at(0, 0), &[&new], &mut [target]);
        if !self.is_exclusive() || Evictable::Nothing.during(|| copy(self)).is_err() {
            *self = new;
        }
    }

    fn zeros_with_len(&self, axis: usize, len: usize, dtype: DType) -> Result<Self> {
        self.layout().len_of(axis)?;
        let mut shape = self.shape().to_vec();
        shape[axis] = len;
        Self::filled(self.device(), Layout::standard(dtype, &shape)?, 0.0)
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

    takes_every_type!();

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let window = self
            .window(launch.layouts)
            .expect("the plan checked the window");
        if !launch.layouts[0].dtype().is_float() {
            return evaluate_on_cpu(Formula::Copy, &window, launch);
        }
        let [mut whole] = launch.typed_outputs().map(ElementsMut::floats);
        let order = window.order();
        let strides = order.arrange(launch.layouts[0].strides());
        launch.cpu.place(
            &order.arrange(window.shape()),
            Strided {
                data: launch.input(0).floats(),
                strides: &strides,
            },
            whole.slice(window.span()),
            &order.arrange(window.strides()),
        );
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let window = self.window(launch.layouts)?;
        if !launch.layouts[0].dtype().is_float() {
            return evaluate_on_gpu(Formula::Copy, &window, launch);
        }
        let order = window.order();
        let part = plimsoll_cuda::Strided {
            data: launch.inputs[0],
            strides: &order.arrange(launch.layouts[0].strides()),
        };
        let place = plimsoll_cuda::Strided {
            data: launch.outputs[0].slice(window.span()),
            strides: &order.arrange(window.strides()),
        };
        Ok(launch
            .gpu
            .place(&order.arrange(window.shape()), part, place)?)
    }
}
