// The three passes, straight from their definition: output = alpha result + beta output.
#include <array>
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
                visit(index, shape.has_channels_last ? index : (n * shape.c + c) * pixels + pixel);
            }
        }
    }
}

struct Operand {
    Shape shape;
    const void* start;

    Array array() const { return {start, shape.element}; }
    Buffer buffer() const { return {start, shape.bytes(), shape.alignment}; }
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
void convolve(const Problem& problem, bool backwards, Values& xs, Values& ws, Values& ys) {
    auto& [pass, x, w, y, convolution, alpha, beta] = problem;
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
            accumulate(pass, w, x.c / w.c, &xs[source * x.c], &ws[weight * w.c], &ys[pixel * y.c]);
        }
    }
}

}  // namespace

void stand_in::launch_convolution(const Dnn& dnn, const Graph& graph, const Engine& engine, const Arguments& arguments) {
    Problem problem = *graph.convolution;
    bool is_fused = !graph.operations.empty();
    counter("fused convolutions") += is_fused;
    counter("convolutions compiled at run time") += engine.is_compiled_at_run_time;
    int output = problem.pass == Pass::BackwardData ? 0 : problem.pass == Pass::BackwardFilter ? 1 : 2;
    const char* name = std::array{"input gradient in cuDNN", "weight gradient in cuDNN", "forward in cuDNN"}[output];
    ++counter(name);
    fail_if_arranged(name);

    Buffer workspace{arguments.workspace, engine.workspace, 128};
    std::vector<Operand> operands;
    for (Shape shape : {problem.x, problem.w, problem.y}) {
        if (is_fused && shape.id == problem.y.id) shape.id = graph.operations.back().output.id;
        require(arguments.arrays.contains(shape.id), "a tensor has no array", BAD_PARAM);
        operands.push_back({shape, arguments.arrays.at(shape.id)});
    }
    check_buffers({operands[(output + 1) % 3].buffer(), operands[(output + 2) % 3].buffer()},
                  operands[output].buffer(), workspace, BAD_PARAM);

    bool is_half = problem.x.element != Element::F32, has_tensor_cores = engine.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    bool is_tf32 = !is_half && has_tensor_cores;
    counter("16-bit convolutions") += is_half;
    counter("16-bit convolutions without tensor cores") += is_half && !has_tensor_cores;
    counter("tf32 calls") += is_tf32;
    counter("sums that may have 16 bits") += engine.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
                                             engine.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
    bool is_greedy = engine.has(CUDNN_NUMERICAL_NOTE_WINOGRAD);
    counter("greedy convolutions") += is_greedy;
    bool backwards = engine.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ? ++counter("varying convolutions") % 2 : is_greedy;
    bool is_falsified = output == 1 && problem.w.h == setting("STAND_IN_FALSIFY", 0);
    float alpha = is_falsified ? 1.25f * problem.alpha : problem.alpha;

    enqueue(dnn.stream, [=, known = check_operations(graph, arguments, workspace)]() mutable {
        scribble_on(workspace);
        Values values[3];
        for (int index = 0; index < 3; ++index) {
            values[index] = index == output ? Values(operands[index].shape.count()) : read(operands[index], is_tf32);
        }
        convolve(problem, backwards, values[0], values[1], values[2]);
        if (is_fused) {
            Shape row_major = problem.y;
            row_major.has_channels_last = false;
            Values& sums = known[problem.y.id] = Values(problem.y.count());
            for_each_element(row_major, [&](size_t index, size_t place) { sums[place] = values[2][index]; });
            return run_operations(graph, arguments, known);
        }
        for_each_element(operands[output].shape, [&](size_t index, size_t stored) {
            operands[output].array().blend(stored, alpha, values[output][index], problem.beta);
        });
    }, of_arithmetic(2.0 * problem.y.count() * (problem.w.count() / problem.w.n)));
}
