//! Batched products, softmax, attention, layer norms and the losses on classes.

use plimsoll::loss::{CrossEntropy, bce_with_logits, cross_entropy, each, huber};
use plimsoll::nn::Rotary;
use plimsoll::{AttentionOptions, Result, Tensor};

use crate::layers::seeded;
use crate::{Case, IMAGES, ODD, case};

const PAIR: &[&[usize]] = &[&[3, 5], &[3, 5]];
const CROSS: &[&[usize]] = &[&[2, 2, 5, 7], &[2, 2, 9, 7], &[2, 2, 9, 3]];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    case("matmul_of_vectors", &[&[19], &[19]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("matmul_by_vector", &[&[2, 3, 7], &[7]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("matmul_of_vector_by_batch", &[&[7], &[2, 7, 3]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("matmul_by_one_matrix", &[&[2, 3, 7], &[1, 1, 7, 5]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("matmul_broadcast", &[&[2, 1, 5, 19], &[3, 19, 7]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("matmul_of_five_axes", &[&[3, 5], &[2, 3, 2, 5, 4]], |x| x[0].matmul(&x[1])).pytorch("torch.matmul(*x)"),
    case("linear", &[&[2, 3, 7], &[19, 7], &[19]], |x| x[0].linear(&x[1], Some(&x[2]))).pytorch("F.linear(*x)"),
    case("attention", CROSS, |x| attend(x, AttentionOptions::new())).pytorch("F.scaled_dot_product_attention(*x)"),
    case("attention_causal", &[&[1, 1, 133, 3], &[1, 1, 131, 3], &[1, 1, 131, 2]], |x| attend(x, AttentionOptions::new().causal().scale(2.0))).pytorch("F.scaled_dot_product_attention(*x, is_causal=True, scale=2)"),
    case("attention_wide", &[&[1, 1, 3, 67], &[1, 1, 4, 67], &[1, 1, 4, 65]], |x| attend(x, AttentionOptions::new())).pytorch("F.scaled_dot_product_attention(*x)"),
    case("attention_padded", CROSS, |x| attend(x, AttentionOptions::new().mask(&classes(&x[0], &[2, 1, 1, 9])?.to_dtype(plimsoll::DType::Bool)?))).pytorch("F.scaled_dot_product_attention(*x, classes(2, 1, 1, 9).bool())"),
    case("attention_biased", CROSS, |x| attend(x, AttentionOptions::new().causal().mask(&classes(&x[0], &[2, 5, 9])?.to_dtype(x[0].dtype())?))).pytorch("F.scaled_dot_product_attention(*x, classes(2, 5, 9) + torch.ones(5, 9).tril().log().double())"),
    case("attention_grouped", &[&[2, 6, 5, 7], &[2, 2, 9, 7], &[2, 2, 9, 3]], |x| attend(x, AttentionOptions::new())).pytorch("F.scaled_dot_product_attention(*x, enable_gqa=True)"),
    case("attention_windowed", &[&[1, 2, 141, 2], &[1, 1, 141, 2], &[1, 1, 141, 1]], |x| attend(x, AttentionOptions::new().sliding_window(37))).pytorch("F.scaled_dot_product_attention(*x, torch.ones(141, 141).tril().triu(-36).bool(), enable_gqa=True)"),
    case("attention_cached", &[&[1, 1, 67, 2], &[1, 1, 150, 2], &[1, 1, 150, 1]], |x| attend(x, AttentionOptions::new().after_earlier_keys().sliding_window(70))).pytorch("F.scaled_dot_product_attention(*x, torch.ones(67, 150).tril(83).triu(14).bool())"),
    case("rotary", &[&[2, 3, 5, 6]], |x| Rotary::new(6, 100.0)?.linear_scaling(2.0).at(3..8, x[0].device())?.apply(&x[0])).pytorch("torch.view_as_real(torch.complex(*x[0].chunk(2, -1)) * torch.exp(0.5j * torch.arange(3, 8).double()[:, None] / 100 ** (torch.arange(3).double() / 3))).transpose(-1, -2).flatten(-2)"),
    case("swiglu", PAIR, |x| (&x[0] * 4.0)?.swiglu(&x[1])).pytorch("F.silu(x[0] * 4) * x[1]"),
    case("linear_cross_entropy", &[&[2, 3, 7], &[11, 7]], |x| CrossEntropy::new().ignore(3).label_smoothing(0.1).each_of_linear(&x[0], &x[1], &classes(&x[0], &[2, 3])?)).pytorch("F.cross_entropy(F.linear(*x).transpose(1, 2), classes(2, 3), ignore_index=3, reduction='none', label_smoothing=0.1)"),
    case("attention_dropout", CROSS, |x| attend(x, AttentionOptions::new().dropout(0.3))),
    case("seeded_attention", &[&[2, 3, 6], &[2, 5, 6], &[2, 5, 6]], multihead).pytorch("seeded(nn.MultiheadAttention(6, 2, batch_first=True))(*x)[0]"),
    case("gelu", IMAGES, |x| (&x[0] * 4.0)?.gelu()).pytorch("F.gelu(x[0] * 4)"),
    case("gelu_tanh", ODD, |x| (&x[0] * 4.0)?.gelu_tanh()).pytorch("F.gelu(x[0] * 4, approximate='tanh')"),
    case("silu", ODD, |x| (&x[0] * 8.0)?.silu()).pytorch("F.silu(x[0] * 8)"),
    case("softmax", &[&[3, 37]], |x| (&x[0] * 4.0)?.softmax(-1)).pytorch("(x[0] * 4).softmax(-1)"),
    case("softmax_of_channels", IMAGES, |x| x[0].softmax(1)).pytorch("x[0].softmax(1)"),
    case("log_softmax", ODD, |x| (&x[0] * 4.0)?.log_softmax(0)).pytorch("(x[0] * 4).log_softmax(0)"),
    case("log_softmax_long", &[&[2, 1043]], |x| x[0].log_softmax(1)).pytorch("x[0].log_softmax(1)"),
    case("layer_norm", &[&[2, 5, 37], &[37], &[37]], |x| (&x[0] + 3.0)?.layer_norm(&x[1], Some(&x[2]), 1e-5)).pytorch("F.layer_norm(x[0] + 3, [37], x[1], x[2])"),
    case("layer_norm_of_two_axes", &[&[3, 5, 7], &[5, 7]], |x| x[0].layer_norm(&x[1], None, 0.1)).pytorch("F.layer_norm(x[0], [5, 7], x[1], eps=0.1)"),
    case("rms_norm", &[&[2, 3, 2, 19], &[19]], |x| x[0].rms_norm(&x[1], 1e-2)).pytorch("F.rms_norm(x[0], [19], x[1], 0.01)"),
    case("cross_entropy", &[&[3, 5, 37]], |x| cross_entropy(&(&x[0] * 4.0)?, &classes(&x[0], &[3, 5])?)).pytorch("F.cross_entropy(x[0].transpose(1, 2) * 4, classes(3, 5))"),
    case("cross_entropy_each_long", &[&[2, 1043]], |x| CrossEntropy::new().label_smoothing(0.2).each(&x[0], &classes(&x[0], &[2])?)).pytorch("F.cross_entropy(x[0], classes(2), reduction='none', label_smoothing=0.2)"),
    case("cross_entropy_of_channels", IMAGES, |x| CrossEntropy::new().axis(1).ignore(3).label_smoothing(0.1).mean(&(&x[0] * 4.0)?, &classes(&x[0], &[2, 7, 3])?)).pytorch("F.cross_entropy(x[0] * 4, classes(2, 7, 3), ignore_index=3, label_smoothing=0.1)"),
    case("bce_with_logits", PAIR, |x| bce_with_logits(&(&x[0] * 8.0)?, &x[1].sigmoid()?)).pytorch("F.binary_cross_entropy_with_logits(x[0] * 8, x[1].sigmoid())"),
    case("huber", PAIR, |x| huber(&x[0], &x[1], 1.0)).pytorch("F.huber_loss(*x)"),
    case("huber_each", PAIR, |x| each::huber(&x[0], &x[1], 0.5)).pytorch("F.huber_loss(x[0], x[1], reduction='none', delta=0.5)"),
];

fn attend(x: &[Tensor], options: AttentionOptions) -> Result<Tensor> {
    Tensor::attention(&x[0], &x[1], &x[2], &options)
}

fn multihead(x: &[Tensor]) -> Result<Tensor> {
    let layer =
        seeded(plimsoll::nn::MultiheadAttention::new(6, 2, x[0].device())?.batch_first(true))?;
    layer.attend(&x[0], &x[1], &x[2], &AttentionOptions::new())
}

/// 0, 3, 1, 4, 2 and so on, on the device of `logits`.
pub(crate) fn classes(logits: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let classes = (0..shape.iter().product()).map(|item: usize| item as i64 * 3 % 5);
    Tensor::from_slice(&Vec::from_iter(classes), shape, logits.device())
}
