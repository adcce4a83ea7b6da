// cuDNN's graph API, for 32-bit or 16-bit floats with sums in float. A graph may start with a convolution.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "library.h"

#define ENTER_CUDNN(...) ENTER_AS(cudnnStatus_t, __VA_ARGS__)

namespace stand_in {

constexpr int BAD_PARAM = CUDNN_STATUS_BAD_PARAM;

struct Dnn {
    Context* context;
    CUstream stream = nullptr;
};

using Four = std::array<int64_t, 4>;

// Integers and booleans are only ever virtual, and are held as floats.
struct Tensor {
    int64_t id;
    Four sizes, strides;
    Element element;
    size_t alignment;
    bool is_virtual, is_by_value;

    size_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
};

// A dense tensor, or a filter with its output channels as `n`.
struct Shape {
    int64_t id;
    int n, c, h, w;
    bool has_channels_last;
    Element element;
    size_t alignment;

    size_t count() const { return size_t(n) * c * h * w; }
    size_t bytes() const { return count() * size_of(element); }
};

struct Axis {
    int padding, stride, dilation;
};

struct Convolution {
    Axis vertical, horizontal;
    cudnnConvolutionMode_t mode;
};

enum class Pass { Forward, BackwardData, BackwardFilter };

// y = x * w, whichever of the three is being computed.
struct Problem {
    Pass pass;
    Shape x, w, y;
    Convolution convolution;
    float alpha, beta;
};

// A pointwise function, a product of matrices, a reduction or a reshaping.
struct Operation {
    cudnnBackendDescriptorType_t kind;
    int mode, axis;
    std::vector<Tensor> inputs;
    Tensor output;
};

struct Graph {
    std::optional<Problem> convolution;
    std::vector<Operation> operations;

    size_t count(cudnnBackendDescriptorType_t kind) const { return std::ranges::count(operations, kind, &Operation::kind); }
};

struct Engine {
    std::vector<cudnnBackendNumericalNote_t> notes;
    size_t workspace;
    // One that is ranked may still have no plan.
    bool has_plan = true;
    bool is_compiled_at_run_time = false;

    bool has(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes, note); }
};

struct Arguments {
    std::map<int64_t, const void*> arrays;
    const void* workspace;
};

// The handle, whose context must be current and healthy.
Dnn usable(cudnnHandle_t handle);

// Fastest first.
std::vector<Engine> ranking(const Graph& graph, cudnnBackendHeurMode_t mode);

// The elements of tensors by their ids, in row-major order.
using Known = std::map<int64_t, std::vector<float>>;

// Checks the operations' arrays, and takes the numbers that are passed by value.
Known check_operations(const Graph& graph, const Arguments& arguments, Buffer workspace);
void run_operations(const Graph& graph, const Arguments& arguments, Known known);

void launch_convolution(const Dnn& dnn, const Graph& graph, const Engine& engine, const Arguments& arguments);
void launch_attention(const Dnn& dnn, const Graph& graph, const Engine& engine, const Arguments& arguments);

}  // namespace stand_in
