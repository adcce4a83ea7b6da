use plimsoll::nn::{
    AdaptiveAvgPool2d, AvgPool2d, BatchNorm1d, Conv1d, Conv2d, ConvTranspose2d, GroupNorm, Upsample,
};
use plimsoll::{Layer, Parameter, Tensor};

use crate::op_table::{numbers, relative_error};
use crate::support::device;

fn images(shape: &[usize]) -> Tensor {
    Tensor::from_slice(&numbers(1, shape.iter().product()), shape, &device()).unwrap()
}

fn values(tensor: plimsoll::Result<Tensor>) -> Vec<f32> {
    tensor.unwrap().to_vec().unwrap()
}

#[test]
fn grouped_weights_have_pytorchs_shapes() {
    let device = device();
    let grouped = Conv2d::grouped(6, 4, [3, 5], 2, &device).unwrap();
    assert_eq!(grouped.weight.shape(), [4, 3, 3, 5]);
    let transposed = ConvTranspose2d::grouped(6, 4, 3, 2, &device).unwrap();
    assert_eq!(transposed.weight.shape(), [6, 2, 3, 3]);
    assert_eq!(transposed.bias.unwrap().shape(), [4]);
    assert_eq!(
        Conv1d::grouped(6, 6, 7, 6, &device).unwrap().weight.shape(),
        [6, 1, 7]
    );
    for groups in [0, 3, usize::MAX] {
        let error = Conv2d::grouped(6, 4, 3, groups, &device).unwrap_err();
        assert!(
            error.to_string().contains("groups do not divide"),
            "{error}"
        );
    }
}

#[test]
fn layers_name_what_they_cannot_take() {
    let x = images(&[2, 4, 5, 3]);
    let conv = || Conv2d::new(4, 4, 3, x.device()).unwrap();
    let layers: [(&dyn Layer, &str); 12] = [
        (
            &conv().dilation(2),
            "too small for a 3×3 kernel with padding [0, 0] and dilation [2, 2]",
        ),
        (&conv().dilation([1, 0]), "dilation [1, 0] must be from 1"),
        (&conv().dilation(usize::MAX), "must be from 1 to 65536"),
        (
            &Conv1d::new(4, 4, 3, x.device()).unwrap(),
            "1-d convolution of [2, 4, 5, 3] by [4, 4, 3]",
        ),
        (
            &GroupNorm::new(2, 6, x.device()).unwrap(),
            "has 4 channels, but a parameter is [6]",
        ),
        (&BatchNorm1d::new(4, x.device()).unwrap(), "expected 3 axes"),
        (
            &AvgPool2d::new(4),
            "[2, 4, 5, 3] is too small for kernel [4, 4]",
        ),
        (&AvgPool2d::new(2).stride(0), "stride [0, 0] must be from 1"),
        (
            &AvgPool2d::new(2).padding(usize::MAX),
            "at most half of kernel",
        ),
        (&AdaptiveAvgPool2d::new(0), "to a size of [0, 0]"),
        (&Upsample::bilinear(usize::MAX), "sides must be from 1"),
        (&Upsample::nearest(2).align_corners(true), "only a blend"),
    ];
    for (layer, words) in layers {
        let error = layer.forward(&x).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn group_norm_is_unmoved_by_a_large_mean() {
    // Enough pixels to be summed in parts, and values that an offset of 64 leaves exact.
    let x = images(&[2, 8, 96, 96]);
    let normal = |offset: f64| values((&x + offset).and_then(|x| x.group_norm(2, None, None, 0.0)));
    assert!(relative_error(&normal(64.0), &normal(0.0)) < 1e-4);
    let squares: f64 = normal(64.0).iter().map(|&y| f64::from(y * y)).sum();
    assert!((squares / f64::from(2 * 8 * 96 * 96) - 1.0).abs() < 1e-5);
}

#[test]
fn the_gradient_of_resizing_is_its_transpose_at_any_ratio() {
    let x = Parameter::new(&images(&[2, 12, 37, 90])).unwrap();
    let dot = |a: &[f32], b: &[f32]| {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a * b))
            .sum::<f64>()
    };
    for size in [[1, 1], [5, 91], [36, 7], [100, 31]] {
        let layers: [&dyn Layer; 3] = [
            &AdaptiveAvgPool2d::new(size),
            &Upsample::bilinear_to(size),
            &Upsample::bilinear_to(size).align_corners(true),
        ];
        for layer in layers {
            let y = layer.forward(&x.tensor()).unwrap();
            let gradients = (&y * y.detach())
                .unwrap()
                .sum()
                .unwrap()
                .backward()
                .unwrap();
            let [x, y, dx] = [x.tensor(), y, gradients.get(&x).unwrap()].map(|it| values(Ok(it)));
            assert!((dot(&x, &dx) / dot(&y, &y) - 1.0).abs() < 1e-4, "{size:?}");
        }
    }
}

#[test]
fn the_mean_of_a_large_image_does_not_drift() {
    let x = Tensor::full(0.7, &[1, 2, 512, 512], &device()).unwrap();
    assert!(relative_error(&values(x.adaptive_avg_pool2d(1)), &[0.7; 2]) < 1e-5);
}
