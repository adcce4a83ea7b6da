// The engines are invented, so that those ranked first are all unfit or greedy.
#include "cudnn_model.h"

using namespace stand_in;

namespace {

std::vector<Engine> for_convolution(const Problem& problem, cudnnBackendHeurMode_t mode) {
    auto& [pass, x, w, y, convolution, alpha, beta] = problem;
    if (x.element == Element::BF16 && !has_bf16()) return {};
    if (mode == CUDNN_HEUR_MODE_FALLBACK) {
        if (pass == Pass::Forward) return {{{}, 0}};
        return {{{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}, 0}};
    }
    auto is_dense = [](Axis axis) { return axis.stride == 1 && axis.dilation == 1; };
    bool suits_winograd = w.h == 3 && w.w == 3 && is_dense(convolution.vertical) && is_dense(convolution.horizontal);
    size_t transforms = 4 * (x.bytes() + w.bytes() + y.bytes());
    size_t modest = pass == Pass::BackwardFilter ? y.bytes() : w.bytes() + size_t(y.h) * y.w * sizeof(int) + 4;
    std::vector<Engine> engines = {{{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}, 0},
                                   {{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, 0},
                                   {{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}, 0}};
    if (x.element != Element::F32 || has_tf32()) {
        engines.push_back({{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, transforms, suits_winograd});
        engines.push_back({{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, modest});
    }
    engines.push_back({{CUDNN_NUMERICAL_NOTE_WINOGRAD}, transforms, suits_winograd});
    engines.push_back({{}, modest});
    return engines;
}

// The gradient keeps 16 bits of each score in its workspace.
std::vector<Engine> for_attention(const Graph& graph) {
    auto product = std::ranges::find(graph.operations, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, &Operation::kind);
    require(product != graph.operations.end(), "this graph is not modelled", CUDNN_STATUS_NOT_SUPPORTED);
    if (product->inputs[0].element == Element::F32 || architecture() < 80) return {};
    bool is_gradient = graph.count(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) > 2;
    return {{{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, is_gradient * (2 * product->output.count() + 256), true, true}};
}

}  // namespace

std::vector<Engine> stand_in::ranking(const Graph& graph, cudnnBackendHeurMode_t mode) {
    if (!graph.convolution) return mode == CUDNN_HEUR_MODE_FALLBACK ? std::vector<Engine>{} : for_attention(graph);
    auto engines = for_convolution(*graph.convolution, mode);
    if (graph.operations.empty()) return engines;
    // Some shapes have only an engine that must be compiled.
    if (graph.convolution->x.c % 4 != 0 || graph.convolution->y.c % 4 != 0) engines.clear();
    engines.insert(engines.begin(), {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, 0, true, true});
    return engines;
}
