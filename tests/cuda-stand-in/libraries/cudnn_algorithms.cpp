// Which algorithms there are. Their determinism is as documented; their workspaces and ranking are
// invented, so that the first choice is greedy or not deterministic, or both.
#include <vector>

#include "cudnn_model.h"

using namespace stand_in;

namespace {

constexpr bool DETERMINISTIC = true, VARYING = false;

// Fastest first.
std::vector<Algorithm> ranking(Pass pass, const Problem& problem) {
    auto& [x, w, y, convolution] = problem;
    auto is_dense = [](Axis axis) { return axis.stride == 1 && axis.dilation == 1; };
    bool suits_winograd = w.h == 3 && w.w == 3 && is_dense(convolution.vertical) && is_dense(convolution.horizontal);
    size_t transforms = 4 * (x.bytes() + w.bytes() + y.bytes());
    size_t indices = size_t(y.h) * y.w * sizeof(int) + 4;
    switch (pass) {
        case Pass::Forward:
            return {{CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED, suits_winograd, DETERMINISTIC, transforms},
                    {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, true, DETERMINISTIC, w.bytes() + indices},
                    {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, true, DETERMINISTIC, 0},
                    {CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, false, DETERMINISTIC, 0}};
        case Pass::BackwardData:
            return {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, true, VARYING, 0},
                    {CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED, suits_winograd, DETERMINISTIC, transforms},
                    {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, true, DETERMINISTIC, w.bytes() + indices},
                    {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, false, DETERMINISTIC, 0}};
        default:
            return {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, true, VARYING, indices},
                    {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED, suits_winograd, DETERMINISTIC, transforms},
                    {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, true, VARYING, 0},
                    {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, true, DETERMINISTIC, y.bytes()},
                    {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, false, DETERMINISTIC, 0}};
    }
}

template <class Result>
void rank(cudnnHandle_t handle, Pass pass, const Problem& problem, int requested, int* returned, Result* results) {
    usable(handle);
    require(requested > 0, "no algorithm was requested", BAD_PARAM);
    *returned = 0;
    for (const Algorithm& algorithm : ranking(pass, problem)) {
        if (*returned == requested) break;
        results[(*returned)++] = {
            .algo = decltype(Result::algo)(algorithm.id),
            .status = algorithm.is_supported ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
            .time = -1,
            .memory = algorithm.workspace,
            .determinism = algorithm.is_deterministic ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC,
            .mathType = problem.convolution.math,
            .reserved = {},
        };
    }
}

size_t workspace_of(cudnnHandle_t handle, Pass pass, const Problem& problem, int id) {
    usable(handle);
    return algorithm_of(pass, problem, id).workspace;
}

}  // namespace

Algorithm stand_in::algorithm_of(Pass pass, const Problem& problem, int id) {
    for (const Algorithm& algorithm : ranking(pass, problem)) {
        if (algorithm.id == id && algorithm.is_supported) return algorithm;
    }
    throw Refusal{CUDNN_STATUS_NOT_SUPPORTED};
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t conv,
                                                     cudnnTensorDescriptor_t y, int requested, int* returned,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
    ENTER_CUDNN({ rank(handle, Pass::Forward, problem_of(x, w, conv, y), requested, returned, results); });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t handle, cudnnFilterDescriptor_t w,
                                                          cudnnTensorDescriptor_t dy, cudnnConvolutionDescriptor_t conv,
                                                          cudnnTensorDescriptor_t dx, int requested, int* returned,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* results) {
    ENTER_CUDNN({ rank(handle, Pass::BackwardData, problem_of(dx, w, conv, dy), requested, returned, results); });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                            cudnnTensorDescriptor_t dy,
                                                            cudnnConvolutionDescriptor_t conv,
                                                            cudnnFilterDescriptor_t dw, int requested, int* returned,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* results) {
    ENTER_CUDNN({ rank(handle, Pass::BackwardFilter, problem_of(x, dw, conv, dy), requested, returned, results); });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t conv,
                                                      cudnnTensorDescriptor_t y, cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
    ENTER_CUDNN({ *bytes = workspace_of(handle, Pass::Forward, problem_of(x, w, conv, y), algorithm); });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t handle, cudnnFilterDescriptor_t w,
                                                           cudnnTensorDescriptor_t dy,
                                                           cudnnConvolutionDescriptor_t conv,
                                                           cudnnTensorDescriptor_t dx,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
    ENTER_CUDNN({ *bytes = workspace_of(handle, Pass::BackwardData, problem_of(dx, w, conv, dy), algorithm); });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                             cudnnTensorDescriptor_t dy,
                                                             cudnnConvolutionDescriptor_t conv,
                                                             cudnnFilterDescriptor_t dw,
                                                             cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
    ENTER_CUDNN({ *bytes = workspace_of(handle, Pass::BackwardFilter, problem_of(x, dw, conv, dy), algorithm); });
}
