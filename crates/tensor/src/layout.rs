use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::{DType, Error, Result};

/// The most axes that a tensor may have.
const MAX_RANK: usize = 8;

/// One number for each axis. Every op copies several, so the usual few stay off the heap.
pub(crate) type PerAxis = SmallVec<[usize; 4]>;

/// One thing for each tensor of an op.
pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// The `N` outputs of an op.
pub(crate) fn exactly<T, const N: usize>(outputs: Few<T>) -> [T; N] {
    assert_eq!(outputs.len(), N, "the op planned another number of outputs");
    let mut outputs = outputs.into_iter();
    std::array::from_fn(|_| outputs.next().expect("there are N"))
}

/// Axes from the slowest-varying in memory to the fastest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order(pub(crate) PerAxis);

impl Order {
    /// The last axis varies fastest.
    pub fn row_major(rank: usize) -> Self {
        Self(match rank {
            ..=4 => PerAxis::from_buf_and_len([0, 1, 2, 3], rank),
            _ => (0..rank).collect(),
        })
    }

    /// Channels-last for four axes, as images and convolution weights lie; otherwise row-major.
    pub fn standard(rank: usize) -> Self {
        match rank {
            4 => Self(smallvec![0, 2, 3, 1]),
            _ => Self::row_major(rank),
        }
    }

    /// As volumes lie once they have been convolved or pooled. Other tensors of five axes are row-major.
    pub(crate) fn of_volumes() -> Self {
        Self(smallvec![0, 2, 3, 4, 1])
    }

    /// From the longest stride to the shortest.
    pub fn of_strides(strides: &[usize]) -> Self {
        let mut order = Self::row_major(strides.len());
        order.0.sort_by_key(|&axis| Reverse(strides[axis]));
        order
    }

    /// The axes, slowest first.
    pub fn axes(&self) -> &[usize] {
        &self.0
    }

    /// Rearranges one value per axis into this order.
    pub(crate) fn arrange(&self, values: &[usize]) -> PerAxis {
        let mut arranged = PerAxis::from_slice(&self.0);
        arranged.iter_mut().for_each(|it| *it = values[*it]);
        arranged
    }
}

/// Where a tensor's elements lie in its storage. Strides and the offset count elements.
///
/// It is shared, since every op clones several and every tensor holds one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout(Arc<Parts>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Parts {
    dtype: DType,
    shape: PerAxis,
    strides: PerAxis,
    offset: usize,
}

