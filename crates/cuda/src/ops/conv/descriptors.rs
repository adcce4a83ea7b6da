//! A convolution as cuDNN describes it, and cuDNN's three families of calls on one.

use std::sync::Arc;
use std::{mem, ptr};

use plimsoll_cpu::{Conv, ConvPass};

use super::Job;
use crate::api::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use crate::api::cudnn::sys::cudnnDataType_t::{
    CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_DATA_HALF,
};
use crate::api::cudnn::sys::cudnnMathType_t;
use crate::api::cudnn::sys::cudnnTensorFormat_t::CUDNN_TENSOR_NHWC;
use crate::api::cudnn::{
    Api, Convolution, DataAlgorithm, Filter, FilterAlgorithm, ForwardAlgorithm, Handle, Suggestion,
    Tensor,
};
use crate::api::{Status, call};
use crate::{Format, Result, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Algorithm {
    Forward(ForwardAlgorithm),
    Data(DataAlgorithm),
    Filter(FilterAlgorithm),
}

impl Algorithm {
    /// `None` for a number that the bindings do not know.
    pub fn new(pass: ConvPass, number: u32) -> Option<Self> {
        let below = |count: u32| number < count;
        // SAFETY: each enum is 32 bits, with every value from zero up to its count.
        unsafe {
            match pass {
                ConvPass::Forward => {
                    below(ForwardAlgorithm::CUDNN_CONVOLUTION_FWD_ALGO_COUNT as u32)
                        .then(|| Self::Forward(mem::transmute::<u32, ForwardAlgorithm>(number)))
                }
                ConvPass::InputGradient => {
                    below(DataAlgorithm::CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT as u32)
                        .then(|| Self::Data(mem::transmute::<u32, DataAlgorithm>(number)))
                }
                ConvPass::WeightGradient => {
                    below(FilterAlgorithm::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT as u32)
                        .then(|| Self::Filter(mem::transmute::<u32, FilterAlgorithm>(number)))
                }
            }
        }
    }
}

pub(super) struct Descriptors {
    api: Arc<Api>,
    x: Tensor,
    w: Filter,
    y: Tensor,
    conv: Convolution,
}

// SAFETY: descriptors are plain host memory, which belongs to no thread.
unsafe impl Send for Descriptors {}
// SAFETY: they are only read once made.
unsafe impl Sync for Descriptors {}

impl Descriptors {
    /// Describes a convolution with zero padding, whose arrays each have under 2³¹ elements.
    /// They all have `format`, and sums are in `f32`.
    pub fn new(
        api: &Arc<Api>,
        conv: &Conv,
        format: Format,
        math: cudnnMathType_t,
        check: impl Fn(Status) -> Result<()>,
    ) -> Result<Self> {
        let [batch, inputs, outputs, groups] =
            [conv.batch, conv.in_channels, conv.out_channels, conv.groups]
                .map(|count| count as i32);
        let [size, out_size, kernel, padding, stride, dilation] = [
            conv.in_size,
            conv.out_size(),
            conv.kernel,
            conv.padding,
            conv.stride,
            conv.dilation,
        ]
        .map(|pair| pair.map(|len| len as i32));
        let layout = CUDNN_TENSOR_NHWC;
        let float = match format {
            Format::F32 => CUDNN_DATA_FLOAT,
            Format::Bf16 => CUDNN_DATA_BFLOAT16,
            Format::F16 => CUDNN_DATA_HALF,
            Format::I64 | Format::Bool => unreachable!("convolutions take only floats"),
        };
        let mut new = Self {
            api: Arc::clone(api),
            x: ptr::null_mut(),
            w: ptr::null_mut(),
            y: ptr::null_mut(),
            conv: ptr::null_mut(),
        };
        // SAFETY: each descriptor is made before it is set. Sizes go in the order N, C, H, W
        // whatever the layout.
        unsafe {
            for (image, channels, [height, width]) in
                [(&mut new.x, inputs, size), (&mut new.y, outputs, out_size)]
            {
                check(call!(api, cudnnCreateTensorDescriptor(image)))?;
                check(call!(
                    api,
                    cudnnSetTensor4dDescriptor(
                        *image, layout, float, batch, channels, height, width
                    )
                ))?;
            }
            check(call!(api, cudnnCreateFilterDescriptor(&mut new.w)))?;
            check(call!(
                api,
                cudnnSetFilter4dDescriptor(
                    new.w,
                    float,
                    layout,
                    outputs,
                    inputs / groups,
                    kernel[0],
                    kernel[1]
                )
            ))?;
            check(call!(api, cudnnCreateConvolutionDescriptor(&mut new.conv)))?;
            check(call!(
                api,
                cudnnSetConvolution2dDescriptor(
                    new.conv,
                    padding[0],
                    padding[1],
                    stride[0],
                    stride[1],
                    dilation[0],
                    dilation[1],
                    CUDNN_CROSS_CORRELATION,
                    CUDNN_DATA_FLOAT,
                )
            ))?;
            check(call!(api, cudnnSetConvolutionGroupCount(new.conv, groups)))?;
            check(call!(api, cudnnSetConvolutionMathType(new.conv, math)))?;
        }
        Ok(new)
    }

    /// Asks cuDNN's heuristics for algorithms, fastest first. Nothing is run or timed.
    ///
    /// # Safety
    /// `handle` is alive, and no other thread is using it.
    pub unsafe fn suggest(&self, handle: Handle, pass: ConvPass) -> (Status, Vec<Suggestion>) {
        // Each algorithm may come once with tensor cores and once without.
        const MOST: i32 = 16;
        let Self {
            ref api,
            x,
            w,
            y,
            conv,
        } = *self;
        let (mut all, mut count) = (vec![Suggestion::default(); MOST as usize], 0);
        let out = all.as_mut_ptr();
        // SAFETY: there is room for `MOST` suggestions, which have the layout of all three kinds.
        let status = unsafe {
            match pass {
                ConvPass::Forward => {
                    call!(
                        api,
                        cudnnGetConvolutionForwardAlgorithm_v7(
                            handle,
                            x,
                            w,
                            conv,
                            y,
                            MOST,
                            &mut count,
                            out.cast()
                        )
                    )
                }
                ConvPass::InputGradient => {
                    call!(
                        api,
                        cudnnGetConvolutionBackwardDataAlgorithm_v7(
                            handle,
                            w,
                            y,
                            conv,
                            x,
                            MOST,
                            &mut count,
                            out.cast()
                        )
                    )
                }
                ConvPass::WeightGradient => {
                    call!(
                        api,
                        cudnnGetConvolutionBackwardFilterAlgorithm_v7(
                            handle,
                            x,
                            y,
                            conv,
                            w,
                            MOST,
                            &mut count,
                            out.cast()
                        )
                    )
                }
            }
        };
        all.truncate(count as usize);
        (status, all)
    }

    /// The bytes of workspace that an algorithm needs.
    ///
    /// # Safety
    /// As for [`suggest`](Self::suggest).
    pub unsafe fn workspace(&self, handle: Handle, algorithm: Algorithm) -> (Status, usize) {
        let (Self { api, x, w, y, conv }, mut bytes) = (self, 0);
        let (x, w, y, conv) = (*x, *w, *y, *conv);
        // SAFETY: the pointer is to a local.
        let status = unsafe {
            match algorithm {
                Algorithm::Forward(which) => {
                    call!(
                        api,
                        cudnnGetConvolutionForwardWorkspaceSize(
                            handle, x, w, conv, y, which, &mut bytes
                        )
                    )
                }
                Algorithm::Data(which) => {
                    call!(
                        api,
                        cudnnGetConvolutionBackwardDataWorkspaceSize(
                            handle, w, y, conv, x, which, &mut bytes
                        )
                    )
                }
                Algorithm::Filter(which) => {
                    call!(
                        api,
                        cudnnGetConvolutionBackwardFilterWorkspaceSize(
                            handle, x, y, conv, w, which, &mut bytes
                        )
                    )
                }
            }
        };
        (status, bytes)
    }

    /// Queues the job.
    ///
    /// # Safety
    /// As for [`suggest`](Self::suggest), and the job's arrays are those described.
    pub unsafe fn run(
        &self,
        handle: Handle,
        algorithm: Algorithm,
        job: Job,
        workspace: Span,
    ) -> Status {
        let Self {
            ref api,
            x,
            w,
            y,
            conv,
        } = *self;
        let [xs, ws, ys, room] = [job.x, job.weight, job.y, workspace].map(Span::pointer);
        // The result is `alpha` times the new values plus `beta` times the old.
        let scales = [1.0, f32::from(job.adds)];
        let [alpha, beta] = scales.each_ref().map(|scale| ptr::from_ref(scale).cast());
        let bytes = workspace.bytes();
        // SAFETY: the caller vouches for the arrays, and the scales are read before this returns.
        unsafe {
            match algorithm {
                Algorithm::Forward(which) => {
                    call!(
                        api,
                        cudnnConvolutionForward(
                            handle, alpha, x, xs, w, ws, conv, which, room, bytes, beta, y, ys
                        )
                    )
                }
                Algorithm::Data(which) => {
                    call!(
                        api,
                        cudnnConvolutionBackwardData(
                            handle, alpha, w, ws, y, ys, conv, which, room, bytes, beta, x, xs
                        )
                    )
                }
                Algorithm::Filter(which) => {
                    call!(
                        api,
                        cudnnConvolutionBackwardFilter(
                            handle, alpha, x, xs, y, ys, conv, which, room, bytes, beta, w, ws
                        )
                    )
                }
            }
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: each one that is not null was made here, and queued work keeps no descriptor.
        unsafe {
            for image in [self.x, self.y]
                .into_iter()
                .filter(|image| !image.is_null())
            {
                let _ = call!(self.api, cudnnDestroyTensorDescriptor(image));
            }
            if !self.w.is_null() {
                let _ = call!(self.api, cudnnDestroyFilterDescriptor(self.w));
            }
            if !self.conv.is_null() {
                let _ = call!(self.api, cudnnDestroyConvolutionDescriptor(self.conv));
            }
        }
    }
}
