// A descriptor collects attributes. Finalizing checks them, and works out what they mean.
#include <any>

#include "cudnn_model.h"

using namespace stand_in;

namespace {

using Name = cudnnBackendAttributeName_t;
using Type = cudnnBackendAttributeType_t;

struct Descriptor;
using Descriptors = Handles<cudnnBackendDescriptor_t, Descriptor, BAD_PARAM>;

struct Attribute {
    Type type;
    std::vector<char> bytes;
};

struct Descriptor {
    cudnnBackendDescriptorType_t kind;
    std::map<Name, Attribute> attributes{};
    std::any meaning{};

    template <class T>
    std::vector<T> all(Name name, Type type) const {
        auto found = attributes.find(name);
        require(found != attributes.end() && found->second.type == type, "an attribute is missing or mistyped", BAD_PARAM);
        auto* first = reinterpret_cast<const T*>(found->second.bytes.data());
        return std::vector<T>(first, first + found->second.bytes.size() / sizeof(T));
    }

    template <class T>
    T one(Name name, Type type) const {
        auto values = all<T>(name, type);
        require(values.size() == 1, "an attribute takes one element", BAD_PARAM);
        return values[0];
    }

    std::vector<int64_t> integers(Name name, size_t count) const {
        auto values = all<int64_t>(name, CUDNN_TYPE_INT64);
        require(values.size() == count, "an attribute has the wrong number of elements", BAD_PARAM);
        return values;
    }

    template <class Meaning>
    Meaning as() const {
        require(meaning.type() == typeid(Meaning), "a descriptor is not finalized, or of another kind", BAD_PARAM);
        return std::any_cast<Meaning>(meaning);
    }

    template <class Meaning>
    Meaning part(Name name) const {
        return Descriptors::get(one<cudnnBackendDescriptor_t>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR))->as<Meaning>();
    }
};

// What a pointwise or a reduction descriptor says.
struct Function {
    int mode, axis;
};

struct Configuration {
    Graph graph;
    Engine engine;
};

struct Plan : Configuration {};

size_t element_size(Type type) {
    if (type == CUDNN_TYPE_CHAR || type == CUDNN_TYPE_BOOLEAN) return 1;
    bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                   type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return is_wide ? 8 : 4;
}

Tensor tensor_of(const Descriptor& tensor) {
    auto flag = [&](Name name) { return tensor.attributes.contains(name) && tensor.one<char>(name, CUDNN_TYPE_BOOLEAN); };
    auto four = [&](Name name) {
        auto values = tensor.integers(name, 4);
        require(std::ranges::min(values) > 0, "a size or a stride is not positive", BAD_PARAM);
        return Four{values[0], values[1], values[2], values[3]};
    };
    auto type = tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE);
    Tensor made{tensor.integers(CUDNN_ATTR_TENSOR_UNIQUE_ID, 1)[0], four(CUDNN_ATTR_TENSOR_DIMENSIONS), four(CUDNN_ATTR_TENSOR_STRIDES),
                type == CUDNN_DATA_HALF ? Element::F16 : type == CUDNN_DATA_BFLOAT16 ? Element::BF16 : Element::F32,
                size_t(tensor.integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 1)[0]), flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
                flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE)};
    require(made.is_virtual || made.element != Element::F32 || type == CUDNN_DATA_FLOAT, "this type is not modelled",
            CUDNN_STATUS_NOT_SUPPORTED);
    if (made.count() > INT32_MAX) throw Refusal{CUDNN_STATUS_NOT_SUPPORTED};
    return made;
}

Shape shape_of(const Tensor& tensor) {
    auto [n, c, h, w] = tensor.sizes;
    bool has_channels_last = tensor.strides == Four{h * w * c, 1, w * c, c};
    require(has_channels_last || tensor.strides == Four{c * h * w, h * w, w, 1},
            "only dense tensors are modelled", CUDNN_STATUS_NOT_SUPPORTED);
    return {tensor.id, int(n), int(c), int(h), int(w), has_channels_last, tensor.element, tensor.alignment};
}

// Inputs that it was not given are left out.
Operation operation_of(const Descriptor& it, Function function, std::initializer_list<Name> inputs, Name output) {
    Operation operation{it.kind, function.mode, function.axis, {}, it.part<Tensor>(output)};
    for (Name name : inputs) {
        if (it.attributes.contains(name)) operation.inputs.push_back(it.part<Tensor>(name));
    }
    return operation;
}

