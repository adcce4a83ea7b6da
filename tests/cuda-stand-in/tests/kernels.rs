//! Paths that the self-test does not reach: odd geometries, work cut into launches, and copies.
#![allow(unsafe_code)]

use plimsoll::data::Random;
use plimsoll::memory::Usage;
use plimsoll::{ConvOptions, Device, PaddingMode, Parameter, Precision, Tensor, manual_seed};
use plimsoll_cuda::{Card, Format, Gpu, Products};

use crate::control::{counts_during, fail};
use crate::learner::{Learner, card, options};
use crate::machine::{MIB, both_kinds_of_memory, machine, on};

/// Checks a convolution and its three gradients against the CPU's.
pub fn assert_convolves(
    devices: [&Device; 2],
    [x, weight]: [[usize; 4]; 2],
    options: &ConvOptions,
) {
    let tolerance = match devices[0].precision() {
        Precision::Bf16 => 3e-2,
        Precision::F16 => 4e-3,
        _ => 1e-4,
    };
    let [actual, expected] = devices.map(|device| {
        manual_seed(3);
        let random = |shape: &[usize]| Tensor::uniform(-1.0, 1.0, shape, device).unwrap();
        let leaves =
            [&x[..], &weight, &weight[..1]].map(|shape| Parameter::new(&random(shape)).unwrap());
        let [x, weight, bias] = leaves.each_ref().map(Parameter::tensor);
        let y = x.conv2d(&weight, Some(&bias), options).unwrap();
        let gradients = (&y * random(y.shape()))
            .unwrap()
            .sum()
            .unwrap()
            .backward()
            .unwrap();
        let [dx, dweight, dbias] = leaves.map(|leaf| gradients.get(&leaf).unwrap());
        [y, dx, dweight, dbias].map(|tensor| tensor.to_vec::<f32>().unwrap())
    });
    for (actual, expected) in actual.iter().zip(&expected) {
        let scale = expected
            .iter()
            .fold(1.0, |most, value| value.abs().max(most));
        let agrees = |(a, b): (&f32, &f32)| (a - b).abs() < tolerance * scale;
        assert!(
            actual.iter().zip(expected).all(agrees),
            "{x:?}, {weight:?}, {options:?}"
        );
    }
}

#[test]
fn convolutions_of_any_geometry_equal_the_cpus() {
    on([machine(), machine().with_own_kernels()], || {
        let (card, cpu, mut random) = (card(), Device::cpu().unwrap(), Random::new(5));
        let mut between = |least: usize, most: usize| least + random.below(most - least + 1);
        for case in 0..150 {
            let mut options = ConvOptions::default();
            let size = [between(1, 9), between(1, 9)];
            if case % 2 == 0 {
                options.padding = [between(0, 4), between(0, 4)];
            } else {
                options.padding_mode = PaddingMode::Reflect;
                options.padding = size.map(|side| between(0, side - 1));
            }
            options.stride = [between(1, 3), between(1, 3)];
            if case % 3 == 0 {
                (options.dilation, options.groups) =
                    ([between(1, 3), between(1, 3)], between(1, 3));
            }
            let kernel = [0, 1].map(|axis| {
                let padded = size[axis] + 2 * options.padding[axis];
                between(1, padded.div_ceil(options.dilation[axis]).min(5))
            });
            let (samples, inputs, outputs) = (between(1, 3), between(1, 8), between(1, 8));
            let shapes = [
                [samples, inputs * options.groups, size[0], size[1]],
                [outputs * options.groups, inputs, kernel[0], kernel[1]],
            ];
            assert_convolves([&card, &cpu], shapes, &options);
        }
        // Enough pixels that the weight's gradient is summed in parts.
        let mut depthwise = ConvOptions::default();
        depthwise.groups = 5;
        assert_convolves([&card, &cpu], [[2, 5, 23, 21], [5, 1, 3, 3]], &depthwise);
    });
}

#[test]
fn a_batch_that_is_too_large_to_reflect_at_once_is_taken_in_groups() {
    on([machine(), machine().with_own_kernels()], || {
        let mut options = ConvOptions::default();
        // Reflected, each sample has a little over 2²⁴ elements.
        (options.stride, options.padding) = ([8, 8], [171, 171]);
        options.padding_mode = PaddingMode::Reflect;
        let (card, cpu) = (card(), Device::cpu().unwrap());
        let launches = counts_during(["cudnnConvolutionForward", "kernel conv_forward"], || {
            assert_convolves([&card, &cpu], [[2, 64, 172, 172], [2, 64, 1, 1]], &options);
        });
        assert_eq!(launches.iter().sum::<usize>(), 2);
    });
}

