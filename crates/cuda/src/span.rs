use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

/// A stretch of device memory that stays put for `'a`, counted in `f32` elements.
/// [`Gpu::span`](crate::Gpu::span) makes one. The default is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span<'a> {
    pub(crate) address: u64,
    len: usize,
    pin: PhantomData<&'a ()>,
}

impl Span<'_> {
    pub(crate) fn new(address: u64, len: usize) -> Self {
        Self {
            address,
            len,
            pin: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The number of bytes.
    pub fn bytes(self) -> usize {
        self.len * size_of::<f32>()
    }

    /// Some of the elements. Panics unless they are all there.
    #[must_use]
    #[track_caller]
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.len,
            "{range:?} is outside a span of {}",
            self.len
        );
        Self::new(
            self.address + (range.start * size_of::<f32>()) as u64,
            range.len(),
        )
    }

    /// The first `len` elements, and the rest.
    #[track_caller]
    pub(crate) fn split_at(self, len: usize) -> (Self, Self) {
        (self.slice(0..len), self.slice(len..self.len))
    }

    pub(crate) fn addresses(self) -> Range<u64> {
        self.address..self.address + self.bytes() as u64
    }

    /// As cuBLAS and cuDNN take a device address. The host never reads through it.
    pub(crate) fn pointer<T>(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// Whether it starts where a pack of four elements may.
    pub(crate) fn is_aligned(self) -> bool {
        self.address.is_multiple_of(16)
    }

    /// Panics unless it holds exactly a dense array of this shape.
    #[track_caller]
    pub(crate) fn expect(self, shape: &[usize]) {
        let count = shape
            .iter()
            .fold(1_usize, |count, &len| count.saturating_mul(len));
        assert_eq!(self.len, count, "a span does not hold {shape:?}");
    }
}
