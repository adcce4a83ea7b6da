//! Every op gives the same bits in tiles as whole, forward and backward.

mod convolutions;

use plimsoll::nn::{AvgPool2d, BatchNorm2d, MaxPool2d, Rotary};
use plimsoll::ops::{Arrays, Axes, Kernel};
use plimsoll::{
    AttentionOptions, DType, Device, Interpolation, Layer, MemoryLimit, Parameter, Precision,
    Result, Tensor, loss, manual_seed,
};

use crate::op_table::{numbers, relative_error};
use crate::support::{is_cpu, live, options};

const PLENTY: usize = 1 << 30;
const PAGE: usize = 4096;

type Body<'a> = &'a dyn Fn(&[Tensor]) -> Result<Tensor>;

fn open(limit: usize, precision: Precision) -> Device {
    let options = options().precision(precision).own_kernels(true).threads(3);
    Device::open(&options.memory_limit(MemoryLimit::Bytes(limit))).unwrap()
}

/// The result, and each input's gradient.
fn outcome(device: &Device, shapes: &[&[usize]], body: Body<'_>) -> Result<Vec<Vec<f32>>> {
    manual_seed(5);
    let tensor = |seed, shape: &[usize]| {
        Tensor::from_slice(&numbers(seed, shape.iter().product()), shape, device)
    };
    let inputs = (1..)
        .zip(shapes)
        .map(|(seed, shape)| Parameter::new(&tensor(seed, shape)?));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let y = body(&Vec::from_iter(inputs.iter().map(Parameter::tensor)))?;
    let mut all = vec![y.to_dtype(DType::F32)?.to_vec()?];
    if y.dtype() != DType::I64 {
        // A sum would have a floor of its own.
        let weights = tensor(0, y.shape())?;
        let gradients = Tensor::zeros(&[], device)?
            .with_gradient(&y, |_| Ok(weights))
            .backward()?;
        for input in &inputs {
            all.push(gradients.get(input).expect("each input is used").to_vec()?);
        }
    }
    Ok(all)
}

/// Compares the floor, and limits from there up, with no limit. Returns the floor.
fn check_in(precision: Precision, name: &str, shapes: &[&[usize]], body: Body<'_>) -> usize {
    let roomy = open(PLENTY, precision);
    let expected = outcome(&roomy, shapes, body).unwrap_or_else(|error| panic!("{name}: {error}"));
    let demand = plimsoll_tensor::measure(&roomy, || outcome(&roomy, shapes, body).map(drop));
    let floor = demand.unwrap().largest_op.bytes;
    // Smaller tiles would only make the test slow.
    let least = floor
        .max(if is_cpu() { 4 * PAGE } else { 16 * PAGE })
        .next_multiple_of(PAGE);
    let peak = roomy.allocator().stats().peak_live;
    let middle = (least * peak.max(least)).isqrt();
    let limits = [least, middle, peak / 3]
        .into_iter()
        .take(if is_cpu() { 3 } else { 1 });
    for limit in limits.filter(|&limit| limit >= least) {
        let page = (limit / 256).next_power_of_two().max(PAGE);
        let device = open(limit.next_multiple_of(page), precision);
        let found = outcome(&device, shapes, body)
            .unwrap_or_else(|error| panic!("{name} in {limit}: {error}"));
        for (part, (found, expected)) in found.iter().zip(&expected).enumerate() {
            let tolerance = if precision == Precision::F32 {
                1e-5
            } else {
                1e-2
            };
            let agrees = match is_cpu() {
                true => found
                    .iter()
                    .map(|x| x.to_bits())
                    .eq(expected.iter().map(|x| x.to_bits())),
                false => found == expected || relative_error(found, expected) < tolerance,
            };
            assert!(
                agrees,
                "{name}, part {part}, in {limit}: {}",
                relative_error(found, expected)
            );
        }
        assert_eq!(live(&device), 0, "{name} leaks");
    }
    floor
}

