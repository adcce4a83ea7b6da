//! How the axes of an op's inputs and result correspond, in the manner of an einsum signature.

/// The indices along which an op can be cut. Each runs along one axis of some of its inputs.
///
/// A trainer splits a batch only if every op has an index along the samples. An axis that has none
/// is taken to be needed whole, so declaring too little costs time and never changes a result.
///
/// ```
/// # use plimsoll_tensor::Axes;
/// // Rows `[n, k]` times a matrix `[k, m]`: each row of the result needs only that row of the first input.
/// let axes = Axes::whole().independent(&[Some(0), None], 0);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Axes {
    pub(crate) indices: Vec<Index>,
    pub(crate) linear: Linear,
}

/// One index of an op.
#[derive(Clone, Debug)]
pub(crate) struct Index {
    /// Its axis in each input that has it. One of length 1 is broadcast.
    pub(crate) inputs: Vec<Option<usize>>,
    /// What becomes of it.
    pub(crate) kind: IndexKind,
}

/// What an op does along an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexKind {
    /// A range of this axis of the result needs only that range of the inputs.
    Independent(usize),
    /// It needs sums over the whole index too, as in batch norm.
    Normalised(usize),
    /// The results for ranges add up to the result.
    Summed,
}

/// The inputs in which an op is linear, apart from a constant term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linear {
    /// In none.
    Never,
    /// In all together, as a sum is.
    Jointly,
    /// In any one of the first so many while the rest are fixed, as a product is.
    InOneOf(usize),
}

impl Axes {
    /// No index: every element of the result may depend on all of every input.
    pub fn whole() -> Self {
        Self {
            indices: Vec::new(),
            linear: Linear::Never,
        }
    }

    /// Each element of the result depends only on the same element of inputs of these shapes,
    /// which broadcast.
    pub fn elementwise(shapes: &[&[usize]]) -> Self {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        (0..rank).fold(Self::whole(), |axes, axis| {
            let from_end = |shape: &&[usize]| (axis + shape.len()).checked_sub(rank);
            axes.independent(&Vec::from_iter(shapes.iter().map(from_end)), axis)
        })
    }

    /// Adds an index along the axis `result`, and along the given axis of each input that has it.
    /// The op must give the same values for a range of it, wherever that lies and however long it is.
    pub fn independent(self, inputs: &[Option<usize>], result: usize) -> Self {
        self.with(inputs, IndexKind::Independent(result))
    }

    pub(crate) fn with(mut self, inputs: &[Option<usize>], kind: IndexKind) -> Self {
        let inputs = inputs.into();
        self.indices.push(Index { inputs, kind });
        self
    }

    /// Gives the indices along these axes of the result another kind, or with `None` drops them.
    pub(crate) fn except(mut self, axes: &[usize], kind: fn(usize) -> Option<IndexKind>) -> Self {
        self.indices.retain_mut(|index| match index.kind {
            IndexKind::Independent(axis) if axes.contains(&axis) => {
                kind(axis).map(|kind| index.kind = kind).is_some()
            }
            _ => true,
        });
        self
    }

    /// As [`elementwise`](Self::elementwise), but these axes are needed whole.
    pub(crate) fn along(shapes: &[&[usize]], axes: &[usize]) -> Self {
        Self::elementwise(shapes).except(axes, |_| None)
    }

    pub(crate) fn linear(self, linear: Linear) -> Self {
        Self { linear, ..self }
    }
}
