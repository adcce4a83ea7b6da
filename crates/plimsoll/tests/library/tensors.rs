use plimsoll::nn::Dropout;
use plimsoll::{
    ConvOptions, Device, DeviceKind, Error, Layer, MemoryLimit, Tensor, eval_mode, manual_seed,
};

use crate::support::{device, device_with, live, message, options, tensor, values};

#[test]
fn views_share_storage_and_read_in_row_major_order() {
    let device = device();
    let matrix = Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3], &device).unwrap();
    let before = live(&device);
    let column = matrix
        .permute(&[1, 0])
        .unwrap()
        .narrow(0, 1, 2)
        .unwrap()
        .reshape(&[2, 1, 2])
        .unwrap();
    let repeated = column.broadcast_to(&[2, 2, 2]).unwrap();
    assert_eq!(values(&repeated), [2.0, 5.0, 2.0, 5.0, 3.0, 6.0, 3.0, 6.0]);
    assert_eq!(live(&device), before);
}

#[test]
fn empty_tensors_pass_through_ops() {
    let device = device();
    let empty = tensor(1, &[2, 3, 4, 4], &device).narrow(0, 2, 0).unwrap();
    let weight = tensor(2, &[5, 3, 3, 3], &device);
    let output = empty
        .conv2d(&weight, None, &ConvOptions::default())
        .unwrap()
        .instance_norm(1e-5)
        .unwrap();
    assert_eq!(output.shape(), [0, 5, 2, 2]);
    assert_eq!(output.tanh().unwrap().sum().unwrap().item().unwrap(), 0.0);
    assert_eq!(
        Tensor::concat(&[empty.clone(), empty], 1).unwrap().shape(),
        [0, 6, 4, 4]
    );
    let [wide, tall] = [[2, 0], [0, 2]].map(|shape| Tensor::ones(&shape, &device).unwrap());
    assert_eq!(values(&wide.matmul(&tall).unwrap()), [0.0; 4]);
}

#[test]
fn bad_shapes_are_errors_that_give_the_shapes() {
    let device = device();
    let (a, b) = (tensor(1, &[2, 3], &device), tensor(1, &[4, 5], &device));
    for (result, expected) in [
        (&a + &b, "add: shapes [2, 3] and [4, 5] do not broadcast"),
        (
            a.matmul(&b),
            "matmul: expected [m, k] and [k, n], but got [2, 3] and [4, 5]",
        ),
        (a.reshape(&[7]), "cannot reshape [2, 3] to [7]"),
        (a.narrow(1, 2, usize::MAX), "do not fit in axis 1 of [2, 3]"),
        (
            a.permute(&[0, 0]),
            "permute of [2, 3]: axis 0 is named twice",
        ),
        (a.sum_over(&[2]), "sum of [2, 3]: there is no axis 2"),
        (a.instance_norm(1e-5), "expected 4 axes"),
        (
            Tensor::concat(&[a.clone(), b.clone()], 0),
            "[4, 5] would have to be [4, 3]",
        ),
        (
            Tensor::zeros(&[usize::MAX, 2], &device),
            "too large to address",
        ),
        (
            Tensor::from_slice(&[1.0], &[2], &device),
            "1 values do not fill shape [2]",
        ),
    ] {
        let error = result.unwrap_err();
        assert!(
            matches!(error.root(), Error::Shape(_)) && error.to_string().contains(expected),
            "{error}"
        );
    }
}

#[test]
fn tensors_on_two_devices_do_not_mix() {
    let sum = tensor(1, &[2], &device()) + tensor(1, &[2], &device());
    assert!(message(sum).contains("two devices"));
}

#[test]
fn out_of_memory_is_typed_beneath_any_context() {
    #[derive(Debug)]
    struct Theirs {
        error: Error,
        is_transparent: bool,
    }
    impl std::fmt::Display for Theirs {
        fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            out.write_str("their words")
        }
    }
    impl std::error::Error for Theirs {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            if self.is_transparent {
                self.error.source()
            } else {
                Some(&self.error)
            }
        }
    }

    for is_transparent in [false, true] {
        let error = Tensor::zeros(&[1 << 30], &device())
            .unwrap_err()
            .context("inner");
        let error = Error::Other(Box::new(Theirs {
            error,
            is_transparent,
        }))
        .context("outer");
        assert!(error.out_of_memory().is_some(), "{error}");
        assert_eq!(error.exit_status(), 3);
    }
}

