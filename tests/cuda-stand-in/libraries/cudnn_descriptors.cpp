#include "cudnn_model.h"

using namespace stand_in;

namespace {

using Dnns = Handles<cudnnHandle_t, Dnn, BAD_PARAM>;
using Tensors = Handles<cudnnTensorDescriptor_t, Shape, BAD_PARAM>;
using Filters = Handles<cudnnFilterDescriptor_t, Shape, BAD_PARAM>;
using Convolutions = Handles<cudnnConvolutionDescriptor_t, Convolution, BAD_PARAM>;

Shape checked(Shape shape, cudnnDataType_t type) {
    require(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16,
            "this type is not modelled", CUDNN_STATUS_NOT_SUPPORTED);
    shape.element = type == CUDNN_DATA_FLOAT ? Element::F32 : type == CUDNN_DATA_HALF ? Element::F16 : Element::BF16;
    require(shape.format == CUDNN_TENSOR_NCHW || shape.format == CUDNN_TENSOR_NHWC, "bad format", BAD_PARAM);
    require(shape.n > 0 && shape.c > 0 && shape.h > 0 && shape.w > 0, "a size is not positive", BAD_PARAM);
    if (shape.count() > INT32_MAX) throw Refusal{CUDNN_STATUS_NOT_SUPPORTED};
    return shape;
}

Axis checked(Axis axis) {
    require(axis.padding >= 0 && axis.stride > 0 && axis.dilation > 0, "bad padding, stride or dilation", BAD_PARAM);
    return axis;
}

int output_size(int input, int filter, Axis axis) {
    int room = input + 2 * axis.padding - ((filter - 1) * axis.dilation + 1);
    require(room >= 0, "the filter is larger than the padded input", BAD_PARAM);
    return 1 + room / axis.stride;
}

}  // namespace

Dnn stand_in::usable(cudnnHandle_t handle) {
    Dnn dnn = *Dnns::get(handle);
    require_context(dnn.context, CUDNN_STATUS_EXECUTION_FAILED);
    return dnn;
}

Problem stand_in::problem_of(cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
                             cudnnConvolutionDescriptor_t descriptor, cudnnTensorDescriptor_t output) {
    Shape x = *Tensors::get(input), w = *Filters::get(filter), y = *Tensors::get(output);
    Convolution convolution = *Convolutions::get(descriptor);
    require(x.n && w.n && y.n && convolution.vertical.stride, "a descriptor was never set", BAD_PARAM);
    require(x.n == y.n && y.c == w.n, "the batch or the channels do not agree", BAD_PARAM);
    require(x.c == w.c * convolution.groups && w.n % convolution.groups == 0, "the groups do not agree", BAD_PARAM);
    require(y.h == output_size(x.h, w.h, convolution.vertical) && y.w == output_size(x.w, w.w, convolution.horizontal),
            "the output's size is not the one that cudnnGetConvolution2dForwardOutputDim gives", BAD_PARAM);
    require(w.format == CUDNN_TENSOR_NCHW || x.format == CUDNN_TENSOR_NHWC, "an NHWC filter needs NHWC tensors",
            CUDNN_STATUS_NOT_SUPPORTED);
    require(x.element == w.element && x.element == y.element, "the types do not agree", BAD_PARAM);
    require(x.element != Element::BF16 || has_bf16(), "this card has no bf16", CUDNN_STATUS_NOT_SUPPORTED);
    return {x, w, y, convolution};
}

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

// A shortage here shows as an internal error.
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    ENTER_CUDNN({
        charge(current_context().card, HANDLE_BYTES, CUDNN_STATUS_INTERNAL_ERROR);
        *handle = Dnns::add({&current_context()});
    });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    ENTER_CUDNN({
        Context* context = Dnns::remove(handle)->context;
        refund(context->card, HANDLE_BYTES);
        require_context(context, CUDNN_STATUS_INTERNAL_ERROR);
        finish_work(*context);
    });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    ENTER_CUDNN({ Dnns::get(handle)->stream = stream; });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
    ENTER_CUDNN({ *tensor = Tensors::add({}); });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
    ENTER_CUDNN({ *filter = Filters::add({}); });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convolution) {
    ENTER_CUDNN({ *convolution = Convolutions::add({}); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
    ENTER_CUDNN({ Tensors::remove(tensor); });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
    ENTER_CUDNN({ Filters::remove(filter); });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
    ENTER_CUDNN({ Convolutions::remove(convolution); });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
    ENTER_CUDNN({ *Tensors::get(tensor) = checked({format, n, c, h, w}, type); });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
    ENTER_CUDNN({ *Filters::get(filter) = checked({format, k, c, h, w}, type); });
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t descriptor, int pad_h, int pad_w, int u,
                                              int v, int dilation_h, int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute_type) {
    ENTER_CUDNN({
        require(compute_type == CUDNN_DATA_FLOAT, "only sums in float are modelled", CUDNN_STATUS_NOT_SUPPORTED);
        require(mode == CUDNN_CONVOLUTION || mode == CUDNN_CROSS_CORRELATION, "bad mode", BAD_PARAM);
        Convolution& convolution = *Convolutions::get(descriptor);
        convolution.vertical = checked({pad_h, u, dilation_h});
        convolution.horizontal = checked({pad_w, v, dilation_w});
        convolution.mode = mode;
    });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
    ENTER_CUDNN({
        require(groups > 0, "bad group count", BAD_PARAM);
        Convolutions::get(convolution)->groups = groups;
    });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution, cudnnMathType_t math) {
    ENTER_CUDNN({
        require(unsigned(math) <= CUDNN_FMA_MATH, "bad math type", BAD_PARAM);
        Convolutions::get(convolution)->math = math;
    });
}
