//! Each op's declared axes against its kernels: wherever the declaration allows a cut, the parts
//! must give the result and the gradients of the whole.

use plimsoll::loss::CrossEntropy;
use plimsoll::nn::BatchNorm2d;
use plimsoll::ops::{Arrays, Axes, Kernel};
use plimsoll::{
    AttentionOptions, Device, GradOptions, Layer, Result, Step, Tensor, TrainerOptions, eval_mode,
    grad,
};

use crate::op_table::{Case, case, cases};
use crate::support::device;
use crate::updates::{Weights, if_safe};

/// Indices below `len` that follow the input's samples. The table's have fixed shapes.
fn indices(x: &Tensor, len: i64) -> Result<Tensor> {
    (x.detach().abs()? * 1000.0)?
        .to_dtype(plimsoll::DType::I64)?
        .remainder(len)
}

#[rustfmt::skip]
const BY_INDICES: &[Case] = &[
    case("index_select by samples", &[&[5, 3], &[4, 2]], |x| x[0].index_select(0, &indices(&x[1], 5)?)),
    case("gather by samples", &[&[3, 5, 2], &[3, 4, 2]], |x| x[0].gather(1, &indices(&x[1], 5)?)),
    case("scatter_add by samples", &[&[3, 5, 2], &[3, 4, 2]], |x| x[0].scatter_add(1, &indices(&x[1], 5)?, &x[1])),
    case("index_add by samples", &[&[3, 5], &[3, 4], &[4]], |x| x[0].index_add(1, &indices(&x[2], 5)?, &x[1])),
    case("one_hot of samples", &[&[3, 4], &[5]], |x| indices(&x[0], 5)?.one_hot(5)? * &x[1]),
    case("cross-entropy of samples", &[&[3, 4, 5], &[3, 4]], |x| CrossEntropy::new().ignore(2).each(&x[0], &indices(&x[1], 5)?)),
    case("attention under a mask of samples", &[&[3, 2, 4, 5], &[3, 1, 4, 4]], |x| {
        Tensor::attention(&x[0], &x[0], &x[0], &AttentionOptions::new().mask(&x[1].detach()))
    }),
    case("counts", &[&[3, 4], &[]], |x| x[0].gt(0)?.sum_over(&[0])? * &x[1]),
    case("sort alone", &[&[3, 4, 5]], |x| Ok(x[0].sort(1, true)?.0)),
    case("argmax alone", &[&[3, 4, 5]], |x| x[0].argmax(1)? * x[0].sum_over(&[1])?.squeeze(1)),
    case("max alone", &[&[3, 4, 5]], |x| x[0].max_over(&[1])),
    case("prod alone", &[&[3, 4, 5]], |x| x[0].prod_over(&[1])),
    case("folded", &[&[3, 4, 5]], |x| x[0].flatten(0, 1)?.flatten(0, 1)),
];

/// Each way to cut some of the inputs along axes of one length, and that length.
fn cuts(shapes: &[&[usize]]) -> Vec<(Vec<Option<usize>>, usize)> {
    let mut all = vec![(Vec::new(), 0)];
    for shape in shapes {
        let extend = |(axes, len): (Vec<Option<usize>>, usize)| {
            let alike = (0..shape.len())
                .filter(move |&axis| shape[axis] > 1 && [0, shape[axis]].contains(&len));
            let choices = alike
                .map(|axis| (Some(axis), shape[axis]))
                .chain([(None, len)]);
            choices.map(move |(axis, len)| ([&axes[..], &[axis]].concat(), len))
        };
        all = all.into_iter().flat_map(extend).collect();
    }
    all.retain(|&(_, len)| len > 0);
    all
}

/// How many cuts were allowed, and the worst error among them.
fn check(
    shapes: &[&[usize]],
    op: &dyn Fn(&[Tensor]) -> Result<Tensor>,
    device: &Device,
) -> Result<(usize, f64)> {
    let (weights, mut allowed, mut worst) = (Weights::new(shapes, device)?, 0, 0.0_f64);
    // Dropout's numbers go by an element's place, so they show one that has strayed. Only a plain sum suits a sum.
    let losses: [fn(Tensor) -> Result<Tensor>; 2] =
        [|y| y.dropout(0.5)?.tanh()?.sum(), |y| y.sum()];
    for (axes, len) in cuts(shapes) {
        for loss in losses {
            let body = |step: &Step<'_, Tensor>, _: &Tensor| {
                let input = |(place, axis): (usize, &Option<usize>)| match axis {
                    Some(axis) => {
                        weights
                            .get(place)?
                            .narrow(*axis, step.places().start, step.places().len())
                    }
                    None => weights.get(place),
                };
                let inputs = axes
                    .iter()
                    .enumerate()
                    .map(input)
                    .collect::<Result<Vec<_>>>()?;
                // The second term keeps a gradient that cancels from being all rounding.
                loss(op(&inputs)?)? + inputs[0].sum()
            };
            let batch = vec![0.0_f32; len];
            let split = weights.update(if_safe(len / 2), &batch, body)?;
            if split.is_split() {
                let whole = weights.update(TrainerOptions::default(), &batch, body)?;
                (allowed, worst) = (allowed + 1, worst.max(split.error_against(&whole)));
                break;
            }
        }
    }
    Ok((allowed, worst))
}

