//! Recurrent layers, `einsum`, indexing, and losses with weights or soft targets.

use plimsoll::loss::{self, CrossEntropy};
use plimsoll::nn::{Gru, InstanceNorm1d, Lstm};
use plimsoll::{Apply, AttentionOptions, Module, Result, Tensor, math};

use crate::sequences::classes;
use crate::{Case, IMAGES, ODD, case, numbers};

const PAIR: &[&[usize]] = &[&[3, 5], &[3, 5]];

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    case("seeded_lstm", &[&[2, 3, 2], &[4, 2, 3], &[4, 2, 3]], lstm).pytorch("joined(seeded(nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True))(x[0], (x[1], x[2])))"),
    case("seeded_gru", &[&[4, 2, 3]], |x| x[0].apply(&seeded(Gru::new(3, 2, 2, x[0].device())?)?)).pytorch("seeded(nn.GRU(3, 2, 2))(x[0])[0]"),
    case("seeded_instance_norm", ODD, |x| x[0].apply(&seeded(InstanceNorm1d::affine(5, x[0].device())?)?)).pytorch("seeded(nn.InstanceNorm1d(5, affine=True))(x[0])"),
    case("attention_with_learnt_bias", &[&[3, 2, 4, 5], &[2, 4, 4]], |x| Tensor::attention(&x[0], &x[0], &x[0], &AttentionOptions::new().causal().mask(&x[1]))).pytorch("F.scaled_dot_product_attention(x[0], x[0], x[0], x[1] + torch.ones(4, 4).tril().log())"),
    case("einsum_batched", &[&[2, 3, 4, 5], &[2, 1, 6, 5]], |x| Tensor::einsum("bhqd,bhkd->bqhk", x)).pytorch("torch.einsum('bhqd,bhkd->bqhk', *x)"),
    case("einsum_of_three", &[&[2, 3, 4], &[5, 4, 2], &[2, 3, 2]], |x| Tensor::einsum("...i,oij,...j", x)).pytorch("torch.einsum('...i,oij,...j', *x)"),
    case("einsum_diagonal", &[&[2, 3, 4, 3], &[5]], |x| Tensor::einsum("bisi,j->bji", x)).pytorch("torch.einsum('bisi,j->bji', *x)"),
    case("index", IMAGES, |x| x[0].index((.., -1, 2..=5, ..-1))).pytorch("x[0][:, -1, 2:6, :-1]"),
    case("math", &[&[3, 5], &[5]], |x| math!(1 - x[0] * x[1] + (x[0] - x[1]).exp() / 3_usize - 2.0 * -x[1].square())).pytorch("1 - x[0] * x[1] + (x[0] - x[1]).exp() / 3 + 2 * x[1] ** 2"),
    case("cross_entropy_weighted", IMAGES, |x| CrossEntropy::new().axis(1).ignore(3).label_smoothing(0.1).weights(&weights(&x[0])?).mean(&x[0], &classes(&x[0], &[2, 7, 3])?)).pytorch("F.cross_entropy(x[0], classes(2, 7, 3), torch.arange(1.0, 6).double(), ignore_index=3, label_smoothing=0.1)"),
    case("cross_entropy_soft", PAIR, |x| CrossEntropy::new().label_smoothing(0.1).weights(&weights(&x[0])?).mean(&x[0], &x[1].softmax(1)?)).pytorch("F.cross_entropy(x[0], x[1].softmax(1), torch.arange(1.0, 6).double(), label_smoothing=0.1)"),
    case("bce_pos_weight", PAIR, |x| loss::bce_with_logits_weighted(&x[0], &x[1].sigmoid()?, &weights(&x[0])?)).pytorch("F.binary_cross_entropy_with_logits(x[0], x[1].sigmoid(), pos_weight=torch.arange(1.0, 6).double())"),
    case("nll", &[&[3, 5]], |x| loss::nll(&x[0].log_softmax(1)?, &classes(&x[0], &[3])?)).pytorch("F.nll_loss(x[0].log_softmax(1), classes(3))"),
    case("kl_div", PAIR, |x| loss::kl_div(&x[0].log_softmax(1)?, &x[1].softmax(1)?)).pytorch("F.kl_div(x[0].log_softmax(1), x[1].softmax(1), reduction='batchmean')"),
];

/// Gives a layer fixed parameters. No step may do that, so a case that does has "seeded" in its name.
pub(crate) fn seeded<M: Module>(layer: M) -> Result<M> {
    for (seed, (_, parameter)) in (10..).zip(layer.parameters()) {
        let (shape, old) = (parameter.shape(), parameter.tensor());
        let values = numbers(seed, old.numel());
        parameter.set(&(Tensor::from_slice(&values, &shape, old.device())? * 0.5)?)?;
    }
    Ok(layer)
}

fn lstm(x: &[Tensor]) -> Result<Tensor> {
    let layer = seeded(Lstm::bidirectional(2, 3, 2, x[0].device())?.batch_first(true))?;
    let (output, (hidden, memory)) = layer.run(&x[0], Some(&(x[1].clone(), x[2].clone())))?;
    Tensor::concat(
        &[
            output.flatten(0, -1)?,
            hidden.flatten(0, -1)?,
            memory.flatten(0, -1)?,
        ],
        0,
    )
}

fn weights(like: &Tensor) -> Result<Tensor> {
    Tensor::linspace(1.0, 5.0, 5, like.device())
}
