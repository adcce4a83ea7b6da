use std::ffi::c_void;

pub use cudarc::cublas::sys;
use sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cudaDataType, cudaStream_t, libraryPropertyType,
};

/// The shortage that a status reports or may hide, once the device is known to be sound.
pub fn shortage(code: u32) -> Option<&'static str> {
    match code {
        // ALLOC_FAILED
        3 => Some("cuBLAS could not get memory of its own"),
        // NOT_INITIALIZED, EXECUTION_FAILED and INTERNAL_ERROR
        1 | 13 | 14 => Some("cuBLAS failed as it does when the device is full"),
        _ => None,
    }
}

super::table! {
    cublasGetProperty(libraryPropertyType, *mut i32) -> u32;
    cublasCreate_v2(*mut cublasHandle_t) -> u32;
    cublasDestroy_v2(cublasHandle_t) -> u32;
    cublasSetStream_v2(cublasHandle_t, cudaStream_t) -> u32;
    cublasSetWorkspace_v2(cublasHandle_t, *mut c_void, usize) -> u32;
    cublasSetMathMode(cublasHandle_t, cublasMath_t) -> u32;
    cublasGemmEx(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, i32, i32, i32, *const c_void,
        *const c_void, cudaDataType, i32, *const c_void, cudaDataType, i32, *const c_void,
        *mut c_void, cudaDataType, i32, cublasComputeType_t, cublasGemmAlgo_t
    ) -> u32;
    cublasSgemm_v2(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, i32, i32, i32, *const f32,
        *const f32, i32, *const f32, i32, *const f32, *mut f32, i32
    ) -> u32;
}
