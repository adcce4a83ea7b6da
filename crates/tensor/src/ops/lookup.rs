//! Reading and adding by index, each the other's gradient. An index is an `I64` from 0 up to its axis's length.

use plimsoll_cpu::Strided;
use plimsoll_cuda::Gpu;

use super::elementwise::leading_order;
use super::functions::common_dtype;
use crate::follow::is_following;
use crate::layout::PerAxis;
use crate::tensor::{Call, is_composing};
use crate::{
    Axes, Axis, CpuLaunch, CudaLaunch, DType, Error, Index, IndexKind, Indices, Layout, Linear, Op,
    Order, Plan, RawTensor, Result, Tensor, Tile,
};

#[crate::locate_errors]
impl Tensor {
    /// The slices of `axis` at `indices`, whose axes take its place.
    ///
    /// An index outside the axis is an error. Checking waits for a GPU only if the indices came
    /// from arithmetic there, not from the host, `arange`, `randint`, `argmax` or a sort.
    pub fn index_select(&self, axis: impl Axis, indices: &Self) -> Result<Self> {
        self.slices_at(self.axis("index_select", axis)?, indices)
    }

    /// For each index, the element that lies there along `axis` and where the index does along the
    /// others. The result has the indices' shape.
    pub fn gather(&self, axis: impl Axis, indices: &Self) -> Result<Self> {
        self.elements_at(self.axis("gather", axis)?, indices)
    }

    /// This tensor with each of `terms` added where [`gather`](Self::gather) would have read it.
    /// Terms that meet are added in order, so every run gives the same bits.
    pub fn scatter_add(&self, axis: impl Axis, indices: &Self, terms: &Self) -> Result<Self> {
        self.with_elements_added(self.axis("scatter_add", axis)?, indices, terms)
    }

    /// This tensor with each slice of `terms` added to the slice of `axis` that a list of indices
    /// names, in order.
    pub fn index_add(&self, axis: impl Axis, indices: &Self, terms: &Self) -> Result<Self> {
        let axis = self.axis("index_add", axis)?;
        self.doing("index_add", || {
            let [_] = indices.dims()?;
            self.added(axis, indices, terms)
        })
    }

    /// For each of these indices, a new last axis of `classes` zeros with a one in that place, as `I64`.
    pub fn one_hot(&self, classes: usize) -> Result<Self> {
        self.doing("one_hot", || {
            self.raw().check_indices(classes, None)?;
            let all = Self::arange(classes, self.device())?;
            self.unsqueeze(-1)?.eq(all)?.to_dtype(DType::I64)
        })
    }

    fn slices_at(&self, axis: usize, indices: &Self) -> Result<Self> {
        self.doing("index_select", || {
            indices.raw().check_indices(self.shape()[axis], None)?;
            let shape = [
                &self.shape()[..axis],
                indices.shape(),
                &self.shape()[axis + 1..],
            ];
            self.picked(axis, &indices.reshape(&[indices.numel()])?)?
                .reshape(&shape.concat())
        })
    }

    fn elements_at(&self, axis: usize, indices: &Self) -> Result<Self> {
        self.doing("gather", || {
            let reached = self.cut_to(indices, Some(axis))?;
            indices.raw().check_indices(self.shape()[axis], None)?;
            reached.picked(axis, indices)
        })
    }

    fn with_elements_added(&self, axis: usize, indices: &Self, terms: &Self) -> Result<Self> {
        self.doing("scatter_add", || {
            self.cut_to(indices, Some(axis))?;
            let (mut indices, mut terms) = (indices.clone(), terms.cut_to(indices, None)?);
            if indices.numel() == 0 {
                return Ok(self.clone());
            }
            // Where the indices do not reach, zeros are added to the first element.
            for (other, &len) in self.shape().iter().enumerate() {
                if other != axis && indices.shape()[other] < len {
                    let missing = [0, len - indices.shape()[other]];
                    indices = indices.padded_with(other, missing, 0.0)?;
                    terms = terms.padded_with(other, missing, 0.0)?;
                }
            }
            self.added(axis, &indices, &terms)
        })
    }

