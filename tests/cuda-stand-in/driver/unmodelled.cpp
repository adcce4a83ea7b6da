// What the real cuDNN links to. While it only plans, it loads the kernels that it compiles, and calls no more.
#include "entry.h"

namespace {

template <class Handle>
CUresult give_any(Handle* handle) {
    static char nothing;
    *handle = reinterpret_cast<Handle>(&nothing);
    return CUDA_SUCCESS;
}

}  // namespace

CUresult cuCtxGetCurrent(CUcontext* context) { return give_any(context); }

CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**, unsigned) {
    return give_any(library);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char*) { return give_any(kernel); }

CUresult cuKernelGetFunction(CUfunction* function, CUkernel) { return give_any(function); }

CUresult cuLibraryUnload(CUlibrary) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult, const char**) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorName(CUresult, const char**) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                 const cuuint64_t*, const int*, const int*, cuuint32_t, cuuint32_t, const cuuint32_t*,
                                 CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

// It looks these up by their plain names, whatever the header calls them, before it compiles anything.
#define ANSWERS(name, status)                              \
    extern "C" CUresult unmodelled_##name() __asm__(#name); \
    CUresult unmodelled_##name() { return status; }

ANSWERS(cuKernelSetAttribute, CUDA_SUCCESS)
ANSWERS(cuKernelGetAttribute, CUDA_SUCCESS)
ANSWERS(cuCtxGetLimit, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuCtxPopCurrent, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuCtxPushCurrent, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuStreamGetCtx, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLinkCreate, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLinkAddData, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLinkComplete, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLinkDestroy, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLaunchCooperativeKernel, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLaunchKernelEx, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuLibraryLoadFromFile, CUDA_ERROR_NOT_SUPPORTED)
ANSWERS(cuOccupancyMaxPotentialClusterSize, CUDA_ERROR_NOT_SUPPORTED)