/// The floor must be below the largest input, which has to be tiled then.
fn check(name: &str, shapes: &[&[usize]], body: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let largest = shapes
        .iter()
        .map(|shape| 4 * shape.iter().product::<usize>())
        .max();
    let floor = check_in(Precision::F32, name, shapes, &body);
    assert!(Some(floor) < largest, "{name} needs {floor} of {largest:?}");
    if is_cpu() {
        let halved = |x: &[Tensor]| body(&[&[x[0].to_dtype(DType::Bf16)?], &x[1..]].concat());
        check_in(Precision::Bf16, name, shapes, &halved);
    }
}

/// Large enough for several blocks of a reduction. A GPU's are smaller, and the stand-in is slow.
fn images() -> [usize; 4] {
    if is_cpu() {
        [2, 5, 211, 233]
    } else {
        [2, 5, 101, 103]
    }
}

fn below(classes: usize, shape: &[usize], like: &Tensor) -> Result<Tensor> {
    Tensor::randint(0..classes as i64, shape, like.device())
}

#[test]
fn elementwise_ops_copies_and_random_numbers() {
    let (x, row): (&[usize], &[usize]) = (&[3, 5, 121, 67], &[5, 1, 67]);
    check("broadcast", &[x, row], |x| (x[0].tanh()? * &x[1])?.exp());
    check("select", &[x, x], |x| {
        x[0].gt(0)?.if_else(&x[0], x[1].erf()?)
    });
    check("transposed", &[x], |x| {
        x[0].permute(&[3, 1, 0, 2])?.reshape(&[67, 1815])?.relu()
    });
    check("sliced", &[x], |x| {
        x[0].narrow(1, 1, 2)?
            .narrow(3, 5, 41)?
            .slice_step(2, 1..60, 3)?
            .square()
    });
    for axis in 0..4 {
        check("joined", &[x, x], |x| Tensor::concat(x, axis));
    }
    check("dropout", &[x], |x| x[0].dropout(0.3));
    check("noise", &[x], |x| {
        &x[0] * Tensor::normal(0.0, 1.0, x[0].shape(), x[0].device())?
    });
    check("counted", &[&[70_001]], |x| {
        &x[0] * Tensor::arange(70_001, x[0].device())?
    });
}

#[test]
fn reductions() {
    let x = &images();
    for axes in [&[0, 1, 2, 3][..], &[0, 2, 3], &[2, 3], &[1], &[0]] {
        check("sum", &[x], |x| x[0].mean_over(axes));
    }
    check("wide sum", &[&[301, 1301]], |x| x[0].sum_over(&[0]));
    check("max", &[x], |x| x[0].max_over(&[1]));
    check("cumsum", &[x], |x| x[0].cumsum(2));
    check("sort", &[&[301, 101]], |x| Ok(x[0].sort(1, true)?.0));
    check("softmax", &[x], |x| x[0].softmax(3));
}

#[test]
fn a_fold_of_millions_is_cut_into_blocks() {
    let (len, device) = (3_500_017, open(6 << 20, Precision::F32));
    let mut values = numbers(1, len);
    [values[2_345_678], values[3_000_000], values[len - 1]] = [9.0, 9.0, -9.0];
    let x = Tensor::from_slice(&values, &[len], &device).unwrap();
    let found = [x.max(), x.min(), x.argmax(0), x.argmin(0)].map(|it| it.unwrap().item().unwrap());
    assert_eq!(found, [9.0, -9.0, 2_345_678.0, (len - 1) as f64]);
}

#[test]
fn millions_of_equal_terms_do_not_drift() {
    let x = Tensor::full(0.1, &[20_000_001], &open(8 << 20, Precision::F32)).unwrap();
    assert!((x.sum().unwrap().item().unwrap() / 2_000_000.1 - 1.0).abs() < 1e-6);
}

