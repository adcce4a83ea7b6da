//! cudarc is built without NCCL, so these signatures are written from `nccl.h`.

use std::ffi::{c_char, c_void};

use super::driver::sys::CUstream;

pub type Communicator = *mut c_void;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

pub const FLOAT32: u32 = 7;
pub const SUM: u32 = 0;

super::table! {
    @unchecked
    ncclGetVersion(*mut i32) -> u32;
    ncclGetLastError(Communicator) -> *const c_char;
    ncclGetUniqueId(*mut UniqueId) -> u32;
    ncclCommInitRank(*mut Communicator, i32, UniqueId, i32) -> u32;
    ncclCommGetAsyncError(Communicator, *mut u32) -> u32;
    ncclCommAbort(Communicator) -> u32;
    ncclAllReduce(*const c_void, *mut c_void, usize, u32, u32, Communicator, CUstream) -> u32;
}
