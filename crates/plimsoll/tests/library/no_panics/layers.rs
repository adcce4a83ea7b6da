//! Every layer with every setter, the functions of `Tensor` behind them, and every loss.

use plimsoll::loss::{self, CrossEntropy};
use plimsoll::nn::*;
use plimsoll::{ConvOptions, DType, GridSampling, Layer, Result, Tensor, eval_mode};

use super::tensors::with_length;
use super::{Call, Wild};

type Convolution = fn(&Tensor, &Tensor, Option<&Tensor>, &ConvOptions) -> Result<Tensor>;

/// Runs a layer, in either mode.
fn run(layer: impl Layer, rank: usize, wild: &Wild) -> Result<Tensor> {
    let input = wild.rank(rank)?;
    if wild.flag() {
        layer.forward(&input)
    } else {
        eval_mode(|| layer.forward(&input))
    }
}

fn convolved(
    convolution: Convolution,
    rank: usize,
    is_transposed: bool,
    wild: &Wild,
) -> Result<Tensor> {
    let (x, weight, options) = (wild.rank(rank)?, wild.rank(rank)?, wild.conv_options());
    let y = convolution(&x, &weight, wild.maybe(|| wild.rank(1))?.as_ref(), &options)?;
    if rank == 3 {
        return Ok(y);
    }
    let per_axis = [
        options.stride,
        options.padding,
        options.dilation,
        options.output_padding,
    ];
    let [stride, padding, dilation, extra] = per_axis.map(|pair| pair[1] as i128);
    let (len, reach) = (
        x.shape()[3] as i128,
        dilation * (weight.shape()[3] as i128 - 1) + 1,
    );
    let expected = match is_transposed {
        true => (len - 1) * stride + reach + extra - 2 * padding,
        false => (len + 2 * padding - reach) / stride + 1,
    };
    with_length(Ok(y), 3, expected as u128)
}

fn enlarged(layer: fn(usize) -> Upsample, wild: &Wild) -> Result<Tensor> {
    let (x, scale) = (wild.rank(4)?, wild.step());
    let [_, _, height, _] = x.dims()?;
    with_length(
        layer(scale).align_corners(wild.flag()).forward(&x),
        2,
        height as u128 * scale as u128,
    )
}

fn attended(wild: &Wild) -> Result<Tensor> {
    let [batch, heads, queries, keys, width] = [(); 5].map(|()| wild.len());
    let [q, k] = [queries, keys].map(|len| wild.floats(&[batch, heads, len, width]));
    Tensor::attention(
        &q?,
        &k?,
        &wild.floats(&[batch, heads, keys, wild.len()])?,
        &wild.attention_options()?,
    )
}

fn classified(
    loss: fn(&CrossEntropy, &Tensor, &Tensor) -> Result<Tensor>,
    wild: &Wild,
) -> Result<Tensor> {
    let options = CrossEntropy::new()
        .ignore(wild.whole())
        .label_smoothing(wild.number())
        .axis(wild.axis());
    let classes = wild.indices()?;
    loss(
        &options,
        &wild.floats(&[classes.shape(), &[wild.len()]].concat())?,
        &classes,
    )
}

/// A convolutional layer with each setter that all of them have.
macro_rules! convolution {
    ($layer:ident, $w:ident) => {
        match $w.flag() {
            true => $layer::new($w.len(), $w.len(), $w.step(), &$w.device)?.relu(),
            false => $layer::grouped($w.len(), $w.len(), $w.step(), $w.len(), &$w.device)?
                .leaky_relu($w.number()),
        }
        .stride($w.step())
        .padding($w.margin())
        .dilation($w.step())
        .with_bias($w.flag())
    };
}

