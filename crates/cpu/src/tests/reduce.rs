use super::*;
use crate::{Floats, Matrices};

#[test]
fn sums_match_the_reference() {
    let mut dice = Dice(9);
    for [outer, len, inner] in [
        [0, 5, 3],
        [2, 0, 3],
        [2, 5, 0],
        [1, 1, 1],
        [1000, 3, 1],
        [3, 100_003, 1],
        [1, 65_536, 3],
        [2, 777, 100],
        [1, 1500, 512],
        [2, 130, 1100],
        [3, 2, 5000],
        [3, 64, 30_000],
    ] {
        let x = dice.values(outer * len * inner);
        let shape = Matrices::new([outer, len, inner]);
        let mut expected = vec![0.0; outer * shape.blocks() * inner];
        for (at, &x) in x.iter().enumerate() {
            let (matrix, row) = (at / inner / len, at / inner % len);
            expected[(matrix * shape.blocks() + row / shape.block) * inner + at % inner] +=
                0.5 * f64::from(x);
        }
        verify(
            shape,
            &expected,
            |_| 0,
            |cpu, out, _| cpu.sum(shape, 0.5, Floats::F32(&x), out),
        );
    }
}
