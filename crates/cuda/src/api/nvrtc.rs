use std::ffi::c_char;

pub use cudarc::nvrtc::sys;
use sys::nvrtcProgram;

pub const OUT_OF_MEMORY: u32 = 1;

super::table! {
    nvrtcVersion(*mut i32, *mut i32) -> u32;
    nvrtcGetNumSupportedArchs(*mut i32) -> u32;
    nvrtcGetSupportedArchs(*mut i32) -> u32;
    nvrtcCreateProgram(
        *mut nvrtcProgram, *const c_char, *const c_char, i32, *const *const c_char,
        *const *const c_char
    ) -> u32;
    nvrtcCompileProgram(nvrtcProgram, i32, *const *const c_char) -> u32;
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize) -> u32;
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char) -> u32;
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize) -> u32;
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char) -> u32;
    nvrtcGetPTXSize(nvrtcProgram, *mut usize) -> u32;
    nvrtcGetPTX(nvrtcProgram, *mut c_char) -> u32;
    nvrtcDestroyProgram(*mut nvrtcProgram) -> u32;
}
