//! Slices of any floating-point type. Kernels compute in `f32`, and convert a row or a vector at a time.

use std::{marker::PhantomData, ops::Range, sync::LazyLock};

use half::{bf16, f16};

use crate::{
    Cpu,
    simd::{Element, Vector, copy, from_bf16, vectorised},
};

/// Elements to read, of a type that is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Floats<'a> {
    /// 24 significant bits.
    F32(&'a [f32]),
    /// 8 significant bits, and the range of `f32`.
    Bf16(&'a [bf16]),
    /// 11 significant bits, up to 65,504.
    F16(&'a [f16]),
}

/// Elements to write, of a type that is known only at run time.
#[derive(Debug)]
pub enum FloatsMut<'a> {
    /// 24 significant bits.
    F32(&'a mut [f32]),
    /// 8 significant bits, and the range of `f32`.
    Bf16(&'a mut [bf16]),
    /// 11 significant bits, up to 65,504.
    F16(&'a mut [f16]),
}

/// Evaluates `$body` with `$slice` bound to the elements, whatever their type.
macro_rules! each {
    ($kind:ident, $value:expr, |$slice:ident| $body:expr) => {
        match $value {
            $kind::F32($slice) => $body,
            $kind::Bf16($slice) => $body,
            $kind::F16($slice) => $body,
        }
    };
}

pub(crate) use each;

#[inline(always)]
pub fn address<E>(element: *const E) -> (*const u8, usize) {
    (element.cast(), size_of::<E>())
}

/// Every instruction set gives the same bits, so this takes the default one.
fn convert(from: &[impl Element], to: &mut [impl Element]) {
    static DEFAULT: LazyLock<Cpu> = LazyLock::new(|| Cpu::new(1).unwrap_or(Cpu::on_caller()));
    assert_eq!(from.len(), to.len(), "a conversion changes no length");
    // SAFETY: they are equally long.
    vectorised!(DEFAULT, unsafe {
        copy::<V>(from.as_ptr(), to.as_mut_ptr(), to.len())
    });
}

macro_rules! conversions {
    ($($variant:ident: $element:ty),*) => {$(
        impl<'a> From<&'a [$element]> for Floats<'a> {
            #[inline]
            fn from(elements: &'a [$element]) -> Self {
                Self::$variant(elements)
            }
        }

        impl<'a> From<&'a mut [$element]> for FloatsMut<'a> {
            #[inline]
            fn from(elements: &'a mut [$element]) -> Self {
                Self::$variant(elements)
            }
        }
    )*};
}

conversions!(F32: f32, Bf16: bf16, F16: f16);

impl<'a> Floats<'a> {
    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        each!(Self, self, |elements| elements.len())
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Where element `index` would lie, and the size of one.
    #[inline(always)]
    pub(crate) fn address(self, index: usize) -> (*const u8, usize) {
        each!(Self, self, |elements| address(
            elements.as_ptr().wrapping_add(index)
        ))
    }

    pub(crate) fn is_half(self) -> bool {
        !matches!(self, Self::F32(_))
    }

    /// The elements in `range`.
    #[inline]
    #[must_use]
    pub fn slice(self, range: Range<usize>) -> Self {
        each!(Self, self, |elements| elements[range].into())
    }

    /// The element at `index`.
    #[inline]
    pub fn at(self, index: usize) -> f32 {
        match self {
            Self::F32(elements) => elements[index],
            Self::Bf16(elements) => from_bf16(elements[index]),
            Self::F16(elements) => elements[index].to_f32(),
        }
    }

    /// As [`Element::load_first`], from element `index` on.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Vector>(self, index: usize, count: usize) -> V {
        // SAFETY: the contract is the same.
        each!(Self, self, |elements| unsafe {
            Element::load_first(elements.as_ptr().add(index), count)
        })
    }

    /// Converts every element into `to`, which is as long. This is exact.
    #[inline]
    pub fn widen(self, to: &mut [f32]) {
        match self {
            Self::F32(from) => to.copy_from_slice(from),
            Self::Bf16(from) => convert(from, to),
            Self::F16(from) => convert(from, to),
        }
    }

    /// The elements in `range` as `f32`: in place if they are that already, and otherwise
    /// converted into the start of `buffer`.
    #[inline(always)]
    pub fn read<'b>(self, range: Range<usize>, buffer: &'b mut [f32]) -> &'b [f32]
    where
        'a: 'b,
    {
        if let Self::F32(elements) = self {
            return &elements[range];
        }
        let buffer = &mut buffer[..range.len()];
        self.slice(range).widen(buffer);
        buffer
    }
}

