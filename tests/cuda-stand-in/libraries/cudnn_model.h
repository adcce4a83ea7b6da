// cuDNN's legacy convolution interface, for four-dimensional floats of 32 or 16 bits with sums in float.
#pragma once

#include <cudnn.h>

#include "library.h"

#define ENTER_CUDNN(...) ENTER_AS(cudnnStatus_t, __VA_ARGS__)

namespace stand_in {

constexpr int BAD_PARAM = CUDNN_STATUS_BAD_PARAM;

struct Dnn {
    Context* context;
    CUstream stream = nullptr;
};

// A tensor, or a filter with its output channels as `n`. Sizes are given in NCHW order whatever the format.
struct Shape {
    cudnnTensorFormat_t format;
    int n, c, h, w;
    Element element = Element::F32;

    size_t count() const { return size_t(n) * c * h * w; }
    size_t bytes() const { return count() * size_of(element); }
};

struct Axis {
    int padding, stride, dilation;
};

struct Convolution {
    Axis vertical, horizontal;
    cudnnConvolutionMode_t mode;
    cudnnMathType_t math;
    int groups = 1;
};

// y = x * w, whichever of the three is being computed.
struct Problem {
    Shape x, w, y;
    Convolution convolution;
};

enum class Pass { Forward, BackwardData, BackwardFilter };

struct Algorithm {
    int id;
    bool is_supported, is_deterministic;
    size_t workspace;
};

// The handle, whose context must be current and healthy.
Dnn usable(cudnnHandle_t handle);

// Complains unless the descriptors are set and agree with each other.
Problem problem_of(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t convolution,
                   cudnnTensorDescriptor_t y);

// Refuses an algorithm that does not support the problem.
Algorithm algorithm_of(Pass pass, const Problem& problem, int id);

}  // namespace stand_in
