use std::ffi::{c_char, c_void};

pub use cudarc::driver::sys;
use sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUmemAccessDesc,
    CUmemAllocationGranularity_flags, CUmemAllocationProp, CUmemGenericAllocationHandle,
    CUmemPool_attribute, CUmemoryPool, CUmodule, CUstream,
};

pub const OUT_OF_MEMORY: u32 = 2;
pub const STUB_LIBRARY: u32 = 34;
pub const DEVICE_UNAVAILABLE: u32 = 46;
pub const NO_DEVICE: u32 = 100;
pub const NOT_READY: u32 = 600;
pub const DRIVER_MISMATCH: u32 = 803;

super::table! {
    cuInit(u32) -> u32;
    cuDriverGetVersion(*mut i32) -> u32;
    cuDeviceGetCount(*mut i32) -> u32;
    cuDeviceGet(*mut CUdevice, i32) -> u32;
    cuDeviceGetName(*mut c_char, i32, CUdevice) -> u32;
    cuDeviceTotalMem_v2(*mut usize, CUdevice) -> u32;
    cuDeviceGetAttribute(*mut i32, CUdevice_attribute, CUdevice) -> u32;
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice) -> u32;
    cuDevicePrimaryCtxRelease_v2(CUdevice) -> u32;
    cuCtxSetCurrent(CUcontext) -> u32;

    cuStreamCreate(*mut CUstream, u32) -> u32;
    cuStreamDestroy_v2(CUstream) -> u32;
    cuStreamSynchronize(CUstream) -> u32;
    cuStreamWaitEvent(CUstream, CUevent, u32) -> u32;
    cuEventCreate(*mut CUevent, u32) -> u32;
    cuEventRecord(CUevent, CUstream) -> u32;
    cuEventQuery(CUevent) -> u32;
    cuEventSynchronize(CUevent) -> u32;
    cuEventDestroy_v2(CUevent) -> u32;

    cuModuleLoadData(*mut CUmodule, *const c_void) -> u32;
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char) -> u32;
    cuModuleUnload(CUmodule) -> u32;
    cuLaunchKernel(
        CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void
    ) -> u32;

    cuMemGetInfo_v2(*mut usize, *mut usize) -> u32;
    cuMemAlloc_v2(*mut CUdeviceptr, usize) -> u32;
    cuMemFree_v2(CUdeviceptr) -> u32;
    cuMemHostAlloc(*mut *mut c_void, usize, u32) -> u32;
    cuMemFreeHost(*mut c_void) -> u32;
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream) -> u32;
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream) -> u32;
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream) -> u32;

    cuDeviceGetDefaultMemPool(*mut CUmemoryPool, CUdevice) -> u32;
    cuMemAllocAsync(*mut CUdeviceptr, usize, CUstream) -> u32;
    cuMemFreeAsync(CUdeviceptr, CUstream) -> u32;
    cuMemPoolTrimTo(CUmemoryPool, usize) -> u32;
    cuMemPoolGetAttribute(CUmemoryPool, CUmemPool_attribute, *mut c_void) -> u32;

    cuMemGetAllocationGranularity(
        *mut usize, *const CUmemAllocationProp, CUmemAllocationGranularity_flags
    ) -> u32;
    cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64) -> u32;
    cuMemAddressFree(CUdeviceptr, usize) -> u32;
    cuMemCreate(*mut CUmemGenericAllocationHandle, usize, *const CUmemAllocationProp, u64) -> u32;
    cuMemRelease(CUmemGenericAllocationHandle) -> u32;
    cuMemMap(CUdeviceptr, usize, usize, CUmemGenericAllocationHandle, u64) -> u32;
    cuMemUnmap(CUdeviceptr, usize) -> u32;
    cuMemSetAccess(CUdeviceptr, usize, *const CUmemAccessDesc, usize) -> u32;
}
