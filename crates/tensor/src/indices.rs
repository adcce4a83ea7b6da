//! Checking indices without waiting for a GPU, from what the host knew when they were made.

use crate::{DType, Error, RawTensor, Result, lock};

/// Where some whole numbers lie. Each is the least, the greatest, or within the inner bounds, so
/// that an ignored index such as -100 hides nothing about the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    outer: [i64; 2],
    /// Reversed if there is nothing between the outer ones.
    inner: [i64; 2],
}

impl Bounds {
    const NONE: [i64; 2] = [i64::MAX, i64::MIN];

    pub(crate) fn of(values: &[i64]) -> Option<Self> {
        let widen = |[least, most]: [i64; 2], &value: &i64| [least.min(value), most.max(value)];
        let outer = values.iter().fold(Self::NONE, widen);
        let between = (values.iter()).filter(|&&value| outer[0] < value && value < outer[1]);
        (!values.is_empty()).then(|| Self {
            outer,
            inner: between.fold(Self::NONE, widen),
        })
    }

    /// Those of some earlier numbers, if there were any, and of these.
    pub(crate) fn widened(earlier: Option<Self>, values: &[i64]) -> Option<Self> {
        match (earlier, Self::of(values)) {
            (Some(earlier), Some(own)) => earlier.join(own),
            (earlier, own) => earlier.or(own),
        }
    }

    /// Bounds that hold whatever either does.
    pub(crate) fn join(self, other: Self) -> Option<Self> {
        let [ours, theirs] = [self, other].map(|bounds| bounds.marks().collect::<Vec<_>>());
        let mut joined = Self::of(&[ours, theirs].concat())?;
        for [low, high] in [self.inner, other.inner] {
            if low < high {
                let inner = &mut joined.inner;
                *inner = [inner[0].min(low + 1), inner[1].max(high - 1)];
            }
        }
        Some(joined)
    }

    fn marks(self) -> impl Iterator<Item = i64> {
        let inner = (self.inner[0] <= self.inner[1]).then_some(self.inner);
        self.outer.into_iter().chain(inner.into_iter().flatten())
    }

    fn lie_below(self, len: usize, ignored: Option<i64>) -> bool {
        let is_exempt = |place: usize, mark| place < 2 && Some(mark) == ignored;
        (self.marks().enumerate())
            .all(|(place, mark)| is_exempt(place, mark) || is_below(mark, len))
    }
}

fn is_below(index: i64, len: usize) -> bool {
    usize::try_from(index).is_ok_and(|index| index < len)
}

impl RawTensor {
    /// Fails unless this is an `I64` tensor whose every element is `ignored` or from 0 up to `len`.
    ///
    /// It waits for a GPU only if the indices were computed there. Dry runs check only the type.
    pub fn check_indices(&self, len: usize, ignored: Option<i64>) -> Result<()> {
        if self.dtype() != DType::I64 {
            return Err(Error::Input(format!(
                "indices must be I64, but {} is {:?}",
                self.describe(),
                self.dtype()
            )));
        }
        if self.is_known_below(len, ignored) || !self.device().computes() {
            return Ok(());
        }
        let is_bad = |&&index: &&i64| Some(index) != ignored && !is_below(index, len);
        let mut bounds = None;
        self.as_stored(&mut |indices| {
            bounds = Bounds::widened(bounds, indices);
            indices.iter().find(is_bad).map_or(Ok(()), |index| {
                Err(Error::Input(format!(
                    "index {index}, in {}, is outside 0..{len}",
                    self.describe()
                )))
            })
        })?;
        if self.layout().without_repeats().count() == self.value().count {
            *lock(&self.value().bounds) = bounds;
        }
        Ok(())
    }

    /// Fails if one of these whole numbers is zero. It waits for a GPU as [`check_indices`](Self::check_indices) does.
    pub fn check_divisors(&self) -> Result<()> {
        let is_known = (self.bounds()).is_some_and(
            |Bounds {
                 outer: [least, most],
                 ..
             }| least > 0 || most < 0,
        );
        if is_known || !self.device().computes() {
            return Ok(());
        }
        self.as_stored(&mut |divisors: &[i64]| match divisors.contains(&0) {
            true => Err(Error::Input("division by zero, in whole numbers".into())),
            false => Ok(()),
        })
    }

    /// Whether [`check_indices`](Self::check_indices) can pass without reading the elements.
    pub fn is_known_below(&self, len: usize, ignored: Option<i64>) -> bool {
        (self.bounds()).is_some_and(|bounds| bounds.lie_below(len, ignored))
    }

    /// Notes that no element of this new tensor is below `least` or above `most`.
    #[must_use]
    pub fn known_within(self, least: i64, most: i64) -> Self {
        let ends = [least, most];
        self.bounded_by(Some(Bounds {
            outer: ends,
            inner: ends,
        }))
    }

    pub(crate) fn bounds(&self) -> Option<Bounds> {
        *lock(&self.value().bounds)
    }

    /// For a new tensor, which is the whole of its value.
    pub(crate) fn bounded_by(self, bounds: Option<Bounds>) -> Self {
        if self.dtype() == DType::I64 {
            *lock(&self.value().bounds) = bounds;
        }
        self
    }
}