#[test]
fn every_cut_that_an_op_allows_gives_the_uncut_result() -> Result<()> {
    let (device, mut uncut) = (device(), Vec::new());
    // These cases set parameters, which no step may. Their ops have cases of their own.
    for case in cases()
        .chain(BY_INDICES)
        .filter(|case| !case.name.starts_with("seeded"))
    {
        let (allowed, worst) = check(case.shapes, &case.op, &device)?;
        assert!(worst < 1e-5, "{}: {worst}", case.name);
        uncut.extend((allowed == 0).then_some(case.name));
    }
    // These have one image, name their shapes, or work along every axis. Their ops are cut in others.
    let expected = "reshape broadcast_to conv_uneven conv_7x7_reflect conv_wide_reflect conv_with_itself \
        conv_transpose_uneven batch_norm batch_norm_relu batch_norm_relu6 batch_norm_evaluating conv_depth_multiplier \
        batch_norm1d batch_norm1d_of_rows attention_causal attention_wide attention_cached linear_cross_entropy cross_entropy \
        cross_entropy_each_long cross_entropy_of_channels extremes prod var_std norm logsumexp gather scatter_add one_hot \
        batch_norm3d cross_entropy_weighted nll";
    assert_eq!(uncut.join(" "), expected);

    let norm = BatchNorm2d::new(3, &device)?;
    let shapes: &[&[usize]] = &[&[2, 3, 4, 5]];
    let (allowed, worst) = check(shapes, &|x| eval_mode(|| norm.forward(&x[0])), &device)?;
    assert!(allowed == 3 && worst < 1e-5, "{allowed}, {worst}");
    assert_eq!(check(shapes, &|x| norm.forward(&x[0]), &device)?.0, 0);
    Ok(())
}

#[test]
fn every_cut_that_an_op_allows_is_allowed_by_its_gradient_and_gives_the_uncut_result() -> Result<()>
{
    let (device, mut uncut) = (device(), Vec::new());
    for case in cases()
        .chain(BY_INDICES)
        .filter(|case| !case.name.starts_with("seeded"))
    {
        let slope = |x: &[Tensor]| {
            let output = (case.op)(x)?.square()?.sum()?;
            Ok(grad(
                &output,
                &[&x[0]],
                GradOptions::new().create_graph().allow_unused(),
            )?
            .remove(0))
        };
        let (allowed, worst) = check(case.shapes, &slope, &device)?;
        assert!(worst < 1e-4, "{}: {worst}", case.name);
        let squared = |x: &[Tensor]| (case.op)(x)?.square();
        uncut.extend(
            (allowed == 0 && check(case.shapes, &squared, &device)?.0 > 0).then_some(case.name),
        );
    }
    assert_eq!(uncut.join(" "), "");
    Ok(())
}

/// A running sum in row-major order, which claims to be elementwise.
#[derive(Debug)]
pub struct Misdeclared;

impl Kernel for Misdeclared {
    fn name(&self) -> &'static str {
        "misdeclared"
    }

    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
        Ok(shapes[0].to_vec())
    }

    fn axes(&self, shapes: &[&[usize]]) -> Axes {
        Axes::elementwise(shapes)
    }

    fn run(&self, arrays: Arrays<'_>) {
        let mut sum = 0.0;
        for (y, x) in arrays.output.iter_mut().zip(arrays.inputs[0]) {
            sum += x;
            *y = sum;
        }
    }
}

#[test]
fn a_wrong_declaration_is_caught() -> Result<()> {
    let op = |x: &[Tensor]| Tensor::from_kernel(Misdeclared, &[&x[0].detach()])? * &x[0];
    assert!(check(&[&[4, 3]], &op, &Device::cpu()?)?.1 > 1e-2);
    Ok(())
}