impl<'a> FloatsMut<'a> {
    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.as_floats().len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements, for reading.
    #[inline]
    pub fn as_floats(&self) -> Floats<'_> {
        each!(Self, self, |elements| (&**elements).into())
    }

    /// The elements in `range`.
    #[inline]
    pub fn slice(&mut self, range: Range<usize>) -> FloatsMut<'_> {
        each!(Self, self, |elements| (&mut elements[range]).into())
    }

    /// The elements before `middle`, and the rest.
    #[inline]
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        each!(Self, self, |elements| {
            let (before, rest) = elements.split_at_mut(middle);
            (before.into(), rest.into())
        })
    }

    /// Sets every element from `from`, which is as long. It rounds to nearest with ties to even,
    /// keeps NaN, and gives infinity for what is too large.
    #[inline]
    pub fn narrow(&mut self, from: &[f32]) {
        match self {
            Self::F32(to) => to.copy_from_slice(from),
            Self::Bf16(to) => convert(from, to),
            Self::F16(to) => convert(from, to),
        }
    }

    /// Sets every element to `value`, rounded.
    #[inline]
    pub fn fill(&mut self, value: f32) {
        match self {
            Self::F32(to) => to.fill(value),
            Self::Bf16(to) => to.fill(bf16::from_f32(value)),
            Self::F16(to) => to.fill(f16::from_f32(value)),
        }
    }

    /// Has `compute` set every element as `f32`: in place if they are that, and otherwise through
    /// the start of `buffer`.
    #[inline(always)]
    pub fn write(&mut self, buffer: &mut [f32], compute: impl FnOnce(&mut [f32])) {
        let len = self.len();
        // One call of `compute`, so that it is compiled once.
        compute(match self {
            Self::F32(elements) => elements,
            _ => &mut buffer[..len],
        });
        if !matches!(self, Self::F32(_)) {
            self.narrow(&buffer[..len]);
        }
    }

    /// As [`write`](Self::write), and `compute` finds the present values.
    #[inline(always)]
    pub fn update(&mut self, buffer: &mut [f32], compute: impl FnOnce(&mut [f32])) {
        if !matches!(self, Self::F32(_)) {
            self.as_floats().widen(&mut buffer[..self.len()]);
        }
        self.write(buffer, compute);
    }
}

/// An output of any type, of which each task writes its own elements.
#[derive(Clone, Copy)]
pub struct SharedFloats<'a> {
    start: Start,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

/// The address of an output's first element.
#[derive(Clone, Copy)]
pub enum Start {
    F32(*mut f32),
    Bf16(*mut bf16),
    F16(*mut f16),
}

// SAFETY: the elements are reached only by unsafe code, which keeps tasks apart.
unsafe impl Sync for SharedFloats<'_> {}

impl<'a> SharedFloats<'a> {
    pub fn new(data: FloatsMut<'a>) -> Self {
        SharedFloats {
            len: data.len(),
            start: match data {
                FloatsMut::F32(elements) => Start::F32(elements.as_mut_ptr()),
                FloatsMut::Bf16(elements) => Start::Bf16(elements.as_mut_ptr()),
                FloatsMut::F16(elements) => Start::F16(elements.as_mut_ptr()),
            },
            borrow: PhantomData,
        }
    }

    /// For kernels that store straight from registers.
    #[inline(always)]
    pub fn start(self) -> Start {
        self.start
    }

    /// As [`Element::store_first`], from element `index` on.
    #[inline(always)]
    pub unsafe fn store<V: Vector>(self, vector: V, index: usize, count: usize) {
        // SAFETY: the contract is the same.
        each!(Start, self.start, |start| unsafe {
            Element::store_first(vector, start.add(index), count)
        })
    }

    /// # Safety
    /// Nothing else may use the elements of `range` while the result lives.
    #[inline(always)]
    pub unsafe fn slice(self, range: Range<usize>) -> FloatsMut<'a> {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe {
            each!(Start, self.start(), |start| {
                std::slice::from_raw_parts_mut(start.add(range.start), range.len()).into()
            })
        }
    }
}

impl Cpu {
    /// Copies `from` into `to`, which is as long, rounding as [`FloatsMut::narrow`] does.
    pub fn convert(&self, from: Floats, to: FloatsMut) {
        const ROW: usize = 1024;
        assert_eq!(from.len(), to.len(), "a conversion changes no length");
        let to = SharedFloats::new(to);
        self.pool.ranges(from.len(), 1, &|range| {
            let mut buffer = [0.0; ROW];
            for row in crate::pool::blocks(range, ROW) {
                // SAFETY: the rows are disjoint.
                match unsafe { to.slice(row.clone()) } {
                    FloatsMut::F32(to) => from.slice(row).widen(to),
                    mut to => to.narrow(from.read(row, &mut buffer)),
                }
            }
        });
    }
}
