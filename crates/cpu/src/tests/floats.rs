use half::{bf16, f16};

use super::{CPUS, bits};
use crate::{
    Floats, FloatsMut,
    simd::{Vector, copy, for_vectors, vectorised},
};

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

#[test]
fn every_instruction_set_converts_and_pairs_alike() {
    let values = awkward_values();
    let values = Vec::from_iter(values.into_iter().step_by(7));
    let brains = Vec::from_iter(values.iter().map(|&value| bf16::from_f32_const(value)));
    let halves = Vec::from_iter(values.iter().map(|&value| f16::from_f32_const(value)));
    for [cpu, ..] in CPUS.iter() {
        for len in [0, 1, 3, 7, 15, 17, values.len()] {
            let from = values.len() - len;
            let (mut to_brains, mut to_halves) =
                (vec![bf16::ONE; len + 1], vec![f16::ONE; len + 1]);
            let [mut of_brains, mut of_halves, mut pairs] = [(); 3].map(|()| vec![1.0; len]);
            // SAFETY: every side has `len` elements.
            vectorised!(cpu, unsafe {
                copy::<V>(values[from..].as_ptr(), to_brains.as_mut_ptr(), len);
                copy::<V>(values[from..].as_ptr(), to_halves.as_mut_ptr(), len);
                copy::<V>(brains[from..].as_ptr(), of_brains.as_mut_ptr(), len);
                copy::<V>(halves[from..].as_ptr(), of_halves.as_mut_ptr(), len);
                for_vectors::<V>(len, |at, lanes| {
                    let pair = V::load_first(values[from + at..].as_ptr(), lanes)
                        .paired_with(V::load_first(values[at..].as_ptr(), lanes));
                    pair.store_first(pairs[at..].as_mut_ptr(), lanes);
                });
            });
            assert_eq!((to_brains[len], to_halves[len]), (bf16::ONE, f16::ONE));
            for at in 0..len {
                let (brain, half) = (brains[from + at], halves[from + at]);
                assert_eq!(
                    [to_brains[at].to_bits(), to_halves[at].to_bits()],
                    [brain.to_bits(), half.to_bits()]
                );
                assert_eq!(
                    [of_brains[at], of_halves[at]].map(f32::to_bits),
                    [brain.to_f32_const(), half.to_f32_const()].map(f32::to_bits)
                );
                assert_eq!(
                    pairs[at].to_bits(),
                    u32::from(brain.to_bits()) | u32::from(brains[at].to_bits()) << 16
                );
            }
        }
    }
}