#[test]
fn under_a_watchdog_long_products_are_cut_into_short_launches() {
    on([machine().with("STAND_IN_WATCHDOG", 1)], || {
        let device = card();
        let [matrix, images, weight] = [&[4096, 4096][..], &[3, 256, 128, 128], &[256, 256, 3, 3]]
            .map(|shape| Tensor::zeros(shape, &device).unwrap());
        device.synchronize().unwrap();
        // The host would take minutes over this work, so the card fails before it starts.
        fail("work", 0, 1, 700);
        let launches = counts_during(["cublasSgemm_v2", "cudnnConvolutionForward"], || {
            matrix.matmul(&matrix).unwrap();
            images
                .conv2d(&weight, None, &ConvOptions::default())
                .unwrap();
        });
        assert_eq!(launches, [4, 3]);
    });
}

#[test]
fn under_a_watchdog_one_large_sample_is_cut_into_tiles_in_every_pass() {
    on([machine().with("STAND_IN_WATCHDOG", 1)], || {
        let device = Device::open(&options(0).memory_limit("1GiB".parse().unwrap())).unwrap();
        let [images, weight] = [[1, 256, 384, 384], [256, 256, 3, 3]]
            .map(|shape| Parameter::new(&Tensor::zeros(&shape, &device).unwrap()).unwrap());
        device.synchronize().unwrap();
        fail("work", 0, 1, 700);
        let passes = [
            "cudnnConvolutionForward",
            "cudnnConvolutionBackwardData",
            "cudnnConvolutionBackwardFilter",
        ];
        let launches = counts_during(passes, || {
            let y = images
                .tensor()
                .conv2d(&weight.tensor(), None, &ConvOptions::default());
            y.unwrap().sum().unwrap().backward().unwrap();
        });
        // Each pass is five times the arithmetic that one launch may take.
        assert!(
            launches.iter().all(|count| (6..=16).contains(count)),
            "{launches:?}"
        );
    });
}

#[test]
fn a_dry_run_books_what_the_real_one_does_and_asks_nothing_of_the_card() {
    on(both_kinds_of_memory(), || {
        let open = |dry_run| {
            Device::open(
                &options(0)
                    .memory_limit("16MiB".parse().unwrap())
                    .dry_run(dry_run),
            )
        };
        let train = |device: &Device| {
            let report = Learner::new(device).step(32).unwrap();
            let stats = device.allocator().stats();
            (report.micro_batch, stats.peak_live, stats.peak_reserved)
        };
        let real = train(&open(false).unwrap());
        assert!(real.0 < 32);
        let dry = open(true).unwrap();
        let calls = [
            "cuLaunchKernel",
            "cudnnConvolutionForward",
            "cuMemCreate",
            "cuMemAlloc_v2",
            "bytes to device",
        ];
        assert_eq!(
            counts_during(calls, || assert_eq!(train(&dry), real)),
            [0; 5]
        );
    });
}

#[test]
fn a_block_can_be_used_again_as_soon_as_its_copy_to_the_host_is_queued() {
    on(both_kinds_of_memory(), || {
        let gpu = Gpu::open(&Card::numbered(0).unwrap(), Products::OwnKernels).unwrap();
        let block = gpu
            .allocator(4 * MIB)
            .allocate(4096, Usage::Activations)
            .unwrap();
        let pin = block.pin();
        // SAFETY: the block is this GPU's, holds 1,024 elements, and is pinned to the end.
        let span = || unsafe { gpu.span(pin.address(), 1024, Format::F32) }.unwrap();
        let holds = |value: f32| {
            gpu.read(&[span()], |bytes| {
                bytes[0] == value.to_ne_bytes().repeat(1024)
            })
            .unwrap()
        };
        let mut buffer = gpu.host_buffer(3 * 4096).unwrap();
        let waits = counts_during(["waits"], || {
            for place in 0..3 {
                gpu.fill(place as f32 + 1.0, span()).unwrap();
                gpu.copy_to_host(span(), &mut buffer, place * 4096).unwrap();
            }
            gpu.fill(9.0, span()).unwrap();
        });
        assert_eq!(waits, [0]);
        assert!(holds(9.0));
        for place in 0..3 {
            gpu.copy_to_device(&mut buffer, place * 4096, span())
                .unwrap();
            assert!(holds(place as f32 + 1.0));
        }
    });
}
