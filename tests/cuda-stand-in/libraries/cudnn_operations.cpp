// Every operation but convolution, straight from its definition and one after another.
#include <cmath>
#include <set>

#include "cudnn_model.h"

using namespace stand_in;

namespace {

using Values = std::vector<float>;

template <class Visit>
void for_each_index(Four sizes, Visit visit) {
    Four at;
    for (at[0] = 0; at[0] < sizes[0]; ++at[0])
        for (at[1] = 0; at[1] < sizes[1]; ++at[1])
            for (at[2] = 0; at[2] < sizes[2]; ++at[2])
                for (at[3] = 0; at[3] < sizes[3]; ++at[3]) visit(at);
}

size_t stored_at(const Tensor& tensor, Four at) {
    size_t place = 0;
    for (int axis = 0; axis < 4; ++axis) place += at[axis] * tensor.strides[axis];
    return place;
}

// An axis of length 1 is broadcast.
size_t row_major(const Tensor& tensor, Four at) {
    size_t place = 0;
    for (int axis = 0; axis < 4; ++axis) place = place * tensor.sizes[axis] + (tensor.sizes[axis] > 1) * at[axis];
    return place;
}

Buffer buffer_of(const Tensor& tensor, const Arguments& arguments) {
    require(arguments.arrays.contains(tensor.id), "a tensor has no array", BAD_PARAM);
    auto [a, b, c, d] = tensor.sizes;
    size_t span = stored_at(tensor, {a - 1, b - 1, c - 1, d - 1}) + 1;
    return {arguments.arrays.at(tensor.id), span * size_of(tensor.element), tensor.alignment};
}

float pointwise(const Operation& operation, Four at, float x, float b, float t) {
    switch (operation.mode) {
        case CUDNN_POINTWISE_ADD: return x + b;
        case CUDNN_POINTWISE_SUB: return x - b;
        case CUDNN_POINTWISE_MUL: return x * b;
        case CUDNN_POINTWISE_DIV: return x / b;
        case CUDNN_POINTWISE_EXP: return std::exp(x);
        case CUDNN_POINTWISE_LOG: return std::log(x);
        case CUDNN_POINTWISE_RELU_FWD: return x < 0 ? 0 : x;
        case CUDNN_POINTWISE_CMP_GE: return x >= b;
        case CUDNN_POINTWISE_GEN_INDEX: return at[operation.axis];
        case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
        default: misuse(CUDNN_STATUS_NOT_SUPPORTED, "this pointwise mode is not modelled");
    }
}

Values compute(const Operation& operation, const std::vector<const Values*>& given) {
    const auto& [kind, mode, axis, inputs, output] = operation;
    auto input = [&](size_t place, Four at) { return place < given.size() ? (*given[place])[row_major(inputs[place], at)] : 0; };
    bool takes_largest = kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR && mode == CUDNN_REDUCE_TENSOR_MAX;
    Values result(output.count(), takes_largest ? -INFINITY : 0);
    if (kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
        // The elements stay where they lie.
        Values stored(output.count());
        for_each_index(inputs[0].sizes, [&](Four at) { stored.at(stored_at(inputs[0], at)) = input(0, at); });
        for_each_index(output.sizes, [&](Four at) { result[row_major(output, at)] = stored.at(stored_at(output, at)); });
    } else if (kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        for_each_index(inputs[0].sizes, [&](Four at) {
            float& total = result[row_major(output, at)];
            total = takes_largest ? std::max(total, input(0, at)) : total + input(0, at);
        });
    } else if (kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
        for_each_index(inputs[0].sizes, [&](Four at) {
            float factor = input(0, at), *sums = &result[row_major(output, {at[0], at[1], at[2], 0})];
            const float* row = &(*given[1])[row_major(inputs[1], {at[0], at[1], at[3], 0})];
            for (int64_t column = 0; column < output.sizes[3]; ++column) sums[column] += factor * row[column];
        });
    } else {
        for_each_index(output.sizes, [&](Four at) {
            result[row_major(output, at)] = pointwise(operation, at, input(0, at), input(1, at), input(2, at));
        });
    }
    return result;
}

}  // namespace

Known stand_in::check_operations(const Graph& graph, const Arguments& arguments, Buffer workspace) {
    Known numbers;
    std::map<int64_t, Buffer> arrays;
    std::set<int64_t> written;
    for (const Operation& operation : graph.operations) {
        for (const Tensor& input : operation.inputs) {
            if (input.is_by_value) numbers[input.id] = {*static_cast<const float*>(buffer_of(input, arguments).start)};
            else if (!input.is_virtual) arrays[input.id] = buffer_of(input, arguments);
        }
        if (operation.output.is_virtual) continue;
        arrays[operation.output.id] = buffer_of(operation.output, arguments);
        written.insert(operation.output.id);
    }
    for (int64_t output : written) {
        for (auto [id, other] : arrays) {
            if (id != output) check_buffers({other}, arrays[output], workspace, BAD_PARAM);
        }
    }
    return numbers;
}

void stand_in::run_operations(const Graph& graph, const Arguments& arguments, Known known) {
    for (const Operation& operation : graph.operations) {
        std::vector<const Values*> given;
        for (const Tensor& input : operation.inputs) {
            if (!known.contains(input.id)) {
                Array array{arguments.arrays.at(input.id), input.element};
                for_each_index(input.sizes, [&](Four at) { known[input.id].push_back(array.get(stored_at(input, at))); });
            }
            given.push_back(&known[input.id]);
        }
        const Tensor& output = operation.output;
        Values& result = known[output.id] = compute(operation, given);
        // A virtual tensor is rounded to its type too.
        float one;
        Array array{output.is_virtual ? &one : arguments.arrays.at(output.id), output.element};
        for_each_index(output.sizes, [&](Four at) {
            size_t place = output.is_virtual ? 0 : stored_at(output, at);
            array.blend(place, 1, result[row_major(output, at)], 0);
            result[row_major(output, at)] = array.get(place);
        });
    }
}

void stand_in::launch_attention(const Dnn& dnn, const Graph& graph, const Engine& engine, const Arguments& arguments) {
    bool is_gradient = graph.count(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) > 2;
    const char* name = is_gradient ? "attention gradient in cuDNN" : "attention in cuDNN";
    ++counter(name);
    fail_if_arranged(name);
    Buffer workspace{arguments.workspace, engine.workspace, 128};
    double flops = 0;
    for (const Operation& operation : graph.operations) {
        if (operation.kind != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) continue;
        flops += 2.0 * operation.output.count() * operation.inputs[0].sizes[3];
    }
    enqueue(dnn.stream, [=, numbers = check_operations(graph, arguments, workspace)] {
        scribble_on(workspace);
        run_operations(graph, arguments, numbers);
    }, of_arithmetic(flops));
}