#[test]
fn norms() {
    let (x, vector): (_, &[usize]) = (&images(), &[5]);
    check("instance norm", &[x], |x| x[0].instance_norm(1e-5));
    check("group norm", &[x, vector, vector], |x| {
        x[0].group_norm(1, Some(&x[1]), Some(&x[2]), 1e-5)
    });
    for x in [x, &[3, 601, 17, 19]] {
        check("batch norm", &[x], |x| {
            BatchNorm2d::new(x[0].shape()[1], x[0].device())?
                .relu()
                .forward(&x[0])
        });
    }
    check("layer norm", &[&[7, 601, 65], &[65], &[65]], |x| {
        x[0].layer_norm(&x[1], Some(&x[2]), 1e-5)
    });
}

#[test]
fn pooling_and_resampling() {
    let x: &[usize] = &[2, 3, 67, 85];
    for [kernel, stride, padding] in [
        [2, 2, 0],
        [3, 2, 1],
        [3, 1, 1],
        [5, 3, 2],
        [2, 3, 1],
        [4, 1, 0],
    ]
    .into_iter()
    .skip(if is_cpu() { 0 } else { 3 })
    {
        check("max pooling", &[x], |x| {
            MaxPool2d::new(kernel)
                .stride(stride)
                .padding(padding)
                .forward(&x[0])
        });
        check("average pooling", &[x], |x| {
            AvgPool2d::new(kernel)
                .stride(stride)
                .padding(padding)
                .forward(&x[0])
        });
    }
    check("adaptive", &[x], |x| x[0].adaptive_avg_pool2d([7, 9]));
    check("nearest", &[x], |x| x[0].upsample_nearest2d(3));
    check("added", &[&[2, 3, 66, 86], &[2, 3, 33, 43]], |x| {
        x[0].add_upsampled(&x[1])
    });
    for (size, aligns) in [
        ([150, 101], false),
        ([150, 101], true),
        ([23, 31], false),
        ([13, 131], true),
    ] {
        check("bilinear", &[x], |x| x[0].resize_bilinear2d(size, aligns));
    }
}

#[test]
fn windows_that_round_up_and_nearest_pixels() {
    let x: &[usize] = &[2, 3, 68, 86];
    check("max, rounding up", &[x], |x| {
        MaxPool2d::rectangular([3, 2], [2, 3], [0, 0])
            .ceil_mode(true)
            .forward(&x[0])
    });
    check("average, rounding up", &[x], |x| {
        AvgPool2d::new(3)
            .stride(2)
            .padding(1)
            .ceil_mode(true)
            .forward(&x[0])
    });
    check("nearest", &[x], |x| {
        x[0].interpolate(&[150, 31], Interpolation::Nearest, false)
    });
}

#[test]
fn products_and_lookups() {
    check("linear", &[&[67, 1031], &[45, 1031], &[45]], |x| {
        x[0].linear(&x[1], Some(&x[2]))
    });
    check("tall", &[&[1301, 37], &[37, 29]], |x| x[0].matmul(&x[1]));
    check("batched", &[&[3, 5, 21, 301], &[5, 301, 19]], |x| {
        x[0].matmul(&x[1])
    });
    let heads: &[usize] = &[3, 5, 131, 40];
    check("attention", &[heads; 3], |x| {
        Tensor::attention(
            &x[0],
            &x[1],
            &x[2],
            &AttentionOptions::new().causal().dropout(0.2),
        )
    });
    let shared: &[usize] = &[3, 2, 131, 40];
    check(
        "grouped attention",
        &[&[3, 6, 101, 40], shared, shared],
        |x| {
            let options = AttentionOptions::new()
                .after_earlier_keys()
                .sliding_window(50);
            Tensor::attention(&x[0], &x[1], &x[2], &options.dropout(0.2))
        },
    );
    if is_cpu() {
        check(
            "LSTM",
            &[&[3, 401, 19], &[68, 19], &[68, 17], &[401, 17]],
            |x| {
                let (outputs, [_, cell]) =
                    plimsoll_tensor::ops::lstm(&x[0], &x[1..3], [x[3].clone(), x[3].tanh()?])?;
                outputs + cell
            },
        );
    }
    check("rotary", &[heads], |x| {
        Rotary::new(40, 1e4)?
            .at(2..133, x[0].device())?
            .apply(&x[0])
    });
    check("linear cross-entropy", &[&[37, 53], &[2101, 53]], |x| {
        loss::CrossEntropy::new().each_of_linear(&x[0], &x[1], &below(2101, &[37], &x[0])?)
    });
    check("cross-entropy", &[&[301, 211]], |x| {
        loss::cross_entropy(&x[0], &below(211, &[301], &x[0])?)
    });
    check("embedding", &[&[1201, 53]], |x| {
        x[0].index_select(0, &below(1201, &[7, 131], &x[0])?)
    });
    check("gather", &[&[23, 1201]], |x| {
        x[0].gather(1, &below(1201, &[23, 501], &x[0])?)
    });
    check("scatter", &[&[23, 1201], &[23, 901]], |x| {
        x[0].scatter_add(1, &below(1201, &[23, 901], &x[0])?, &x[1])
    });
}

