// The part of NCCL's interface that is modelled. Its own header comes only with a large download;
// with NCCL_HEADER naming that, the compiler checks the stand-in against it.
#pragma once

#include <cuda_runtime_api.h>

#ifdef NCCL_HEADER
#include NCCL_HEADER
#else
struct ncclUniqueId {
    char internal[128];
};
using ncclComm_t = struct ncclComm*;
enum ncclResult_t {
    ncclSuccess = 0,
    ncclUnhandledCudaError = 1,
    ncclSystemError = 2,
    ncclInvalidArgument = 4,
    ncclInvalidUsage = 5,
    ncclRemoteError = 6,
};
enum ncclDataType_t { ncclFloat32 = 7 };
enum ncclRedOp_t { ncclSum = 0 };
#endif

static_assert(sizeof(ncclUniqueId) == 128 && ncclFloat32 == 7 && ncclSum == 0);
static_assert(ncclUnhandledCudaError == 1 && ncclSystemError == 2 && ncclInvalidUsage == 5 && ncclRemoteError == 6);
