use std::ffi::c_void;

pub use sys::{
    cudnnConvolutionBwdDataAlgo_t as DataAlgorithm,
    cudnnConvolutionBwdFilterAlgo_t as FilterAlgorithm,
    cudnnConvolutionDescriptor_t as Convolution, cudnnConvolutionFwdAlgo_t as ForwardAlgorithm,
    cudnnFilterDescriptor_t as Filter, cudnnHandle_t as Handle, cudnnTensorDescriptor_t as Tensor,
};

/// The shortage that a status reports or may hide, once the device is known to be sound.
pub fn shortage(code: u32) -> Option<&'static str> {
    match code {
        4003 => Some("cuDNN could not get host memory"),
        4004 => Some("cuDNN could not get device memory of its own"),
        _ if is_vague(code) => Some("cuDNN failed as it does when the device is full"),
        _ => None,
    }
}

/// Whether a status comes both from a full device and from a broken algorithm: `NOT_INITIALIZED`,
/// `INTERNAL_ERROR` and the kinds of `EXECUTION_FAILED`.
pub fn is_vague(code: u32) -> bool {
    matches!(code, 1001 | 4000 | 5000..=5999)
}

/// Whether a status is one of the kinds of `NOT_SUPPORTED`.
pub fn is_unsupported(code: u32) -> bool {
    (3000..4000).contains(&code)
}

/// Any of the three `AlgoPerf` structures, with integers for the enums that cuDNN writes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Suggestion {
    pub algorithm: u32,
    pub status: u32,
    time: f32,
    memory: usize,
    pub determinism: u32,
    pub math: u32,
    reserved: [i32; 3],
}

const _: () = assert!(size_of::<Suggestion>() == size_of::<sys::cudnnConvolutionFwdAlgoPerf_t>());

super::types! {
    cudnn;
    type cudaStream_t = *mut c_void;
    type cudnnHandle_t = *mut c_void;
    type cudnnTensorDescriptor_t = *mut c_void;
    type cudnnFilterDescriptor_t = *mut c_void;
    type cudnnConvolutionDescriptor_t = *mut c_void;
    type cudnnConvolutionFwdAlgoPerf_t = super::Suggestion;
    type cudnnConvolutionBwdDataAlgoPerf_t = super::Suggestion;
    type cudnnConvolutionBwdFilterAlgoPerf_t = super::Suggestion;
    enum cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION = 1 }
    enum cudnnDataType_t { CUDNN_DATA_FLOAT = 0, CUDNN_DATA_HALF = 2, CUDNN_DATA_BFLOAT16 = 9 }
    enum cudnnDeterminism_t { CUDNN_DETERMINISTIC = 1 }
    enum cudnnMathType_t { CUDNN_DEFAULT_MATH = 0, CUDNN_TENSOR_OP_MATH = 1, CUDNN_FMA_MATH = 3 }
    enum cudnnTensorFormat_t { CUDNN_TENSOR_NHWC = 1 }
    enum cudnnConvolutionFwdAlgo_t {
        CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = 0, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1,
        CUDNN_CONVOLUTION_FWD_ALGO_GEMM = 2, CUDNN_CONVOLUTION_FWD_ALGO_DIRECT = 3,
        CUDNN_CONVOLUTION_FWD_ALGO_FFT = 4, CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING = 5,
        CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD = 6, CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED = 7,
        CUDNN_CONVOLUTION_FWD_ALGO_COUNT = 8
    }
    enum cudnnConvolutionBwdDataAlgo_t {
        CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 = 0, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1 = 1,
        CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT = 2, CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING = 3,
        CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD = 4, CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED = 5,
        CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT = 6
    }
    enum cudnnConvolutionBwdFilterAlgo_t {
        CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 = 0, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 = 1,
        CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT = 2, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3 = 3,
        CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD = 4, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED = 5,
        CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING = 6, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT = 7
    }
}

super::table! {
    @checked_in_tests
    cudnnGetVersion() -> usize;
    cudnnGetCudartVersion() -> usize;
    cudnnCreate(*mut Handle) -> u32;
    cudnnDestroy(Handle) -> u32;
    cudnnSetStream(Handle, sys::cudaStream_t) -> u32;

    cudnnCreateTensorDescriptor(*mut Tensor) -> u32;
    cudnnCreateFilterDescriptor(*mut Filter) -> u32;
    cudnnCreateConvolutionDescriptor(*mut Convolution) -> u32;
    cudnnDestroyTensorDescriptor(Tensor) -> u32;
    cudnnDestroyFilterDescriptor(Filter) -> u32;
    cudnnDestroyConvolutionDescriptor(Convolution) -> u32;
    cudnnSetTensor4dDescriptor(
        Tensor, sys::cudnnTensorFormat_t, sys::cudnnDataType_t, i32, i32, i32, i32
    ) -> u32;
    cudnnSetFilter4dDescriptor(
        Filter, sys::cudnnDataType_t, sys::cudnnTensorFormat_t, i32, i32, i32, i32
    ) -> u32;
    cudnnSetConvolution2dDescriptor(
        Convolution, i32, i32, i32, i32, i32, i32, sys::cudnnConvolutionMode_t,
        sys::cudnnDataType_t
    ) -> u32;
    cudnnSetConvolutionGroupCount(Convolution, i32) -> u32;
    cudnnSetConvolutionMathType(Convolution, sys::cudnnMathType_t) -> u32;

    cudnnGetConvolutionForwardAlgorithm_v7(
        Handle, Tensor, Filter, Convolution, Tensor, i32, *mut i32,
        *mut sys::cudnnConvolutionFwdAlgoPerf_t
    ) -> u32;
    cudnnGetConvolutionBackwardDataAlgorithm_v7(
        Handle, Filter, Tensor, Convolution, Tensor, i32, *mut i32,
        *mut sys::cudnnConvolutionBwdDataAlgoPerf_t
    ) -> u32;
    cudnnGetConvolutionBackwardFilterAlgorithm_v7(
        Handle, Tensor, Tensor, Convolution, Filter, i32, *mut i32,
        *mut sys::cudnnConvolutionBwdFilterAlgoPerf_t
    ) -> u32;

    cudnnGetConvolutionForwardWorkspaceSize(
        Handle, Tensor, Filter, Convolution, Tensor, ForwardAlgorithm, *mut usize
    ) -> u32;
    cudnnGetConvolutionBackwardDataWorkspaceSize(
        Handle, Filter, Tensor, Convolution, Tensor, DataAlgorithm, *mut usize
    ) -> u32;
    cudnnGetConvolutionBackwardFilterWorkspaceSize(
        Handle, Tensor, Tensor, Convolution, Filter, FilterAlgorithm, *mut usize
    ) -> u32;

    cudnnConvolutionForward(
        Handle, *const c_void, Tensor, *const c_void, Filter, *const c_void, Convolution,
        ForwardAlgorithm, *mut c_void, usize, *const c_void, Tensor, *mut c_void
    ) -> u32;
    cudnnConvolutionBackwardData(
        Handle, *const c_void, Filter, *const c_void, Tensor, *const c_void, Convolution,
        DataAlgorithm, *mut c_void, usize, *const c_void, Tensor, *mut c_void
    ) -> u32;
    cudnnConvolutionBackwardFilter(
        Handle, *const c_void, Tensor, *const c_void, Tensor, *const c_void, Convolution,
        FilterAlgorithm, *mut c_void, usize, *const c_void, Filter, *mut c_void
    ) -> u32;
}
