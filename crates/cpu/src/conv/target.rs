//! Writing the image that the forward pass or the input gradient makes.

use std::ops::Range;

use crate::{
    Floats, FloatsMut, check,
    floats::{SharedFloats, Start, address, each},
    pool::LINE,
    product::{Base, ZEROS},
    simd::{Element, Vector, for_vectors},
};

/// What follows a convolution's sums before they are stored, in the order of the fields. It saves
/// passes over the output, and a 16-bit output is rounded only once.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<Bias, Addend = Bias> {
    /// A value to add for each channel of the output.
    pub bias: Option<Bias>,
    /// A value to add for each element of the output: a residual, or a gradient so far.
    pub addend: Option<Addend>,
    /// The slope of a leaky ReLU. Zero gives a plain ReLU.
    pub slope: Option<f32>,
}

impl<Bias, Addend> Epilogue<Bias, Addend> {
    /// Nothing but perhaps a bias.
    pub fn of_bias(bias: Option<Bias>) -> Self {
        let (addend, slope) = (None, None);
        Self {
            bias,
            addend,
            slope,
        }
    }
}

impl<T> Epilogue<T> {
    /// The same, with something else for each array.
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Epilogue<U> {
        Epilogue {
            bias: self.bias.map(&convert),
            addend: self.addend.map(&convert),
            slope: self.slope,
        }
    }
}

/// An epilogue as the kernels take it.
pub type OnSlices<'a> = Epilogue<&'a [f32], Floats<'a>>;

/// An output of which each task writes its own elements, and its epilogue.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    data: SharedFloats<'a>,
    /// The first of the channels to write, and the distance between pixels.
    first: usize,
    pub pitch: usize,
    epilogue: OnSlices<'a>,
}

impl<'a> Target<'a> {
    /// Panics if the epilogue does not suit the output.
    #[track_caller]
    pub fn new(data: FloatsMut<'a>, channels: usize, epilogue: OnSlices<'a>) -> Self {
        if let Some(bias) = epilogue.bias {
            check::length("the bias", bias.len(), &[channels]);
        }
        if let Some(addend) = epilogue.addend {
            check::length("the addend", addend.len(), &[data.len()]);
        }
        let data = SharedFloats::new(data);
        Target {
            data,
            first: 0,
            pitch: channels,
            epilogue,
        }
    }

    /// Only these channels, which are numbered from zero.
    pub fn of(mut self, channels: &Range<usize>) -> Self {
        self.first += channels.start;
        self.epilogue.bias = self.epilogue.bias.map(|bias| &bias[channels.clone()]);
        self
    }

    /// The index of an element, whose pixel is numbered through the batch.
    #[inline(always)]
    pub fn index(&self, pixel: usize, channel: usize) -> usize {
        pixel * self.pitch + self.first + channel
    }

    pub fn bias(&self, channels: Range<usize>) -> &'a [f32] {
        match self.epilogue.bias {
            Some(bias) => &bias[channels],
            None => &ZEROS[..channels.len()],
        }
    }

    /// The address of element `index` and what to add there, if the micro-kernel can do the whole
    /// epilogue itself. Otherwise sums must go through [`Target::store`].
    pub fn in_place(&self, index: usize) -> Option<(*mut f32, Base)> {
        let (Start::F32(start), None) = (self.data.start(), self.epilogue.slope) else {
            return None;
        };
        let base = match self.epilogue.addend {
            None => Base::ZERO,
            Some(Floats::F32(addend)) => Base::matrix(addend[index..].as_ptr()),
            Some(_) => return None,
        };
        Some((start.wrapping_add(index), base))
    }

    /// The address of element `index`, if the epilogue is at most a bias and the output is `f32`.
    pub fn plain(&self, index: usize) -> Option<*mut f32> {
        let (start, _) = self
            .in_place(index)
            .filter(|_| self.epilogue.addend.is_none())?;
        Some(start)
    }

    /// As [`Floats::address`].
    pub fn address(&self, index: usize) -> (*const u8, usize) {
        each!(Start, self.data.start(), |data| address(
            data.wrapping_add(index)
        ))
    }

    /// Hints that [`Target::store`] will soon be called for these `elements`.
    #[inline(always)]
    pub fn prefetch<V: Vector>(&self, elements: Range<usize>) {
        each!(Start, self.data.start(), |data| prefetch::<V, _>(
            data, &elements
        ));
        if let Some(addend) = self.epilogue.addend {
            each!(Floats, addend, |data| prefetch::<V, _>(
                data.as_ptr(),
                &elements
            ));
        }
    }

    /// Finishes `sums`, which already hold the bias, and stores them from element `index` on.
    ///
    /// # Safety
    /// The output has those elements, and no other task may use them.
    #[inline(always)]
    pub unsafe fn store<V: Vector>(&self, index: usize, sums: &[f32]) {
        let (data, Epilogue { addend, slope, .. }) = (self.data, self.epilogue);
        for_vectors::<V>(
            sums.len(),
            // SAFETY: the caller vouches for the output, and the addend is as long.
            #[inline(always)]
            |at, lanes| unsafe {
                let mut sum = f32::load_first::<V>(sums.as_ptr().add(at), lanes);
                if let Some(addend) = addend {
                    sum = sum.add(addend.load(index + at, lanes));
                }
                if let Some(slope) = slope {
                    sum = sum.leaky_relu(slope);
                }
                data.store(sum, index + at, lanes);
            },
        );
    }
}

#[inline(always)]
fn prefetch<V: Vector, E>(data: *const E, elements: &Range<usize>) {
    for index in elements
        .clone()
        .step_by(LINE * size_of::<f32>() / size_of::<E>())
    {
        V::prefetch(data.wrapping_add(index).cast());
    }
}
