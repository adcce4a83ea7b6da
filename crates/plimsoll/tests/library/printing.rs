use plimsoll::{DType, Result, Tensor};

use crate::support::{device, live, peak_of};
use crate::whole_numbers::list;

fn shown(tensor: &Tensor) -> String {
    (tensor.to_string()).replace(&format!(", device={}", tensor.device()), "")
}

#[test]
fn each_type_has_one_notation_that_lines_up() -> Result<()> {
    let device = device();
    let cube = Tensor::arange(12, &device)?.reshape(&[2, 2, 3])?;
    for (tensor, expected) in [
        (
            list(&[0.5, -10.0, f32::NAN], &device),
            "[  0.5000, -10.0000,      NaN]",
        ),
        (
            list(&[1.0, 20.0], &device).to_dtype(DType::Bf16)?,
            "[ 1., 20.], dtype=Bf16",
        ),
        (list(&[1e-5, 250.0], &device), "[1.0000e-05, 2.5000e+02]"),
        (list(&[true, false], &device), "[ true, false]"),
        (Tensor::full(0.25, &[], &device)?, "0.2500"),
        (Tensor::zeros(&[3, 0], &device)?, "[], shape=[3, 0]"),
        (
            cube,
            "[[[ 0,  1,  2],\n         [ 3,  4,  5]],\n\n        [[ 6,  7,  8],\n         [ 9, 10, 11]]]",
        ),
    ] {
        assert_eq!(shown(&tensor), format!("tensor({expected})"));
    }
    let long = shown(&Tensor::arange(1000, &device)?);
    assert!(long.contains(" 500,") && long.lines().all(|line| line.len() <= 80));
    Ok(())
}

#[test]
fn a_large_tensor_shows_its_ends_without_being_copied() -> Result<()> {
    let device = device();
    let rows = Tensor::arange(100_000, &device)?.broadcast_to(&[1 << 30, 100_000])?;
    let (before, mut text) = (live(&device), String::new());
    assert!(peak_of(&device, || text = shown(&rows)) - before < 10_000);
    let ends = ["[    0,     1,     2, ..., 99997, 99998, 99999]"; 3].join(",\n        ");
    let expected =
        format!("tensor([{ends},\n        ...,\n        {ends}], shape=[1073741824, 100000])");
    assert_eq!(text, expected);
    Ok(())
}