Convolution convolution_of(const Descriptor& window) {
    require(window.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE) == CUDNN_DATA_FLOAT,
            "only sums in float are modelled", CUDNN_STATUS_NOT_SUPPORTED);
    auto padding = window.integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 2);
    require(window.integers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 1)[0] == 2 &&
                padding == window.integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 2),
            "only two evenly padded axes are modelled", CUDNN_STATUS_NOT_SUPPORTED);
    auto axis = [&](int at) {
        Axis axis{int(padding[at]), int(window.integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 2)[at]),
                  int(window.integers(CUDNN_ATTR_CONVOLUTION_DILATIONS, 2)[at])};
        require(axis.padding >= 0 && axis.stride > 0 && axis.dilation > 0, "bad padding, stride or dilation", BAD_PARAM);
        return axis;
    };
    return {axis(0), axis(1), window.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE)};
}

int output_size(int input, int filter, Axis axis) {
    int room = input + 2 * axis.padding - ((filter - 1) * axis.dilation + 1);
    require(room >= 0, "the filter is larger than the padded input", BAD_PARAM);
    return 1 + room / axis.stride;
}

// Each pass numbers its attributes alike from its alpha: then beta, the window, w, x and y.
Problem problem_of(const Descriptor& operation, Pass pass, Name alpha) {
    auto name = [&](int after) { return Name(alpha + after); };
    auto shape = [&](int after) { return shape_of(operation.part<Tensor>(name(after))); };
    Shape w = shape(3), x = shape(4), y = shape(5);
    auto convolution = operation.part<Convolution>(name(2));
    require(x.id != w.id && x.id != y.id && w.id != y.id, "two tensors have one id", BAD_PARAM);
    require(x.n == y.n && y.c == w.n, "the batch or the channels do not agree", BAD_PARAM);
    require(x.c % w.c == 0 && w.n % (x.c / w.c) == 0, "the groups do not agree", BAD_PARAM);
    require(y.h == output_size(x.h, w.h, convolution.vertical) && y.w == output_size(x.w, w.w, convolution.horizontal),
            "the output's size does not follow from the rest", BAD_PARAM);
    require(x.element == w.element && x.element == y.element, "the types do not agree", BAD_PARAM);
    auto scale = [&](int after) { return operation.one<float>(name(after), CUDNN_TYPE_FLOAT); };
    return {pass, x, w, y, convolution, scale(0), scale(1)};
}

// The counter's name is for a test to read.
void count(const Graph& graph) {
    auto& [pass, x, w, y, convolution, alpha, beta] = *graph.convolution;
    auto [down, across, mode] = convolution;
    auto times = [&](int mode) { return int(std::ranges::count(graph.operations, mode, &Operation::mode)); };
    std::string name = "graph";
    for (int number : {int(pass), x.n, x.h, x.w, x.c, y.c, w.h, w.w, down.stride, across.stride, down.padding,
                       across.padding, down.dilation, across.dilation, x.c / w.c, times(CUDNN_POINTWISE_ADD),
                       times(CUDNN_POINTWISE_RELU_FWD)}) {
        name += " " + std::to_string(number);
    }
    ++counter(name);
}

Graph graph_of(const Descriptor& it) {
    Graph graph;
    for (auto handle : it.all<cudnnBackendDescriptor_t>(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
        auto part = Descriptors::get(handle);
        bool is_first = !graph.convolution && graph.operations.empty();
        if (is_first && part->meaning.type() == typeid(Problem)) graph.convolution = part->as<Problem>();
        else graph.operations.push_back(part->as<Operation>());
    }
    if (graph.convolution) count(graph);
    return graph;
}

std::vector<Configuration> ranked(const Descriptor& heuristics) {
    fail_if_arranged("ranking of engines");
    auto graph = heuristics.part<Graph>(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    auto mode = heuristics.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE);
    std::vector<Configuration> all;
    for (const Engine& engine : ranking(graph, mode)) all.push_back({graph, engine});
    return all;
}

Arguments arguments_of(const Descriptor& pack) {
    auto pointers = pack.all<const void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
    auto ids = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, pointers.size());
    Arguments arguments{{}, pack.one<const void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR)};
    for (size_t at = 0; at < ids.size(); ++at) arguments.arrays[ids[at]] = pointers[at];
    return arguments;
}