#[test]
fn dropout_keeps_the_mean_and_rests_in_evaluation() {
    let ones = Tensor::ones(&[100_000], &device()).unwrap();
    let [first, second] = [(); 2].map(|()| values(&Dropout(0.25).forward(&ones).unwrap()));
    assert!(
        first
            .iter()
            .all(|&value| value == 0.0 || (value - 4.0 / 3.0).abs() < 1e-6)
    );
    assert!((first.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.01);
    assert_ne!(first, second);
    assert_eq!(
        values(&eval_mode(|| Dropout(0.25).forward(&ones)).unwrap()),
        values(&ones)
    );
}

#[test]
fn a_seed_decides_random_tensors() {
    let device = device();
    let draw = |seed| {
        manual_seed(seed);
        Tensor::normal(2.0, 3.0, &[50_000], &device).unwrap()
    };
    assert_eq!(values(&draw(1)), values(&draw(1)));
    assert_ne!(values(&draw(1)), values(&draw(2)));
    let variance = plimsoll::loss::mse_to(&draw(1), 2.0)
        .unwrap()
        .item()
        .unwrap();
    assert!((variance - 9.0).abs() < 0.2, "{variance}");
}

#[test]
fn memory_grows_on_demand_and_two_runs_share_a_device() {
    let half = options().memory_limit(MemoryLimit::Fraction(0.5));
    let runs = [(); 2].map(|()| Device::open(&half).unwrap());
    assert!(runs.iter().all(|run| run.allocator().stats().reserved == 0));
    let _held = runs
        .each_ref()
        .map(|run| Tensor::ones(&[1 << 20], run).unwrap());
    assert!(
        runs.iter()
            .all(|run| (4 << 20..=6 << 20).contains(&run.allocator().stats().reserved))
    );

    let quarter = Device::open(&options().memory_limit("25%".parse().unwrap())).unwrap();
    let ratio = runs[0].allocator().limit() as f64 / quarter.allocator().limit() as f64;
    assert!((ratio - 2.0).abs() < 0.1, "{ratio}");
}

#[test]
fn small_survivors_do_not_block_a_large_tensor() {
    let device = device_with(16 << 20);
    drop(Tensor::ones(&[3_500_000], &device).unwrap());
    let small: Vec<_> = (0..1400)
        .map(|number| Tensor::full(number.into(), &[2500], &device).unwrap())
        .collect();
    let survivors: Vec<_> = small.into_iter().step_by(20).collect();
    Tensor::ones(&[3_500_000], &device).unwrap();
    for (survivor, number) in survivors.iter().zip((0..).step_by(20)) {
        assert_eq!(values(survivor), [number as f32; 2500]);
    }
    assert!(device.allocator().stats().peak_reserved <= 16 << 20);
}

#[test]
fn limits_and_devices_parse_as_people_write_them() {
    for (text, bytes) in [
        ("512MiB", 512 << 20),
        ("2GB", 2_000_000_000),
        (" 1.5 gib ", 3 << 29),
        ("4096", 4096),
    ] {
        assert_eq!(
            text.parse::<MemoryLimit>().unwrap(),
            MemoryLimit::Bytes(bytes)
        );
    }
    assert_eq!(
        "50 %".parse::<MemoryLimit>().unwrap(),
        MemoryLimit::Fraction(0.5)
    );
    for text in ["", "lots", "0", "0%", "101%", "-1GB", "NaN%"] {
        assert!(
            message(text.parse::<MemoryLimit>()).contains("such as 512MiB"),
            "{text}"
        );
    }
    assert_eq!("CUDA:1".parse::<DeviceKind>().unwrap(), DeviceKind::Cuda(1));
    assert!("gpu".parse::<DeviceKind>().is_err());
}
