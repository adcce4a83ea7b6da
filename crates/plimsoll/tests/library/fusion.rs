//! Fused ops against their composed twins, and results that take over a buffer.

use std::any::Any;
use std::sync::Arc;

use plimsoll::nn::{Conv2d, ConvTranspose2d};
use plimsoll::{Device, Layer, PaddingMode, Parameter, Result, Tensor, manual_seed, no_grad};
use plimsoll_tensor::{CpuLaunch, Layout, Memory, Op, Plan, RawTensor};

use crate::op_table::relative_error;
use crate::support::{device, live, message, peak_of, tensor, values};

/// The output, then the gradient of each parameter.
fn outcome(output: &Tensor, parameters: &[Parameter]) -> Vec<Vec<f32>> {
    let weights = tensor(9, output.shape(), output.device());
    let gradients = (output * weights)
        .unwrap()
        .sum()
        .unwrap()
        .backward()
        .unwrap();
    let found = parameters
        .iter()
        .filter_map(|parameter| gradients.get(parameter));
    std::iter::once(output.clone())
        .chain(found)
        .map(|found| values(&found))
        .collect()
}

/// Holds a layer with each activation, with and without an addend, to the plain layer and plain ops.
fn check_twins<L: Layer>(
    input: &[usize],
    make: impl Fn(&Device) -> L,
    activate: fn(L, f64) -> L,
    forward_plus: fn(&L, &Tensor, &Tensor) -> Result<Tensor>,
) {
    let device = device();
    let make = || {
        manual_seed(3);
        make(&device)
    };
    let (plain, x) = (make(), Parameter::new(&tensor(1, input, &device)).unwrap());
    let addend = tensor(2, plain.forward(&x.tensor()).unwrap().shape(), &device);
    let addend = Parameter::new(&addend).unwrap();
    let parameters = |layer: &L| {
        let own = layer
            .parameters()
            .into_iter()
            .map(|(_, parameter)| parameter);
        own.chain([x.clone(), addend.clone()]).collect::<Vec<_>>()
    };
    for slope in [None, Some(0.0), Some(0.2), Some(-0.5)] {
        for has_addend in [false, true] {
            let layer = slope.into_iter().fold(make(), activate);
            let mut composed = plain.forward(&x.tensor()).unwrap();
            let fused = if has_addend {
                composed = (&composed + addend.tensor()).unwrap();
                forward_plus(&layer, &x.tensor(), &addend.tensor())
            } else {
                layer.forward(&x.tensor())
            };
            let composed = slope.map_or(composed.clone(), |slope| {
                composed.leaky_relu(slope).unwrap()
            });
            let fused = outcome(&fused.unwrap(), &parameters(&layer));
            let composed = outcome(&composed, &parameters(&plain));
            assert_eq!(fused.len(), composed.len());
            for (place, (fused, composed)) in fused.iter().zip(&composed).enumerate() {
                let error = relative_error(fused, composed);
                assert!(
                    error < 1e-6,
                    "{input:?} {slope:?} {has_addend} {place}: {error}"
                );
            }
        }
    }
}

#[test]
fn a_convolution_with_a_sum_and_an_activation_equals_the_three_ops() {
    for (input, outputs, kernel, stride) in [
        ([2, 5, 7, 6], 3, 4, 2),
        ([2, 9, 3, 4], 19, 1, 1),
        ([1, 16, 13, 12], 16, 3, 1),
    ] {
        let make = |device: &Device| {
            let layer = Conv2d::new(input[1], outputs, kernel, device).unwrap();
            layer
                .stride(stride)
                .padding(kernel / 2)
                .padding_mode(PaddingMode::Reflect)
        };
        check_twins(&input, make, Conv2d::leaky_relu, Conv2d::forward_plus);
    }
}

#[test]
fn a_transposed_convolution_with_a_sum_and_an_activation_equals_the_three_ops() {
    for has_bias in [false, true] {
        let make = |device: &Device| {
            let layer = ConvTranspose2d::new(5, 3, 2, device).unwrap();
            layer.stride(3).output_padding(1).with_bias(has_bias)
        };
        check_twins(
            &[2, 5, 3, 4],
            make,
            ConvTranspose2d::leaky_relu,
            ConvTranspose2d::forward_plus,
        );
    }
}

#[test]
fn an_addend_of_another_shape_is_named() {
    let device = device();
    let layer = Conv2d::new(2, 3, 1, &device).unwrap();
    let [x, addend] = [[1, 2, 4, 4], [1, 3, 1, 1]].map(|shape| tensor(1, &shape, &device));
    let said = message(layer.forward_plus(&x, &addend));
    assert!(
        said.contains("the addend is [1, 3, 1, 1], but the result is [1, 3, 4, 4]"),
        "{said}"
    );
}