std::any meaning_of(const Descriptor& it) {
    auto check_handle = [&](Name name) { usable(it.one<cudnnHandle_t>(name, CUDNN_TYPE_HANDLE)); };
    switch (it.kind) {
        case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
            return tensor_of(it);
        case CUDNN_BACKEND_POINTWISE_DESCRIPTOR:
            return Function{it.one<int>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE),
                            it.attributes.contains(CUDNN_ATTR_POINTWISE_AXIS) ? int(it.integers(CUDNN_ATTR_POINTWISE_AXIS, 1)[0]) : 0};
        case CUDNN_BACKEND_REDUCTION_DESCRIPTOR:
            return Function{it.one<int>(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE), 0};
        case CUDNN_BACKEND_MATMUL_DESCRIPTOR:
            return Function{};
        case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
            return operation_of(it, it.part<Function>(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR),
                                {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                 CUDNN_ATTR_OPERATION_POINTWISE_TDESC}, CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
        case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
            return operation_of(it, it.part<Function>(CUDNN_ATTR_OPERATION_REDUCTION_DESC),
                                {CUDNN_ATTR_OPERATION_REDUCTION_XDESC}, CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
        case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
            return operation_of(it, it.part<Function>(CUDNN_ATTR_OPERATION_MATMUL_DESC),
                                {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC}, CUDNN_ATTR_OPERATION_MATMUL_CDESC);
        case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
            return operation_of(it, {}, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC}, CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
        case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
            return convolution_of(it);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
            return problem_of(it, Pass::Forward, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
            return problem_of(it, Pass::BackwardData, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
            return problem_of(it, Pass::BackwardFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
        case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
            check_handle(CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
            return graph_of(it);
        case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
            return ranked(it);
        case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: {
            check_handle(CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
            fail_if_arranged("planning");
            Plan plan{it.part<Configuration>(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)};
            if (!plan.engine.has_plan) throw Refusal{CUDNN_STATUS_NOT_SUPPORTED};
            return plan;
        }
        case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
            return arguments_of(it);
        case CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR:
            check_handle(CUDNN_ATTR_DEVICEPROP_HANDLE);
            return "{\"deviceVer\": " + std::to_string(10 * architecture()) + "}";
        default:
            misuse(CUDNN_STATUS_NOT_SUPPORTED, "this kind of descriptor is not modelled");
    }
}

struct Query {
    Type type;
    int64_t most, *count;
    void* out;

    template <class T>
    void answer(Type expected, const std::vector<T>& values) const {
        require(type == expected, "an attribute is read as another type", BAD_PARAM);
        *count = std::min<int64_t>(most, values.size());
        std::copy_n(values.begin(), *count, static_cast<T*>(out));
    }

    // The caller gives blank descriptors.
    template <class Meaning>
    void fill(cudnnBackendDescriptorType_t kind, const std::vector<Meaning>& meanings) const {
        require(type == CUDNN_TYPE_BACKEND_DESCRIPTOR, "an attribute is read as another type", BAD_PARAM);
        *count = std::min<int64_t>(most, meanings.size());
        for (int64_t at = 0; at < *count; ++at) {
            auto blank = Descriptors::get(static_cast<cudnnBackendDescriptor_t*>(out)[at]);
            require(blank->kind == kind && !blank->meaning.has_value(), "a result needs a blank descriptor", BAD_PARAM);
            blank->meaning = meanings[at];
        }
    }
};

void read(const Descriptor& it, Name name, Query query) {
    switch (name) {
        case CUDNN_ATTR_ENGINEHEUR_RESULTS:
            return query.fill(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, it.as<std::vector<Configuration>>());
        case CUDNN_ATTR_ENGINECFG_ENGINE:
            return query.fill<Engine>(CUDNN_BACKEND_ENGINE_DESCRIPTOR, {it.as<Configuration>().engine});
        case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
            return query.answer(CUDNN_TYPE_NUMERICAL_NOTE, it.as<Engine>().notes);
        case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE:
            return query.answer(CUDNN_TYPE_BEHAVIOR_NOTE,
                                std::vector(it.as<Engine>().is_compiled_at_run_time, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
        case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
            return query.answer<int64_t>(CUDNN_TYPE_INT64, {int64_t(it.as<Engine>().notes.size())});
        case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
            return query.answer<int64_t>(CUDNN_TYPE_INT64, {int64_t(it.as<Plan>().engine.workspace)});
        case CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION: {
            auto text = it.as<std::string>();
            return query.answer<char>(CUDNN_TYPE_CHAR, {text.begin(), text.end()});
        }
        default:
            misuse(CUDNN_STATUS_NOT_SUPPORTED, "reading this attribute is not modelled");
    }
}

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t* descriptor) {
    ENTER_CUDNN({ *descriptor = Descriptors::add({kind}); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    ENTER_CUDNN({ Descriptors::remove(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name, Type type, int64_t count,
                                       const void* values) {
    ENTER_CUDNN({
        auto descriptor = Descriptors::get(handle);
        require(!descriptor->meaning.has_value(), "the descriptor is finalized", BAD_PARAM);
        auto* bytes = static_cast<const char*>(values);
        descriptor->attributes[name] = {type, {bytes, bytes + count * element_size(type)}};
    });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
    ENTER_CUDNN({ Descriptors::get(handle)->meaning = meaning_of(*Descriptors::get(handle)); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name, Type type, int64_t most,
                                       int64_t* count, void* values) {
    ENTER_CUDNN({ read(*Descriptors::get(handle), name, {type, most, count, values}); });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
    ENTER_CUDNN({
        Plan planned = Descriptors::get(plan)->as<Plan>();
        auto launch = planned.graph.convolution ? launch_convolution : launch_attention;
        launch(usable(handle), planned.graph, planned.engine, Descriptors::get(pack)->as<Arguments>());
    });
}