    /// The start of each axis, as far as the indices reach.
    fn cut_to(&self, indices: &Self, kept: Option<usize>) -> Result<Self> {
        let mut axes = indices.shape().iter().zip(self.shape()).enumerate();
        let misfit = || {
            Error::Shape(format!(
                "indices {:?} do not fit in {:?}",
                indices.shape(),
                self.shape()
            ))
        };
        if indices.shape().len() != self.shape().len() {
            return Err(misfit());
        }
        axes.try_fold(self.clone(), |x, (axis, (&reach, &len))| {
            match kept == Some(axis) || reach == len {
                true => Ok(x),
                false => x.narrow(axis, 0, reach).map_err(|_| misfit()),
            }
        })
    }

    /// The rule adds into the gradient so far. A large table of which few rows were read, and that
    /// has another use too, then costs neither a second gradient nor a pass over the first.
    pub(super) fn picked(&self, axis: usize, indices: &Self) -> Result<Self> {
        let call = Call::new("gather", &[self, indices], &axis, |shapes| {
            let (others, along) = lookup_axes(shapes, axis);
            others
                .independent(&[None, Some(along)], axis)
                .linear(Linear::InOneOf(1))
        });
        let y = self.raw().gather(axis, indices.raw())?;
        let indices = indices.clone();
        call.gives(y, move |g, to| {
            let zeros = |shape: &[usize]| Self::zeros(shape, g.device());
            if is_composing() {
                return to.give(0, |table| {
                    zeros(&table.shape)?.added_to_zeros(axis, &indices, &g)
                });
            }
            to.add_to(0, |so_far, table| {
                let total = so_far.map_or_else(|| zeros(&table.shape), Ok)?;
                let mut total = total.into_dtype(DType::F32)?.into_raw();
                total.scatter_add(axis, indices.raw(), g.raw())?;
                Ok(Self::from_raw(total))
            })
        })
    }

    fn added(&self, axis: usize, indices: &Self, terms: &Self) -> Result<Self> {
        indices.raw().check_indices(self.shape()[axis], None)?;
        match is_following() {
            // Added to zeros, the terms of several samples are a sum over them, which the rest is no part of.
            true => self + self.zeros_like()?.added_to_zeros(axis, indices, terms),
            false => self.clone().added_to_zeros(axis, indices, terms),
        }
    }

    /// Only its axes take this tensor to be zeros.
    fn added_to_zeros(self, axis: usize, indices: &Self, terms: &Self) -> Result<Self> {
        let call = Call::new("scatter_add", &[&self, indices, terms], &axis, |shapes| {
            let (mut axes, along) = lookup_axes(shapes, axis);
            (axes.indices.iter_mut()).for_each(|index| index.inputs.push(index.inputs[0]));
            axes.with(&[None, Some(along), Some(axis)], IndexKind::Summed)
        });
        let (dtype, indices) = (common_dtype([&self, terms]), indices.clone());
        let mut total = self.into_raw().to_dtype(dtype.of_totals())?;
        total.scatter_add(axis, indices.raw(), terms.raw())?;
        call.gives(total.to_dtype(dtype)?, move |g, to| {
            to.give(2, |_| g.picked(axis, &indices))?;
            to.give(0, |_| Ok(g))
        })
    }
}

/// For a table and its indices: every axis but the one looked up, and the indices' axis along that.
fn lookup_axes(shapes: &[&[usize]], axis: usize) -> (Axes, usize) {
    let is_list = shapes[1].len() == 1;
    let others = (0..shapes[0].len()).filter(|&other| other != axis);
    let axes = others.fold(Axes::whole(), |axes, other| {
        axes.independent(&[Some(other), (!is_list).then_some(other)], other)
    });
    (axes, if is_list { 0 } else { axis })
}

