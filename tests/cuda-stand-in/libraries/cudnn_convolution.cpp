// The three passes, straight from their definition: output = alpha result + beta output.
#include <vector>

#include "cudnn_model.h"

using namespace stand_in;

namespace {

// Values in NHWC order, whatever their format on the card.
using Values = std::vector<float>;

// Calls `visit(place in Values, place on the card)` for every element.
template <class Visit>
void for_each_element(const Shape& shape, Visit visit) {
    size_t pixels = size_t(shape.h) * shape.w, index = 0;
    for (size_t n = 0; n < size_t(shape.n); ++n) {
        for (size_t pixel = 0; pixel < pixels; ++pixel) {
            for (int c = 0; c < shape.c; ++c, ++index) {
                visit(index, shape.format == CUDNN_TENSOR_NHWC ? index : (n * shape.c + c) * pixels + pixel);
            }
        }
    }
}

struct Operand {
    Shape shape;
    const void* start;

    Array array() const { return {start, shape.element}; }
    Buffer buffer() const { return array().buffer(shape.count()); }
};

Values read(const Operand& operand, bool is_tf32) {
    Values values(operand.shape.count());
    for_each_element(operand.shape, [&](size_t index, size_t stored) {
        values[index] = is_tf32 ? to_tf32(operand.array().get(stored)) : operand.array().get(stored);
    });
    return values;
}

// Adds the terms that join one pixel of x, one tap of w and one pixel of y.
void accumulate(Pass pass, const Shape& filter, int groups, float* __restrict x, float* __restrict w,
                float* __restrict y) {
    for (int k = 0, group_end = filter.n / groups; k < filter.n; ++k, w += filter.count() / filter.n) {
        if (k == group_end) x += filter.c, group_end += filter.n / groups;
        if (pass == Pass::Forward) {
            float sum = 0;
            for (int c = 0; c < filter.c; ++c) sum += x[c] * w[c];
            y[k] += sum;
        } else if (pass == Pass::BackwardData) {
            for (int c = 0; c < filter.c; ++c) x[c] += y[k] * w[c];
        } else {
            for (int c = 0; c < filter.c; ++c) w[c] += y[k] * x[c];
        }
    }
}

// Going backwards gives the same sums with other rounding.
void convolve(Pass pass, const Problem& problem, bool backwards, Values& xs, Values& ws, Values& ys) {
    auto& [x, w, y, convolution] = problem;
    auto input_at = [](int at, int tap, Axis axis) { return at * axis.stride + tap * axis.dilation - axis.padding; };
    int pixels = y.n * y.h * y.w, taps = w.h * w.w;
    for (int pixel_turn = 0; pixel_turn < pixels; ++pixel_turn) {
        int pixel = backwards ? pixels - 1 - pixel_turn : pixel_turn;
        for (int tap_turn = 0; tap_turn < taps; ++tap_turn) {
            int tap = backwards ? taps - 1 - tap_turn : tap_turn;
            int row = input_at(pixel / y.w % y.h, tap / w.w, convolution.vertical);
            int column = input_at(pixel % y.w, tap % w.w, convolution.horizontal);
            if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
            int source = (pixel / y.w / y.h * x.h + row) * x.w + column;
            int weight = convolution.mode == CUDNN_CONVOLUTION ? taps - 1 - tap : tap;
            accumulate(pass, w, convolution.groups, &xs[source * x.c], &ws[weight * w.c], &ys[pixel * y.c]);
        }
    }
}

struct Call {
    const void *x, *w, *y, *alpha, *beta;
    int algorithm;
    Buffer workspace;
};

void launch(cudnnHandle_t handle, Pass pass, const Problem& problem, const Call& call) {
    Dnn dnn = usable(handle);
    Algorithm algorithm = algorithm_of(pass, problem, call.algorithm);
    require(call.workspace.bytes >= algorithm.workspace, "the workspace is too small", BAD_PARAM);
    require(uintptr_t(call.workspace.start) % 16 == 0, "the workspace is not aligned to 16 bytes", BAD_PARAM);
    std::vector<Operand> operands = {{problem.x, call.x}, {problem.w, call.w}, {problem.y, call.y}};
    int output = pass == Pass::BackwardData ? 0 : pass == Pass::BackwardFilter ? 1 : 2;
    check_buffers({operands[(output + 1) % 3].buffer(), operands[(output + 2) % 3].buffer()},
                  operands[output].buffer(), call.workspace, BAD_PARAM);

    // Only FMA_MATH keeps floats off the tensor cores.
    bool is_half = problem.x.element != Element::F32;
    bool is_tf32 = !is_half && has_tf32() && problem.convolution.math != CUDNN_FMA_MATH;
    counter("16-bit convolutions") += is_half;
    counter("16-bit convolutions without tensor cores") += is_half && problem.convolution.math != CUDNN_TENSOR_OP_MATH;
    counter("tf32 calls") += is_tf32;
    bool is_greedy = algorithm.workspace > problem.x.bytes() + problem.w.bytes() + problem.y.bytes();
    counter("greedy convolutions") += is_greedy;
    bool backwards = algorithm.is_deterministic ? is_greedy : ++counter("varying convolutions") % 2;
    float alpha = *static_cast<const float*>(call.alpha), beta = *static_cast<const float*>(call.beta);

    enqueue(dnn.stream, [=] {
        scribble_on(call.workspace);
        Values values[3];
        for (int index = 0; index < 3; ++index) {
            values[index] = index == output ? Values(operands[index].shape.count()) : read(operands[index], is_tf32);
        }
        convolve(pass, problem, backwards, values[0], values[1], values[2]);
        for_each_element(operands[output].shape, [&](size_t index, size_t stored) {
            operands[output].array().blend(stored, alpha, values[output][index], beta);
        });
    });
}

}  // namespace

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t xDesc,
                                      const void* x, cudnnFilterDescriptor_t wDesc, const void* w,
                                      cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t bytes, const void* beta, cudnnTensorDescriptor_t yDesc,
                                      void* y) {
    ENTER_CUDNN({
        launch(handle, Pass::Forward, problem_of(xDesc, wDesc, convDesc, yDesc),
               {x, w, y, alpha, beta, algorithm, {workspace, bytes}});
    });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t wDesc,
                                           const void* w, cudnnTensorDescriptor_t dyDesc, const void* dy,
                                           cudnnConvolutionDescriptor_t convDesc,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, size_t bytes,
                                           const void* beta, cudnnTensorDescriptor_t dxDesc, void* dx) {
    ENTER_CUDNN({
        launch(handle, Pass::BackwardData, problem_of(dxDesc, wDesc, convDesc, dyDesc),
               {dx, w, dy, alpha, beta, algorithm, {workspace, bytes}});
    });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t xDesc,
                                             const void* x, cudnnTensorDescriptor_t dyDesc, const void* dy,
                                             cudnnConvolutionDescriptor_t convDesc,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t bytes,
                                             const void* beta, cudnnFilterDescriptor_t dwDesc, void* dw) {
    ENTER_CUDNN({
        launch(handle, Pass::BackwardFilter, problem_of(xDesc, dwDesc, convDesc, dyDesc),
               {x, dw, dy, alpha, beta, algorithm, {workspace, bytes}});
    });
}
