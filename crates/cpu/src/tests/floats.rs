use half::{bf16, f16};

use super::{CPUS, bits};
use crate::{Floats, FloatsMut};

/// Each 16-bit type's values, ties and the neighbours of ties, with every exponent, NaN included.
fn awkward_values() -> Vec<f32> {
    let tops = (0..1 << 20).map(|top: u32| top << 12);
    let near = tops.flat_map(|bits| [bits, bits + 1, bits + 0xfff]);
    // An odd length leaves a tail after the vectors.
    near.skip(3).map(f32::from_bits).collect()
}

#[test]
fn narrowing_rounds_as_the_half_crate_does() {
    let (values, cpu) = (awkward_values(), &CPUS[0][1]);
    let mut brains = vec![bf16::ZERO; values.len()];
    let mut halves = vec![f16::ZERO; values.len()];
    cpu.convert(Floats::F32(&values), FloatsMut::Bf16(&mut brains));
    cpu.convert(Floats::F32(&values), FloatsMut::F16(&mut halves));
    for ((&value, brain), half) in values.iter().zip(brains).zip(halves) {
        let expected = [
            bf16::from_f32_const(value).to_bits(),
            f16::from_f32_const(value).to_bits(),
        ];
        assert_eq!([brain.to_bits(), half.to_bits()], expected, "{value:e}");
        assert_eq!([brain.is_nan(), half.is_nan()], [value.is_nan(); 2]);
    }
}

#[test]
fn widening_is_exact() {
    let brains = (1..=u16::MAX).map(bf16::from_bits);
    let brains: Vec<_> = brains.filter(|value| !value.is_nan()).collect();
    let halves: Vec<_> = (1..=u16::MAX).map(f16::from_bits).collect();
    let cases: [(Floats, Vec<f32>); 2] = [
        (
            Floats::Bf16(&brains),
            brains.iter().map(|value| value.to_f32_const()).collect(),
        ),
        (
            Floats::F16(&halves),
            halves.iter().map(|value| value.to_f32_const()).collect(),
        ),
    ];
    for (floats, expected) in cases {
        let mut wide = vec![0.0; floats.len()];
        floats.widen(&mut wide);
        assert_eq!(bits(&wide), bits(&expected));
        let singly: Vec<_> = (0..floats.len()).map(|index| floats.at(index)).collect();
        assert_eq!(bits(&singly), bits(&expected));
    }
}