impl Layout {
    /// Elements side by side, in the given order of axes.
    pub fn dense(dtype: DType, shape: &[usize], order: &Order) -> Result<Self> {
        check_size(dtype, shape)?;
        let mut strides = smallvec![0; shape.len()];
        let mut stride = 1;
        for &axis in order.0.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
        }
        Ok(Self(Arc::new(Parts {
            dtype,
            shape: PerAxis::from_slice(shape),
            strides,
            offset: 0,
        })))
    }

    /// A dense layout in the [standard order](Order::standard).
    pub fn standard(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::dense(dtype, shape, &Order::standard(shape.len()))
    }

    /// A dense layout whose last axis varies fastest.
    pub fn row_major(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::dense(dtype, shape, &Order::row_major(shape.len()))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The distance between neighbours along each axis.
    pub fn strides(&self) -> &[usize] {
        &self.0.strides
    }

    /// The place of the first element.
    pub fn offset(&self) -> usize {
        self.0.offset
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.0.shape.iter().product()
    }

    /// The stretch of storage from the first element to the last.
    pub(crate) fn span(&self) -> std::ops::Range<usize> {
        if self.count() == 0 {
            return 0..0;
        }
        let last: usize = self.axes().map(|(len, stride)| (len - 1) * stride).sum();
        self.0.offset..self.0.offset + last + 1
    }

    /// The order in which the axes lie in memory.
    pub fn order(&self) -> Order {
        Order::of_strides(&self.0.strides)
    }

    /// Whether the elements lie side by side in this order. Axes of length 1 may be anywhere.
    pub fn is_dense_in(&self, order: &Order) -> bool {
        let mut expected = 1;
        let mut long_axes = order.0.iter().rev().filter(|&&axis| self.0.shape[axis] > 1);
        self.count() == 0
            || long_axes.all(|&axis| {
                let in_place = self.0.strides[axis] == expected;
                expected *= self.0.shape[axis];
                in_place
            })
    }

    /// Whether the axes lie in this order, with or without gaps and repeats.
    pub(crate) fn follows(&self, order: &Order) -> bool {
        let long_axes = order.0.iter().filter(|&&axis| self.0.shape[axis] > 1);
        let strides = long_axes.map(|&axis| self.0.strides[axis]);
        strides
            .filter(|&stride| stride > 0)
            .is_sorted_by_key(Reverse)
    }

    /// Whether one stored element stands for several.
    pub(crate) fn repeats(&self) -> bool {
        self.axes().any(|(len, stride)| len > 1 && stride == 0)
    }

    /// How many elements each stored one stands for.
    pub(crate) fn repetitions(&self) -> usize {
        let repeating = self.axes().filter(|&(_, stride)| stride == 0);
        repeating.map(|(len, _)| len).product()
    }

    /// The lengths of exactly `N` axes.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.0.shape[..].try_into().map_err(|_| {
            Error::Shape(format!(
                "expected {N} axes, but the shape is {:?}",
                self.0.shape
            ))
        })
    }

    /// The length of an axis that must exist.
    pub fn len_of(&self, axis: usize) -> Result<usize> {
        self.0
            .shape
            .get(axis)
            .copied()
            .ok_or_else(|| Error::Shape(format!("shape {:?} has no axis {axis}", self.0.shape)))
    }

    /// The elements before `axis`, along it and after it, when the axes lie in this order.
    pub(crate) fn extents(&self, axis: usize, order: &Order) -> [usize; 3] {
        let lengths = order.arrange(self.shape());
        let place = order.0.iter().take_while(|&&other| other != axis).count();
        let count = |lengths: &[usize]| lengths.iter().product();
        [
            count(&lengths[..place]),
            lengths[place],
            count(&lengths[place + 1..]),
        ]
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.0.shape.len();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            return Err(Error::Shape(format!(
                "{axes:?} does not name each axis of {:?} once",
                self.0.shape
            )));
        }
        let order = Order(PerAxis::from_slice(axes));
        Ok(self.view(order.arrange(&self.0.shape), order.arrange(&self.0.strides)))
    }

    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let whole = self.len_of(axis)?;
        if start > whole || len > whole - start {
            return Err(Error::Shape(format!(
                "{len} elements from {start} do not fit in axis {axis} of {:?}",
                self.0.shape
            )));
        }
        let mut narrowed = Parts::clone(&self.0);
        narrowed.shape[axis] = len;
        // An empty view has no first element, and its offset could run past any bound.
        if len > 0 {
            narrowed.offset += start * self.0.strides[axis];
        }
        Ok(Self(Arc::new(narrowed)))
    }

    /// As [`narrow`](Self::narrow), for a range that is known to fit.
    pub(crate) fn within(&self, axis: usize, range: std::ops::Range<usize>) -> Self {
        let start = if range.is_empty() { 0 } else { range.start };
        self.narrow(axis, start, range.len())
            .expect("the range lies in the axis")
    }

    /// With length 1 along each axis that only repeats an element.
    pub(crate) fn without_repeats(&self) -> Self {
        let shape = self
            .axes()
            .map(|(len, stride)| if stride == 0 { len.min(1) } else { len });
        self.view(shape.collect(), self.0.strides.clone())
    }

    /// That of a copy without gaps, with the same order and repeats.
    pub(crate) fn packed(&self, dtype: DType) -> Self {
        let (mut strides, mut next) = (self.0.strides.clone(), 1);
        for &axis in self
            .order()
            .0
            .iter()
            .rev()
            .filter(|&&axis| self.0.strides[axis] > 0)
        {
            strides[axis] = next;
            next *= self.0.shape[axis].max(1);
        }
        Self(Arc::new(Parts {
            dtype,
            shape: self.0.shape.clone(),
            strides,
            offset: 0,
        }))
    }

    /// The same, in a slice that starts at its first element.
    pub(crate) fn at_start(&self) -> Self {
        Self(Arc::new(Parts {
            offset: 0,
            ..Parts::clone(&self.0)
        }))
    }

    /// The elements of a dense layout, as they lie, under another shape.
    pub(crate) fn seen_as(&self, shape: &[usize]) -> Self {
        let array = Self::row_major(self.0.dtype, shape)
            .ok()
            .filter(|it| it.count() == self.count());
        let array = array.expect("the shape has as many elements");
        self.view(array.0.shape.clone(), array.0.strides.clone())
    }

    /// Every `step`th element of an axis, from the first.
    pub(crate) fn step_by(&self, axis: usize, step: usize) -> Result<Self> {
        let len = self.len_of(axis)?;
        if step == 0 {
            return Err(Error::Input("a step cannot be 0".into()));
        }
        let mut stepped = Parts::clone(&self.0);
        stepped.shape[axis] = len.div_ceil(step);
        stepped.strides[axis] *= if step < len { step } else { 1 };
        Ok(Self(Arc::new(stepped)))
    }

    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        check_size(self.0.dtype, shape)?;
        if broadcast_shapes(&self.0.shape, shape).ok().as_deref() != Some(shape) {
            return Err(Error::Shape(format!(
                "cannot broadcast {:?} to {shape:?}",
                self.0.shape
            )));
        }
        let mut strides = smallvec![0; shape.len() - self.0.shape.len()];
        strides.extend(
            self.axes()
                .map(|(len, stride)| if len == 1 { 0 } else { stride }),
        );
        Ok(self.view(PerAxis::from_slice(shape), strides))
    }

    /// The same elements under another shape, or `None` where that takes a copy.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let target = Self::row_major(self.0.dtype, shape)?;
        if target.count() != self.count() {
            return Err(Error::Shape(format!(
                "cannot reshape {:?} to {shape:?}",
                self.0.shape
            )));
        }
        if self.is_dense_in(&Order::row_major(self.0.shape.len())) {
            return Ok(Some(self.view(
                PerAxis::from_slice(shape),
                PerAxis::from_slice(target.strides()),
            )));
        }
        Ok((self.strides_for(shape)).map(|strides| self.view(PerAxis::from_slice(shape), strides)))
    }

    /// Any axis can be split, and neighbours can be merged where one step along the first spans the second.
    fn strides_for(&self, shape: &[usize]) -> Option<PerAxis> {
        let mut long_axes = self.axes().rev().filter(|&(len, _)| len != 1);
        let (mut strides, mut left, mut stride) = (PerAxis::from_elem(1, shape.len()), 1_usize, 0);
        for (axis, &wanted) in shape.iter().enumerate().rev().filter(|&(_, &len)| len != 1) {
            if left == 1 {
                (left, stride) = long_axes.next()?;
            }
            while !left.is_multiple_of(wanted) {
                left *= long_axes.next().filter(|next| next.1 == left * stride)?.0;
            }
            strides[axis] = stride;
            (left, stride) = (left / wanted, stride * wanted);
        }
        Some(strides)
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.0
            .shape
            .iter()
            .copied()
            .zip(self.0.strides.iter().copied())
    }

    fn view(&self, shape: PerAxis, strides: PerAxis) -> Self {
        Self(Arc::new(Parts {
            shape,
            strides,
            ..*self.0
        }))
    }
}

/// The shape to which both broadcast, by NumPy's rule.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<PerAxis> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = PerAxis::from_slice(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return Err(Error::Shape(format!(
                "shapes {a:?} and {b:?} do not broadcast"
            )));
        }
    }
    Ok(shape)
}

/// Every layout passes this, so that no later arithmetic on sizes can overflow.
fn check_size(dtype: DType, shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Error::Shape(format!(
            "shape {shape:?} has more than {MAX_RANK} axes"
        )));
    }
    shape
        .iter()
        .try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len.max(1)))
        .filter(|&bytes| isize::try_from(bytes).is_ok())
        .map(drop)
        .ok_or_else(|| Error::Shape(format!("shape {shape:?} is too large to address")))
}
