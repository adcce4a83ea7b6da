//! A user's CUDA kernel goes through NVRTC and the driver like ours.
#![allow(unsafe_code)]

use plimsoll::ops::{Arrays, CudaKernel, Kernel};
use plimsoll::{DType, Device, Result, Tensor};

use crate::control::count;
use crate::learner::options;
use crate::machine::{machine, on};

#[derive(Debug)]
struct Blend(Option<&'static str>);

impl Kernel for Blend {
    fn name(&self) -> &'static str {
        "blend"
    }

    fn output_shape(&self, shapes: &[&[usize]]) -> Result<Vec<usize>> {
        assert_eq!(shapes, [shapes[0]; 2]);
        Ok(shapes[0].to_vec())
    }

    fn run(&self, Arrays { inputs, output, .. }: Arrays<'_>) {
        for (out, (a, b)) in output.iter_mut().zip(inputs[0].iter().zip(inputs[1])) {
            *out += a + 0.25 * (b - a);
        }
    }

    fn cuda(&self, shapes: &[&[usize]]) -> Option<CudaKernel> {
        let count = shapes[0].iter().product();
        // SAFETY: the kernel takes these arguments, and all three arrays have `count` elements.
        let kernel = unsafe { CudaKernel::new(self.0?, "blend_of_user", count) };
        Some(kernel.size(count).number(0.25))
    }
}

fn blend(source: Option<&'static str>, device: &Device) -> Result<Vec<f32>> {
    let values: Vec<_> = (0..900_u16).map(f32::from).collect();
    let a = Tensor::from_slice(&values, &[30, 30], device)?;
    let b = a.permute(&[1, 0])?.to_dtype(DType::F16)?;
    Tensor::from_kernel(Blend(source), &[&a, &b])?.to_vec()
}

#[test]
fn a_users_kernel_equals_its_cpu_twin_and_a_missing_or_broken_one_is_named() {
    on([machine()], || {
        let (card, cpu) = (Device::open(&options(0)).unwrap(), Device::cpu().unwrap());
        let source = Some(include_str!("own_kernel.cu"));
        for _ in 0..2 {
            assert_eq!(blend(source, &card).unwrap(), blend(None, &cpu).unwrap());
        }
        assert_eq!(count("kernel blend_of_user"), 2);
        let refusal = |source| blend(source, &card).unwrap_err().to_string();
        assert!(refusal(None).starts_with("blend: it has no CUDA kernel"));
        assert!(refusal(Some("int x = nowhere;")).contains("\"nowhere\" is undefined"));
    });
}
