//! Each rule gives the spread that its paper asks for.

use plimsoll::nn::init::{self, Fan};
use plimsoll::prelude::*;

use crate::support::{device, message};

/// The mean, the deviation and the largest magnitude of a weight with a fan-in of 180 and a fan-out of 900.
fn spread(rule: impl Fn(&Parameter) -> Result<()>) -> Result<[f64; 3]> {
    let weight = Parameter::new(&Tensor::zeros(&[100, 20, 3, 3], &device())?)?;
    rule(&weight)?;
    let values = weight.tensor();
    Ok([
        values.mean()?.item()?,
        values.std()?.item()?,
        values.abs()?.max()?.item()?,
    ])
}

#[test]
fn xavier_and_kaiming_go_by_the_fans() -> Result<()> {
    for ([mean, std, most], variance, is_even) in [
        (
            spread(|it| init::xavier_normal(it, 2.0))?,
            8.0 / 1080.0,
            false,
        ),
        (
            spread(|it| init::xavier_uniform(it, 1.0))?,
            2.0 / 1080.0,
            true,
        ),
        (
            spread(|it| init::kaiming_normal(it, Fan::Out, 0.0))?,
            2.0 / 900.0,
            false,
        ),
        (
            spread(|it| init::kaiming_uniform(it, Fan::In, 0.5))?,
            1.6 / 180.0,
            true,
        ),
    ] {
        assert!(mean.abs() < 0.03 * std && (std * std / variance - 1.0).abs() < 0.04);
        assert_eq!(most < 1.8 * std, is_even);
    }
    Ok(())
}

#[test]
fn a_truncated_normal_has_the_moments_of_its_part_of_the_bell() -> Result<()> {
    // Half a normal has a mean of √(2/π) deviations, and a variance of 1 - 2/π.
    let [mean, std, _] = spread(|it| init::truncated_normal(it, 1.0, 0.5, [1.0, 99.0]))?;
    assert!(
        (mean - 1.3989).abs() < 0.007 && (std - 0.3014).abs() < 0.007,
        "{mean}, {std}"
    );
    let [_, std, most] = spread(|it| init::truncated_normal(it, 0.0, 1.0, [-2.0, 2.0]))?;
    assert!(
        (std - 0.8796).abs() < 0.015 && (1.99..=2.0).contains(&most),
        "{std}, {most}"
    );
    assert!(
        message(spread(|it| init::truncated_normal(
            it,
            0.0,
            0.1,
            [1.0, 2.0]
        )))
        .contains("4 deviations")
    );
    Ok(())
}

#[test]
fn the_fewer_of_rows_and_columns_are_orthogonal() -> Result<()> {
    let device = device();
    for (shape, equation, count) in [
        ([5, 7, 3], "ik,jk", 5),
        ([40, 3, 2], "ki,kj", 6),
        ([64, 8, 8], "ik,jk", 64),
    ] {
        let weight = Parameter::new(&Tensor::zeros(&shape, &device)?)?;
        init::orthogonal(&weight, 2.0)?;
        let matrix = weight.tensor().flatten(1, -1)?;
        let error = math!(
            (Tensor::einsum(equation, &[&matrix; 2]) - 4 * Tensor::eye(count, &device))
                .abs()
                .max()
        )?;
        assert!(error.item()? < 1e-3);
    }
    Ok(())
}
