//! Elementwise maths, comparisons, reductions and indexing. Related ops share a case, as its sum.

use plimsoll::{PadWith, Result, Tensor};

use crate::{BROADCAST, Case, IMAGES, ODD, case};

const SMALL: &[&[usize]] = &[&[3, 4, 5]];

/// Indices below `len`, in no order and with repeats.
fn indices(shape: &[usize], len: i64, beside: &Tensor) -> Result<Tensor> {
    let places = Tensor::arange(shape.iter().product(), beside.device())?;
    (places.square()?.floor_div(3)? + places)?
        .remainder(len)?
        .reshape(shape)
}

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    case("pow_number", SMALL, |x| x[0].pow(3)? + x[0].abs()?.pow(-0.7)? + x[0].pow(0)?).pytorch("x[0] ** 3 + x[0].abs() ** (-0.7) + x[0] ** 0"),
    case("pow", BROADCAST, |x| x[0].abs()?.pow(&x[1])).pytorch("x[0].abs() ** x[1]"),
    case("reciprocals", SMALL, |x| x[0].abs()?.rsqrt()? + x[0].recip()).pytorch("x[0].abs().rsqrt() + x[0].reciprocal()"),
    case("angles", SMALL, |x| (&x[0] * 4.0)?.sin()? + (&x[0] * 2.0)?.cos() + x[0].tan()?).pytorch("(x[0] * 4).sin() + (x[0] * 2).cos() + x[0].tan()"),
    case("atan2", BROADCAST, |x| x[0].atan2(&x[1])).pytorch("torch.atan2(*x)"),
    case("erf", SMALL, |x| (&x[0] * 2.0)?.erf()).pytorch("(x[0] * 2).erf()"),
    case("logarithms", SMALL, |x| x[0].abs()?.log1p()? + x[0].expm1() + x[0].abs()?.log2()? - x[0].abs()?.log10()?).pytorch("x[0].abs().log1p() + x[0].expm1() + x[0].abs().log2() - x[0].abs().log10()"),
    case("rounding", &[&[2, 7]], |x| {
        let y = (&x[0] * 2.0)?;
        (y.floor()? + (y.ceil()? * 2.0) + (y.round()? * 4.0)? + (y.trunc()? * 8.0)? + y.sign()?)? * &x[0]
    }).pytorch("((y := x[0] * 2).floor() + y.ceil() * 2 + y.round() * 4 + y.trunc() * 8 + y.sign()) * x[0]"),
    case("remainder", &[&[2, 3], &[3]], |x| (&x[0] * 3.0)?.remainder(&x[1])? + (&x[0] * 3.0)?.floor_div(&x[1])).pytorch("x[0] * 3 % x[1] + (x[0] * 3).div(x[1], rounding_mode='floor')"),
    case("minimum_maximum", &[&[2, 1, 3], &[4, 1]], |x| x[0].minimum(&x[1])? + (x[0].maximum(&x[1])? * 2.0) + x[0].maximum(&x[0])?).pytorch("x[0].minimum(x[1]) + x[0].maximum(x[1]) * 2 + x[0].maximum(x[0])"),
    case("clamp", &[&[4, 5], &[5], &[4, 1]], |x| x[0].clamp(-0.5, 0.75)? + x[0].clamp(&x[1], &x[2])).pytorch("x[0].clamp(-0.5, 0.75) + x[0].clamp(x[1], x[2])"),
    case("if_else", BROADCAST, |x| x[0].gt(0.0)?.logical_xor(x[1].le(0)?)?.if_else(&x[0], &x[1])).pytorch("torch.where((x[0] > 0) ^ (x[1] <= 0), x[0], x[1])"),
    case("masked_fill", BROADCAST, |x| (&x[0] * &x[1])?.masked_fill(&x[1].lt(0)?, 2.5)).pytorch("(x[0] * x[1]).masked_fill(x[1] < 0, 2.5)"),
    case("extremes", &[&[2, 2, 3]], |x| x[0].max_over(&[0, -1])? + x[0].min_over(&[1]) + x[0].max()? - x[0].min()?).pytorch("x[0].amax((0, -1), True) + x[0].amin(1, True) + x[0].max() - x[0].min()"),
    case("max_of_equals", &[&[2, 2, 3]], |x| x[0].repeat(&[1, 1, 2])?.max_over(&[2])).pytorch("x[0].repeat(1, 1, 2).amax(2, True)"),
    case("prod", SMALL, |x| x[0].prod_over(&[1])? + x[0].relu()?.prod_over(&[0]) + x[0].select(0, 1)?.prod()?).pytorch("x[0].prod(1, True) + x[0].relu().prod(0, True) + x[0][1].prod()"),
    case("var_std", ODD, |x| x[0].var_over(&[0, 2], 0)? + x[0].std_over(&[1], 1) + x[0].var()? + x[0].std()?).pytorch("x[0].var((0, 2), False, True) + x[0].std(1, True, True) + x[0].var() + x[0].std()"),
    case("norm", SMALL, |x| {
        let norms = [1.0, 2.0, 3.0, f64::INFINITY].into_iter().map(|p| x[0].norm_over(&[1], p));
        Tensor::concat(&norms.collect::<Result<Vec<_>>>()?, 1)? + x[0].norm()
    }).pytorch("torch.cat([x[0].norm(p, 1, True) for p in (1, 2, 3, torch.inf)], 1) + x[0].norm()"),
    case("logsumexp", IMAGES, |x| (&x[0] * 4.0)?.logsumexp_over(&[1, 3])? + x[0].logsumexp()).pytorch("(x[0] * 4).logsumexp((1, 3), True) + x[0].flatten().logsumexp(0)"),
    case("cumsum", IMAGES, |x| x[0].cumsum(1)? + x[0].cumsum(-1)).pytorch("x[0].cumsum(1) + x[0].cumsum(-1)"),
    case("cumprod", SMALL, |x| x[0].cumprod(1)? + x[0].relu()?.cumprod(-1)).pytorch("x[0].cumprod(1) + x[0].relu().cumprod(-1)"),
    case("topk_sort", SMALL, |x| x[0].topk(2, 1)?.0 + x[0].sort(-1, false)?.0.slice(1, ..2)).pytorch("x[0].topk(2, 1).values + x[0].sort(-1).values[:, :2]"),
    case("argmax_argmin", SMALL, |x| x[0].gather(1, &x[0].argmax(1)?.unsqueeze(1)?)? * x[0].argmin(0)?).pytorch("x[0].gather(1, x[0].argmax(1, True)) * x[0].argmin(0)"),
    case("index_select", IMAGES, |x| x[0].index_select(2, &indices(&[3, 4], 7, &x[0])?)).pytorch("x[0][:, :, indices([3, 4], 7)]"),
    case("index_select_of_a_shared_table", &[&[5, 3]], |x| x[0].index_select(0, &indices(&[5], 5, &x[0])?)? * &x[0]).pytorch("F.embedding(indices([5], 5), x[0]) * x[0]"),
    case("gather", SMALL, |x| x[0].gather(1, &indices(&[3, 6, 4], 4, &x[0])?)).pytorch("x[0].gather(1, indices([3, 6, 4], 4))"),
    // PyTorch has no gradient for terms that reach further than the indices.
    case("scatter_add", &[&[3, 4, 5], &[3, 7, 5]], |x| x[0].scatter_add(1, &indices(&[2, 6, 5], 4, &x[0])?, &x[1])).pytorch("x[0].scatter_add(1, indices([2, 6, 5], 4), x[1][:2, :6])"),
    case("index_add", &[&[3, 4, 5], &[3, 7, 5]], |x| x[0].index_add(1, &indices(&[7], 4, &x[0])?, &x[1])).pytorch("x[0].index_add(1, indices([7], 4), x[1])"),
    case("one_hot", SMALL, |x| &x[0] * indices(&[3, 4], 5, &x[0])?.one_hot(5)).pytorch("x[0] * F.one_hot(indices([3, 4], 5), 5)"),
    case("slices", IMAGES, |x| x[0].slice_step(2, 1.., 2)?.slice(1, ..-1)?.select(-1, -2)).pytorch("x[0][:, :-1, 1::2, -2]"),
    case("axes", IMAGES, |x| x[0].transpose(1, -1)?.unsqueeze(2)?.flatten(1, 3)?.slice(0, 1..)?.squeeze(0)).pytorch("x[0].transpose(1, -1).unsqueeze(2).flatten(1, 3)[1:].squeeze(0)"),
    case("split_stack", ODD, |x| Tensor::stack(&x[0].split(3, -1)?[..2], 1)? * x[0].chunk(4, 2)?[3].unsqueeze(1)).pytorch("torch.stack(x[0].split(3, -1)[:2], 1) * x[0].chunk(4, 2)[3].unsqueeze(1)"),
    case("pad_constant", SMALL, |x| x[0].pad(&[1, 2, 0, 3], PadWith::Constant(0.5))).pytorch("F.pad(x[0], (1, 2, 0, 3), value=0.5)"),
    case("pad_reflect", SMALL, |x| x[0].pad(&[4, 2, 0, 3], PadWith::Reflect)).pytorch("F.pad(x[0], (4, 2, 0, 3), mode='reflect')"),
    case("pad_replicate", SMALL, |x| x[0].pad(&[6, 2, 1, 3], PadWith::Replicate)).pytorch("F.pad(x[0], (6, 2, 1, 3), mode='replicate')"),
    case("pad_circular", SMALL, |x| x[0].pad(&[1, 2, 4, 0], PadWith::Circular)).pytorch("F.pad(x[0], (1, 2, 4, 0), mode='circular')"),
    case("flip_roll", IMAGES, |x| x[0].flip(&[1, -1])?.roll(-9, 2)).pytorch("x[0].flip(1, -1).roll(-9, 2)"),
    case("repeat", &[&[2, 3]], |x| x[0].repeat(&[2, 3, 2])).pytorch("x[0].repeat(2, 3, 2)"),
    case("triangles", SMALL, |x| x[0].tril(1)? + (x[0].triu(-1)? * 2.0)).pytorch("x[0].tril(1) + x[0].triu(-1) * 2"),
];
