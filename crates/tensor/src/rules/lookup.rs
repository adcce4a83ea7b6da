//! Finding indices, and reading and adding by them. An index is an `I64` from 0 up to its axis's length.

use crate::follow::is_following;
use crate::tensor::Call;
use crate::{
    Axes, Axis, DType, Error, Fold, IndexKind, Layout, Linear, Order, RawTensor, Result, Tensor,
};

impl Tensor {
    /// The place of the first greatest element along `axis`, which is dropped. NaN is the greatest.
    pub fn argmax(&self, axis: impl Axis) -> Result<Self> {
        self.place_of(Fold::ArgMax, self.axis("argmax", axis)?)
    }

    /// The place of the first least element along `axis`, which is dropped. NaN is the least.
    pub fn argmin(&self, axis: impl Axis) -> Result<Self> {
        self.place_of(Fold::ArgMin, self.axis("argmin", axis)?)
    }

    /// The `k` greatest elements along `axis`, greatest first, and their places. Equal ones keep
    /// their order. Unless `k` is 1 it takes 8 bytes for each element while it runs, and 16 on a GPU.
    pub fn topk(&self, k: usize, axis: impl Axis) -> Result<(Self, Self)> {
        self.first_sorted("topk", self.axis("topk", axis)?, true, k)
    }

    /// The elements in order along `axis`, and their places. Equal ones keep their order, and NaN
    /// is the greatest.
    #[doc(alias = "argsort")]
    pub fn sort(&self, axis: impl Axis, descending: bool) -> Result<(Self, Self)> {
        let axis = self.axis("sort", axis)?;
        self.first_sorted("sort", axis, descending, self.shape()[axis])
    }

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

    fn place_of(&self, fold: Fold, axis: usize) -> Result<Self> {
        self.folded(fold, &[axis], None)?.squeeze(axis)
    }

    fn first_sorted(
        &self,
        name: &str,
        axis: usize,
        descending: bool,
        count: usize,
    ) -> Result<(Self, Self)> {
        self.doing(name, || {
            self.raw().narrow(axis, 0, count)?;
            let places = match (count, descending) {
                (1, true) => self.folded(Fold::ArgMax, &[axis], None)?,
                _ => Call::new("sort", &[self], &(axis, descending), |shapes| {
                    Axes::along(shapes, &[axis])
                })
                .gives(self.raw().sorted_places(axis, descending, count)?, [])?,
            };
            Ok((self.picked(axis, &places)?, places))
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
        let (layout, indices) = (self.raw().layout().clone(), indices.raw().clone());
        let rule = self.adding_rule(move |g, so_far| {
            let mut total = match so_far {
                Some(total) if total.dtype() == DType::F32 => total,
                Some(total) => total.to_dtype(DType::F32)?,
                None => zeros_for(&layout, &g)?,
            };
            total.scatter_add(axis, &indices, &g)?;
            Ok(total)
        });
        call.gives(y, [rule])
    }

    fn added(&self, axis: usize, indices: &Self, terms: &Self) -> Result<Self> {
        indices.raw().check_indices(self.shape()[axis], None)?;
        if !is_following() {
            return self.with_added(
                axis,
                indices,
                terms,
                Call::new("scatter_add", &[self, indices, terms], &axis, |_| {
                    Axes::whole()
                }),
            );
        }
        // Added to zeros, the terms of several samples are a sum over them, which the rest is no part of.
        let zeros = self.zeros_like()?;
        let call = Call::new("scatter_add", &[&zeros, indices, terms], &axis, |shapes| {
            let (mut axes, along) = lookup_axes(shapes, axis);
            axes.indices
                .iter_mut()
                .for_each(|index| index.inputs.push(index.inputs[0]));
            axes.with(&[None, Some(along), Some(axis)], IndexKind::Summed)
        });
        self + zeros.with_added(axis, indices, terms, call)?
    }

    fn with_added(&self, axis: usize, indices: &Self, terms: &Self, call: Call) -> Result<Self> {
        let dtype = Self::common_dtype(&[self, terms]);
        let mut total = self.raw().to_dtype(if dtype.is_float() {
            DType::F32
        } else {
            DType::I64
        })?;
        total.scatter_add(axis, indices.raw(), terms.raw())?;
        let indices = indices.raw().clone();
        let rules = [
            self.spending_rule(Ok),
            terms.rule(move |g| g.gather(axis, &indices)),
        ];
        call.gives(total.to_dtype(dtype)?, rules)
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

fn zeros_for(input: &Layout, g: &RawTensor) -> Result<RawTensor> {
    let order = Order::standard(input.shape().len());
    RawTensor::full(g.device(), input.shape(), &order, 0.0)
}
