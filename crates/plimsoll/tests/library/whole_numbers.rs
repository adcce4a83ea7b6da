//! Integer and boolean tensors. Expected values are PyTorch's.

use plimsoll::data::Batch;
use plimsoll::{DType, Device, PadWith, Parameter, Result, Tensor, manual_seed};

use crate::support::{device, device_with, message, tensor, values};

/// Too large for an `f64` to hold exactly.
const LARGE: i64 = (1 << 60) + 1;

pub fn list<T: plimsoll::Element>(values: &[T], device: &Device) -> Tensor {
    Tensor::from_slice(values, &[values.len()], device).unwrap()
}

pub fn whole(tensor: Result<Tensor>) -> Vec<i64> {
    let tensor = tensor.unwrap();
    assert_eq!(tensor.dtype(), DType::I64);
    tensor.to_vec().unwrap()
}

fn truths(tensor: Result<Tensor>) -> String {
    let letter = |&truth: &bool| if truth { 'T' } else { 'F' };
    tensor
        .unwrap()
        .to_vec()
        .unwrap()
        .iter()
        .map(letter)
        .collect()
}

#[test]
fn arithmetic_is_exact_and_wraps() {
    let device = device();
    let a = list(&[LARGE, -7, 7, i64::MIN, 5], &device);
    let b = list(&[2, 2, -2, -1, 0], &device);
    assert_eq!(whole(&a + &b), [LARGE + 2, -5, 5, i64::MAX, 5]);
    assert_eq!(whole(1 - &a), [1 - LARGE, 8, -6, i64::MIN + 1, -4]);
    assert_eq!(whole(&a * 3), [3 * LARGE, -21, 21, i64::MIN, 15]);
    assert_eq!(whole(-&a), [-LARGE, 7, -7, i64::MIN, -5]);
    let divisors = list(&[2, 2, -2, -1, 9], &device);
    assert_eq!(
        whole(a.floor_div(&divisors)),
        [LARGE / 2, -4, -4, i64::MIN, 0]
    );
    assert_eq!(whole(a.remainder(&divisors)), [1, 1, -1, 0, 5]);
    assert_eq!(whole(a.abs()), [LARGE, 7, 7, i64::MIN, 5]);
    assert_eq!(whole(a.sign()), [1, -1, 1, -1, 1]);
    assert_eq!(whole(a.relu()), [LARGE, 0, 7, 0, 5]);
    assert_eq!(whole(a.clamp(0, LARGE - 1)), [LARGE - 1, 0, 7, 0, 5]);
    assert_eq!(whole(b.pow(61)), [1 << 61, 1 << 61, -1 << 61, -1, 0]);
    assert_eq!(whole(b.pow(-3)), [0, 0, 0, -1, 0]);
    assert_eq!(
        whole(a.slice(0, ..3).unwrap().cumsum(0)),
        [LARGE, LARGE - 7, LARGE]
    );
    assert_eq!(whole(a.slice(0, ..2).unwrap().prod()), [-7 * LARGE]);
    assert_eq!(whole(a.max()), [LARGE]);
    let (fine, all) = (16_777_217.0, b.eq(&b).unwrap());
    assert_eq!(
        whole(b.pad(&[1, 0], PadWith::Constant(fine)))[0],
        fine as i64
    );
    assert_eq!(whole(b.masked_fill(&all, fine))[0], fine as i64);
    assert_eq!(whole(b.masked_fill(&all, LARGE))[0], LARGE);
    assert_eq!(truths(a.eq(LARGE - 1)), "FFFFF");
}

#[test]
fn types_are_promoted_as_in_pytorch() -> Result<()> {
    use DType::{Bf16, Bool, F32, I64};
    let device = device();
    let [short, long, flag] =
        [Bf16, I64, Bool].map(|dtype| list(&[1.0], &device).to_dtype(dtype).unwrap());
    for (place, (result, expected)) in [
        (&long + &flag, I64),
        (&flag * &flag, Bool),
        (&flag + 1, I64),
        (&long * 0.5, F32),
        (&long / &long, F32),
        (&short * &long, Bf16),
        (&short * 2, Bf16),
        (&long * short.reshape(&[]), Bf16),
        (long.exp(), F32),
        (long.sin(), F32),
        (long.floor(), I64),
        (long.maximum(0.5), F32),
        (short.clamp(0.0, 1), Bf16),
        (flag.if_else(1, 0), I64),
        (flag.if_else(&short, 0.5), Bf16),
        (long.masked_fill(&flag, 0.5), I64),
        (flag.sum(), I64),
        (flag.max(), Bool),
        (long.mean(), F32),
        (Tensor::concat(&[flag.clone(), long.clone()], 0), I64),
        (Tensor::concat(&[long.clone(), short.clone()], 0), Bf16),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(result?.dtype(), expected, "case {place}");
    }
    assert!(message(&flag - &flag).contains("logical_xor"));
    Ok(())
}

