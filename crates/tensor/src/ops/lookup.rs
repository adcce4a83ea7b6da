//! Reading and adding by index. Callers [check the indices](RawTensor::check_indices) first.

use plimsoll_cpu::Strided;
use plimsoll_cuda::Gpu;

use super::elementwise::leading_order;
use crate::layout::PerAxis;
use crate::{CpuLaunch, CudaLaunch, DType, Error, Layout, Op, Order, Plan, RawTensor, Result};

impl RawTensor {
    /// The elements at `indices` along `axis`. Those are a list, which picks whole slices, or have
    /// this tensor's shape but for the length of `axis`.
    pub fn gather(&self, axis: usize, indices: &Self) -> Result<Self> {
        let shape = picked_shape(self.layout(), axis, indices.layout())?;
        let mut spread = indices.clone();
        if indices.shape() != &shape[..] {
            let mut upright = vec![1; shape.len()];
            upright[axis] = shape[axis];
            spread = indices.reshape(&upright)?.broadcast_to(&shape)?;
        }
        let order = leading_order(&[self]);
        let [picked] = self
            .device()
            .apply(Gather { axis, order }, &[self, &spread])?;
        Ok(picked.bounded_by(self.bounds()))
    }

    /// Adds each element of `terms` at the place from which [`gather`](Self::gather) would have read
    /// it, in order, and in place where nothing else holds this tensor. It is `F32` or `I64`.
    pub fn scatter_add(&mut self, axis: usize, indices: &Self, terms: &Self) -> Result<()> {
        self.make_exclusive()?;
        let order = self.layout().order();
        let shape = picked_shape(self.layout(), axis, indices.layout())?;
        if terms.shape() != &shape[..] {
            return Err(Error::Shape(format!(
                "indices {:?} add {shape:?} to axis {axis} of {:?}, not {:?}",
                indices.shape(),
                self.shape(),
                terms.shape()
            )));
        }
        let indices = match indices.shape() {
            [_] => indices.standard()?,
            _ => indices.dense_in(&order)?,
        };
        let op = Scatter {
            extents: terms.layout().extents(axis, &order),
            len: self.shape()[axis],
        };
        (terms.device()).update(op, &[&indices, &terms.dense_in(&order)?], &mut [self])
    }
}

/// The shape of what `indices` pick along `axis`.
fn picked_shape(whole: &Layout, axis: usize, indices: &Layout) -> Result<PerAxis> {
    let (len, mut shape) = (whole.len_of(axis)?, PerAxis::from_slice(whole.shape()));
    let is_list = indices.shape().len() == 1;
    shape[axis] = indices.len_of(if is_list { 0 } else { axis })?;
    if !(is_list || indices.shape() == &shape[..]) || (len == 0 && indices.count() > 0) {
        return Err(Error::Shape(format!(
            "indices {:?} do not fit axis {axis} of {:?}",
            indices.shape(),
            whole.shape()
        )));
    }
    Ok(shape)
}

#[derive(Debug)]
struct Gather {
    axis: usize,
    order: Order,
}

impl Gather {
    /// The output's shape and both inputs' strides, as the output lies; and the axis's length and stride.
    fn geometry(&self, layouts: &[Layout]) -> ([PerAxis; 3], [usize; 2]) {
        let (x, indices) = (&layouts[0], &layouts[1]);
        let mut strides = PerAxis::from_slice(x.strides());
        let axis = [
            x.shape()[self.axis],
            std::mem::take(&mut strides[self.axis]),
        ];
        let per_axis = [indices.shape(), &strides, indices.strides()];
        (per_axis.map(|values| self.order.arrange(values)), axis)
    }
}

impl Op for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn takes(&self, place: usize, dtype: DType) -> bool {
        place == 0 || dtype == DType::I64
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::dense(layouts[0].dtype(), layouts[1].shape(), &self.order)?;
        Ok(Plan::new([output]))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (([shape, strides @ ..], axis), [out]) =
            (self.geometry(launch.layouts), launch.typed_outputs());
        let [x, indices] = [0, 1].map(|input| Strided {
            data: launch.input(input).values(),
            strides: &strides[input],
        });
        launch.cpu.gather(&shape, axis, x, indices, out.values());
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let ([shape, strides @ ..], axis) = self.geometry(launch.layouts);
        let [x, indices] = [0, 1].map(|input| plimsoll_cuda::Strided {
            data: launch.inputs[input],
            strides: &strides[input],
        });
        Ok(launch
            .gpu
            .gather(&shape, axis, x, indices, launch.outputs[0])?)
    }
}

#[derive(Debug)]
struct Scatter {
    /// Those of the terms.
    extents: [usize; 3],
    /// That of the totals' axis.
    len: usize,
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        "scatter_add"
    }

    fn takes(&self, place: usize, dtype: DType) -> bool {
        place == 1 || dtype == DType::I64 || (place == 2 && dtype == DType::F32)
    }

    fn cpu_takes_half(&self, _: usize) -> bool {
        true
    }

    fn cuda_takes_half(&self, _: usize) -> bool {
        true
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if layouts[1].dtype().kind() > layouts[2].dtype().kind() {
            return Err(Error::Input(
                "floats cannot be added into whole numbers".into(),
            ));
        }
        Ok(Plan::new([]).flops(self.extents))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (indices, terms) = (launch.input(0).of(), launch.input(1).values());
        let [totals] = launch.typed_outputs();
        (launch.cpu).scatter_add(self.extents, self.len, indices, terms, totals.values());
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.scatter_scratch(layouts[0].count()))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let arrays = [launch.inputs[0], launch.inputs[1], launch.outputs[0]];
        Ok((launch.gpu).scatter_add(self.extents, self.len, arrays, launch.scratch)?)
    }
}