/// The table in docs/memory.md.
#[test]
fn an_axis_that_stays_whole_sets_a_floor_in_proportion() {
    const LEN: usize = 1 << 18;
    let (rows, heads): (&[usize], &[usize]) = (&[7, LEN], &[2, 2, LEN, 64]);
    let attend = |x: &[Tensor]| Tensor::attention(&x[0], &x[1], &x[2], &AttentionOptions::new());
    let cases: [(usize, &[&[usize]], Body<'_>); 7] = [
        (12, &[rows], &|x| Ok(x[0].sort(1, true)?.0)),
        (8, &[rows], &|x| x[0].cumsum(1)),
        (12, &[rows], &|x| x[0].cumprod(1)),
        (12, &[rows], &|x| x[0].softmax(1)),
        (16, &[rows, &[LEN]], &|x| x[0].layer_norm(&x[1], None, 1e-5)),
        (8, &[rows], &|x| {
            loss::cross_entropy(&x[0], &below(LEN, &[7], &x[0])?)
        }),
        (1800, &[heads; 3], &attend),
    ];
    let device = open(PLENTY, Precision::F32);
    for (bytes, shapes, body) in cases.into_iter().filter(|_| is_cpu()) {
        let demand = plimsoll_tensor::measure(&device, || {
            let inputs = shapes
                .iter()
                .map(|shape| Tensor::zeros(shape, &device)?.requires_grad());
            body(&inputs.collect::<Result<Vec<_>>>()?)?
                .sum()?
                .backward()
                .map(drop)
        });
        let largest = demand.unwrap().largest_op;

        assert!(
            (largest.bytes as f64 / (bytes * LEN) as f64 - 1.0).abs() < 0.02,
            "{largest:?}"
        );
    }
}

#[test]
fn a_kernel_that_declares_its_axes() {
    #[derive(Debug)]
    struct RowMaxima;

    impl Kernel for RowMaxima {
        fn name(&self) -> &'static str {
            "row maxima"
        }

        fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
            Ok(vec![shapes[0][0]])
        }

        fn axes(&self, _: &[&[usize]]) -> Axes {
            Axes::whole().independent(&[Some(0)], 0)
        }

        fn run(&self, arrays: Arrays<'_>) {
            for (y, row) in arrays
                .output
                .iter_mut()
                .zip(arrays.inputs[0].chunks(arrays.shapes[0][1]))
            {
                *y = row.iter().copied().fold(f32::MIN, f32::max);
            }
        }
    }

    check("own kernel", &[&[601, 203]], |x| {
        Tensor::from_kernel(RowMaxima, &[&x[0].detach()])? * x[0].sum_axes(&[1])?
    });
}

#[test]
fn a_product_of_f32_rounds_its_factors_alike_when_its_sum_is_cut() {
    let shapes: &[&[usize]] = &[&[8, 1500], &[1500, 8]];
    check_in(Precision::Bf16, "matmul", shapes, &|x| x[0].matmul(&x[1]));
}