#[test]
fn conversions_are_defined_for_every_value() -> Result<()> {
    let device = device();
    let odd = list(&[-1.9, 0.5, -0.0, f32::NAN, f32::INFINITY, -1e30], &device);
    assert_eq!(
        whole(odd.to_dtype(DType::I64)),
        [-1, 0, 0, 0, i64::MAX, i64::MIN]
    );
    assert_eq!(truths(odd.to_dtype(DType::Bool)), "TTFTTT");
    assert_eq!(truths(odd.is_nan()), "FFFTFF");
    assert_eq!(truths(odd.is_finite()), "TTTFFT");
    assert_eq!(truths(odd.is_infinite()), "FFFFTF");
    assert_eq!(truths(odd.ge(0)), "FTTFTF");
    assert_eq!(truths(odd.logical_not()), "FFTFFF");
    assert_eq!(truths(odd.to_dtype(DType::Bf16)?.eq(-1.9)), "TFFFFF");
    assert_eq!(
        values(&list(&[256, 70_000], &device).to_dtype(DType::F16)?),
        [256.0, f32::INFINITY]
    );
    assert_eq!(list(&[true, false], &device).to_vec::<i64>()?, [1, 0]);
    assert_eq!(list(&[(1 << 40) + 1], &device).item()?, 1_099_511_627_777.0);
    assert!(message(odd.to_vec::<i64>()).contains("is F32, and cannot be read as i64"));
    Ok(())
}

#[test]
fn masks_count_and_give_an_exact_accuracy() -> Result<()> {
    let device = device();
    let mask = Tensor::from_slice(&[true, true, false, true, false, false], &[3, 2], &device)?;
    assert_eq!(whole(mask.sum_over(&[0])), [1, 2]);
    assert_eq!(truths(mask.any_over(&[1])), "TTF");
    assert_eq!(truths(mask.all_over(&[1])), "TFF");
    assert_eq!(truths(mask.any()) + &truths(mask.all()), "TF");
    assert_eq!(truths(mask.logical_or(mask.flip(&[1])?)), "TTTTFF");
    assert_eq!(list(&[true; 41], &device).mean()?.item()?, 1.0);
    Ok(())
}

#[test]
fn they_carry_no_gradient_and_never_reach_a_kernel_for_floats() -> Result<()> {
    let device = device();
    let weight = Parameter::new(&tensor(1, &[2, 2], &device))?;
    let rounded = weight.tensor().to_dtype(DType::I64)?;
    assert!((&rounded * 1.0)?.sum()?.backward()?.get(&weight).is_none());
    assert!(message(Parameter::new(&rounded)).contains("floating-point"));
    let refusal = message(rounded.matmul(&rounded));
    assert!(
        refusal.contains("matmul") && refusal.contains("[2, 2] is I64"),
        "{refusal}"
    );
    Ok(())
}

#[test]
fn they_survive_eviction_and_a_move_to_another_device() -> Result<()> {
    const LEN: i64 = 1 << 17;
    let (tight, roomy) = (device_with(8 << 20), device());
    let numbers = |first| Vec::from_iter(first..first + LEN);
    let held: Vec<_> = (0..12)
        .map(|part| list(&numbers(LARGE + part), &tight))
        .collect();
    let masks = held
        .iter()
        .map(|part| part.lt(LARGE + 100))
        .collect::<Result<Vec<_>>>()?;
    assert!(tight.evictions().offloaded_bytes > 0);
    for (part, (held, mask)) in (0..).zip(held.iter().zip(masks)) {
        assert_eq!(
            whole(held.slice(0, -2..)?.to_device(&roomy)),
            numbers(LARGE + part)[LEN as usize - 2..]
        );
        assert_eq!(whole(mask.to_device(&roomy)?.sum()), [100 - part]);
    }
    Ok(())
}

#[test]
fn new_tensors_hold_what_their_names_say() -> Result<()> {
    let device = device();
    assert_eq!(values(&Tensor::linspace(-1.0, 0.5, 4, &device)?)[3], 0.5);
    assert_eq!(
        values(&Tensor::linspace(1.0, 2.0, 3, &device)?),
        [1.0, 1.5, 2.0]
    );
    assert_eq!(values(&Tensor::eye(2, &device)?), [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(whole(Tensor::arange(2, &device)?.ones_like()), [1, 1]);
    let draw = || {
        manual_seed(3);
        whole(Tensor::randint(-2..3, &[5000], &device))
    };
    let drawn = draw();
    assert_eq!(drawn, draw());
    let counts = [-2, -1, 0, 1, 2].map(|face| drawn.iter().filter(|&&x| x == face).count());
    assert!(
        counts.iter().sum::<usize>() == 5000
            && counts.iter().all(|count| count.abs_diff(1000) < 100)
    );
    Ok(())
}

#[test]
fn labels_rows_and_tensors_stack_into_batches() -> Result<()> {
    let device = device();
    let sample = |n: i64| (n, vec![n, LARGE], vec![0.5], list(&[n as f32; 3], &device));
    let (labels, tokens, features, tensors) =
        Vec::from_iter((0..4).map(sample)).piece(1..3, &device)?;
    assert_eq!(whole(Ok(labels)), [1, 2]);
    assert_eq!(
        (tokens.dims()?, features.dims()?, tensors.dims()?),
        ([2, 2], [2, 1], [2, 3])
    );
    assert_eq!(whole(Ok(tokens)), [1, LARGE, 2, LARGE]);
    assert_eq!(values(&tensors), [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    assert!(message(vec![vec![1], vec![2, 3]].piece(0..2, &device)).contains("1 and 2"));
    Ok(())
}