impl RawTensor {
    /// The elements at `indices` along `axis`. Those are a list, which picks whole slices, or have
    /// this tensor's shape but for the length of `axis`.
    pub(super) fn gather(&self, axis: usize, indices: &Self) -> Result<Self> {
        let shape = picked_shape(self.layout(), axis, indices.layout())?;
        let mut spread = indices.clone();
        if indices.shape() != &shape[..] {
            let mut upright = vec![1; shape.len()];
            upright[axis] = shape[axis];
            spread = indices.reshape(&upright)?.broadcast_to(&shape)?;
        }
        let order = leading_order(std::slice::from_ref(self));
        let [picked] = self.device().apply(
            Gather {
                axis,
                order,
                first: 0,
            },
            &[self, &spread],
        )?;
        Ok(picked.bounded_by(self.bounds()))
    }

    /// Adds each element of `terms` at the place from which [`gather`](Self::gather) would have read
    /// it, in order, and in place where nothing else holds this tensor. It is `F32` or `I64`.
    pub(super) fn scatter_add(&mut self, axis: usize, indices: &Self, terms: &Self) -> Result<()> {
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
            stretch: [0, self.shape()[axis]],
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
    /// The index at which the table starts.
    first: usize,
}

impl Gather {
    /// The output's shape and both inputs' strides, as the output lies; and the axis's first index, length and stride.
    fn geometry(&self, layouts: &[Layout]) -> ([PerAxis; 3], [usize; 3]) {
        let (x, indices) = (&layouts[0], &layouts[1]);
        let mut strides = PerAxis::from_slice(x.strides());
        let axis = [
            self.first,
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

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        let output = Layout::dense(layouts[0].dtype(), layouts[1].shape(), &self.order)?;
        Ok(Plan::new([output]))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let along = |places: &[usize], index: fn(usize) -> Index| {
            index(layouts[places[0]].shape()[self.axis]).along(places.iter().copied(), self.axis)
        };
        let indices = self
            .order
            .axes()
            .iter()
            .fold(Indices::over(layouts), |indices, &axis| {
                match axis == self.axis {
                    true => indices.with(along(&[1, 2], Index::independent)),
                    false => indices.along_all(axis),
                }
            });
        indices.with(along(&[0], Index::reduced))
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            first: tile.start(0, self.axis),
            order: self.order.clone(),
            ..*self
        }))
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
    /// The first index of the totals' axis, and its length.
    stretch: [usize; 2],
}

impl Op for Scatter {
    fn name(&self) -> &'static str {
        "scatter_add"
    }

    fn takes(&self, place: usize, dtype: DType) -> bool {
        place == 1 || dtype == DType::I64 || (place == 2 && dtype == DType::F32)
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        if layouts[1].dtype().kind() > layouts[2].dtype().kind() {
            return Err(Error::Input(
                "floats cannot be added into whole numbers".into(),
            ));
        }
        Ok(Plan::new([]).flops(self.extents))
    }

    fn indices(&self, layouts: &[Layout]) -> Indices {
        let [outer, count, inner] = self.extents;
        let list = if layouts[0].count() == count {
            [1, count, 1]
        } else {
            self.extents
        };
        Indices::over_arrays(layouts, |place| {
            [list, self.extents, [outer, self.stretch[1], inner]][place]
        })
        .along_all(0)
        .with(Index::independent(self.stretch[1]).along([2], 1))
        .along_all(2)
        .with(Index::reduced(count).along([0, 1], 1))
    }

    fn on_tile(&self, tile: &Tile) -> Option<Box<dyn Op>> {
        Some(Box::new(Self {
            extents: tile.dims(1),
            stretch: [tile.start(2, 1), tile.layouts[2].shape()[1]],
        }))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let (indices, terms) = (launch.input(0).of(), launch.input(1).values());
        let [totals] = launch.typed_outputs();
        (launch.cpu).scatter_add(self.extents, self.stretch, indices, terms, totals.values());
    }

    fn cuda_scratch(&self, gpu: &Gpu, layouts: &[Layout], _: usize) -> Result<usize> {
        Ok(gpu.scatter_scratch(layouts[0].count()))
    }

    fn launch_cuda(&self, launch: CudaLaunch<'_>) -> Result<()> {
        let arrays = [launch.inputs[0], launch.inputs[1], launch.outputs[0]];
        Ok((launch.gpu).scatter_add(self.extents, self.stretch, arrays, launch.scratch)?)
    }
}