#[rustfmt::skip]
pub const CALLS: &[Call] = calls![|w|
    w.any()?.matmul(&w.any()?), w.rank(3)?.matmul(&w.rank(2)?), w.rank(4)?.matmul(&w.rank(4)?),
    w.any()?.linear(&w.rank(2)?, w.maybe(|| w.rank(1))?.as_ref()), attended(w),
    w.any()?.softmax(w.axis()), w.any()?.log_softmax(w.axis()), w.any()?.gelu(), w.any()?.gelu_tanh(), w.any()?.silu(),
    w.any()?.layer_norm(&w.rank(1)?, w.maybe(|| w.rank(1))?.as_ref(), w.number()), w.any()?.rms_norm(&w.rank(1)?, w.number()),
    w.any()?.group_norm(w.len(), w.maybe(|| w.rank(1))?.as_ref(), w.maybe(|| w.rank(1))?.as_ref(), w.number()),
    w.rank(4)?.instance_norm(w.number()), w.any()?.dropout(w.number()),
    convolved(Tensor::conv1d, 3, false, w), convolved(Tensor::conv_transpose1d, 3, true, w),
    convolved(Tensor::conv2d, 4, false, w), convolved(Tensor::conv_transpose2d, 4, true, w),
    w.rank(4)?.max_pool2d(w.step()), w.rank(4)?.avg_pool2d([w.step(), w.len()]), w.rank(4)?.adaptive_avg_pool2d([w.len(), w.len()]),
    w.rank(4)?.resize_bilinear2d([w.len(), w.len()], w.flag()), w.rank(4)?.upsample_nearest2d(w.step()),
    w.rank(4)?.add_upsampled(&w.rank(4)?),

    run(Linear::new(w.len(), w.len(), &w.device)?.with_bias(w.flag()), 3, w),
    Embedding::new(w.len(), w.len(), &w.device)?.forward(&w.indices()?),
    run(convolution!(Conv1d, w).padding_mode(w.padding_mode()), 3, w),
    run(convolution!(Conv2d, w).padding_mode(w.padding_mode()), 4, w),
    run(convolution!(ConvTranspose1d, w).output_padding(w.margin()), 3, w),
    run(convolution!(ConvTranspose2d, w).output_padding(w.margin()), 4, w),
    convolution!(Conv2d, w).forward_plus(&w.rank(4)?, &w.rank(4)?),
    run(BatchNorm1d::new(w.len(), &w.device)?.momentum(w.number()).relu(), 2 + w.len() % 2, w),
    run(BatchNorm2d::new(w.len(), &w.device)?.epsilon(w.number()).leaky_relu(w.number()), 4, w),
    run(GroupNorm::new(w.len(), w.len(), &w.device)?.epsilon(w.number()).with_affine(w.flag()), 3, w),
    run(InstanceNorm2d::new().epsilon(w.number()).relu().leaky_relu(w.number()), 4, w),
    run(LayerNorm::new(w.len(), &w.device)?.epsilon(w.number()).with_bias(w.flag()), 2, w),
    run(RmsNorm::new(w.len(), &w.device)?.epsilon(w.number()), 3, w),
    run(MultiheadAttention::new(w.len(), w.len(), &w.device)?.batch_first(w.flag()).with_bias(w.flag()), 3, w),
    MultiheadAttention::new(w.len(), w.step(), &w.device)?.batch_first(w.flag()).attend(&w.rank(3)?, &w.rank(3)?, &w.rank(3)?, &w.attention_options()?),
    run(MaxPool2d::new(w.len()).stride(w.step()).padding(w.margin()), 4, w),
    run(AvgPool2d::new(w.len()).stride([w.step(), w.step()]).padding(w.margin()).count_include_pad(w.flag()), 4, w),
    run(AdaptiveAvgPool2d::new(w.len()), 4, w), run(Upsample::bilinear_to([w.len(), w.len()]), 4, w),
    run(convolution!(Conv3d, w).padding_mode(w.padding_mode()), 5, w), run(convolution!(ConvTranspose3d, w).output_padding(w.margin()), 5, w),
    run(MaxPool3d::new(w.step()).stride(w.step()).padding(w.margin()).ceil_mode(w.flag()), 5, w), run(AdaptiveAvgPool3d::new(w.len()), 5, w),
    run(AvgPool1d::new(w.step()).stride(w.step()).padding(w.margin()).ceil_mode(w.flag()), 3, w),
    run(BatchNorm3d::new(w.len(), &w.device)?, 5, w), run(InstanceNorm3d::affine(w.len(), &w.device)?, 5, w),
    run(Upsample::bicubic(w.step()).align_corners(w.flag()), 4, w), run(Upsample::trilinear(w.step()), 5, w), run(Upsample::nearest(w.step()), 3, w),
    run(PixelShuffle(w.step()), 4, w), run(PixelUnshuffle(w.step()), 4, w),
    run(Lstm::bidirectional(w.len(), w.len(), w.step(), &w.device)?.batch_first(w.flag()), 3, w), run(Gru::new(w.len(), w.len(), w.step(), &w.device)?.dropout(w.number()), 3, w),
    Embedding::new(w.len(), w.len(), &w.device)?.padding_idx(w.axis())?.forward(&w.indices()?),
    w.rank(3)?.grid_sample(&w.rank(3)?, GridSampling::default().padding(w.pad_with()).align_corners(w.flag())), w.rank(3)?.affine_grid(&w.several(3, Wild::len), w.flag()),
    Tensor::einsum("i...j,jj->...i", &[w.any()?, w.rank(2)?]), w.any()?.abs()?.multinomial(w.len(), w.flag()), w.any()?.index((w.axis(), w.axis()..)),
    loss::nll(&w.any()?, &w.indices()?), loss::kl_div(&w.rank(1)?, &w.rank(1)?), CrossEntropy::new().weights(&w.rank(1)?).mean(&w.any()?, &w.indices()?),
    enlarged(Upsample::nearest, w), enlarged(Upsample::bilinear, w),
    run(Sequential::new().then(Relu).gap().then(LeakyRelu(w.number())).then(Tanh).then(Sigmoid).then(Identity), 1, w),
    run(Sequential::new().then(Flatten).then(Gelu).then(Silu).then(Dropout(w.number())).then(Softmax(w.axis())), 3, w),

    loss::l1(&w.any()?, &w.any()?), loss::mse(&w.any()?, &w.any()?), loss::huber(&w.any()?, &w.any()?, w.number()),
    loss::bce_with_logits(&w.any()?, &w.any()?), loss::mse_to(&w.any()?, w.number()), loss::bce_with_logits_to(&w.any()?, w.number()),
    loss::each::l1(&w.any()?, &w.any()?), loss::each::mse(&w.any()?, &w.any()?),
    loss::each::huber(&w.any()?, &w.any()?, w.number()), loss::each::bce_with_logits(&w.any()?, &w.any()?),
    loss::cross_entropy(&w.rank(2)?, &w.tensor(&[w.len()], DType::I64)?),
    classified(CrossEntropy::mean, w), classified(CrossEntropy::each, w), CrossEntropy::new().ignore(w.whole()).mask(&w.indices()?),
];