const SHAPE: &[usize] = &[64, 64];
const BYTES: usize = 64 * 64 * 4;

#[test]
fn operators_work_in_the_buffer_of_an_operand_that_nothing_else_holds() {
    let device = device();
    let [a, b] = [1, 2].map(|seed| tensor(seed, SHAPE, &device));
    let (before, mut result) = (live(&device), Vec::new());
    let peak = peak_of(&device, || {
        let chain = || {
            -a.square()
                .and_then(|x| &b + (((x * &b)? - &a)? / &b)? * 3.0)?
        };
        result = values(&chain().unwrap());
    });
    assert_eq!(peak, before + BYTES);
    let expected = values(&a)
        .into_iter()
        .zip(values(&b))
        .map(|(a, b)| -(b + (a * a * b - a) / b * 3.0));
    assert!(relative_error(&result, &expected.collect::<Vec<_>>()) < 1e-6);
}

#[test]
fn a_tensor_with_another_handle_or_a_view_is_never_overwritten() {
    let device = device();
    let expected = values(&tensor(1, SHAPE, &device));
    for keep in [Tensor::clone, |x: &Tensor| x.narrow(0, 0, 64).unwrap()] {
        let x = tensor(1, SHAPE, &device);
        let kept = keep(&x);
        assert_ne!(values(&(x * 2.0).unwrap()), expected);
        assert_eq!(values(&kept), expected);
    }
    let weight = Parameter::new(&tensor(1, SHAPE, &device)).unwrap();
    no_grad(|| weight.tensor() + 1.0).unwrap();
    assert_eq!(values(&weight.tensor()), expected);
}

#[test]
fn a_gradient_passes_down_a_chain_of_activations_in_one_buffer() {
    let device = device();
    let weight = Parameter::new(&tensor(1, SHAPE, &device)).unwrap();
    let chain = (0..4).try_fold(weight.tensor(), |x, _| (x.tanh()? * 2.0)?.relu());
    let loss = (chain.unwrap() * tensor(2, SHAPE, &device))
        .unwrap()
        .sum()
        .unwrap();
    let requests = || device.allocator().stats().allocations;
    let before = requests();
    loss.backward().unwrap();
    // The seed. The product's gradient takes the place of its other factor, and goes on from there.
    assert_eq!(requests() - before, 1);
}

#[test]
fn only_a_change_of_order_counts_as_a_layout_conversion() {
    let device = device();
    let layer = Conv2d::new(3, 4, 1, &device).unwrap();
    let (row_major, before) = (
        tensor(1, &[2, 3, 5, 5], &device),
        Memory(&device).layout_conversions(),
    );
    let y = layer.forward(&row_major).unwrap();
    assert_eq!(Memory(&device).layout_conversions(), before + 1);
    let y = (y.narrow(2, 1, 3).unwrap() * tensor(2, &[4, 1, 1], &device)).unwrap();
    y.relu().unwrap().mean().unwrap().backward().unwrap();
    assert_eq!(Memory(&device).layout_conversions(), before + 1);
}

/// Multiplies by a number. Two in a row become one.
#[derive(Debug)]
struct Scale(f32);

impl Op for Scale {
    fn name(&self) -> &'static str {
        "scale"
    }

    fn plan(&self, layouts: &[Layout]) -> Result<Plan> {
        Ok(Plan::new([layouts[0].clone()]))
    }

    fn waits_for_reader(&self) -> bool {
        true
    }

    fn absorb(&self, producer: &dyn Op) -> Option<Arc<dyn Op>> {
        let Self(factor) = (producer as &dyn Any).downcast_ref()?;
        Some(Arc::new(Self(factor * self.0)))
    }

    fn launch_cpu(&self, mut launch: CpuLaunch<'_>) {
        let [out] = launch.outputs();
        (out.iter_mut().zip(launch.inputs[0])).for_each(|(out, x)| *out = x * self.0);
    }
}

#[test]
fn an_op_that_waits_is_absorbed_by_a_reader_that_can_and_launched_for_one_that_cannot() -> Result<()>
{
    let device = Device::cpu()?;
    let x = RawTensor::from_slice(&device, &[2], &[1.0_f32, 2.0])?;
    let requests = || device.allocator().stats().allocations;
    let before = requests();
    let [doubled] = device.apply(Scale(2.0), &[&x])?;
    let [sixfold] = device.apply(Scale(3.0), &[&doubled])?;
    drop(x);
    assert_eq!(sixfold.to_vec::<f32>()?, [6.0, 12.0]);
    assert_eq!(requests() - before, 1);
    assert_eq!(doubled.affine(1.0, 1.0)?.to_vec::<f32>()?, [3.0, 5.0]);
    assert_eq!(requests() - before, 3);
    Ok(())
}
