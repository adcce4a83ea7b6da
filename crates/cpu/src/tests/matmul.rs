use super::*;
use crate::{Floats, Matmul, Onto, Strided};

fn factors<'a>(
    data: [&'a [f32]; 2],
    strides: &'a [[usize; 4]; 2],
) -> (Strided<'a>, Strided<'a, Floats<'a>>) {
    (
        Strided {
            data: data[0],
            strides: &strides[0],
        },
        Strided {
            data: data[1].into(),
            strides: &strides[1],
        },
    )
}

fn single(extents: [usize; 3]) -> Matmul {
    Matmul {
        batch: [1, 1],
        extents,
    }
}

#[test]
fn products_match_the_reference_for_any_strides() {
    let mut dice = Dice(1);
    let mut sizes = vec![
        [0, 3, 4],
        [3, 0, 4],
        [3, 4, 0],
        [330, 270, 70],
        [541, 9, 70],
        [541, 7, 71],
        [20, 300, 90],
        [9, 520, 300],
    ];
    sizes.extend((1..=70).map(|n| [n % 15 + 1, dice.roll(1..=40), n]));
    for [m, k, n] in sizes {
        let batch = if n % 7 == 1 { [2, 3] } else { [1, 1] };
        let strides = [[m, k], [k, n]].map(|[rows, columns]| {
            let [down, across] = dice.pick(&[
                [columns, 1],
                [1, rows],
                [columns + 3, 1],
                [2, 2 * rows],
                [0, 1],
                [1, 0],
            ]);
            [dice.roll(0..=9), dice.roll(0..=9), down, across]
        });
        let [a, b] =
            [[m, k], [k, n]].map(|[rows, columns]| dice.values((2 * columns + 3) * rows + 27));
        let bias = (n % 3 == 1).then(|| dice.values(n));
        let element = |at: usize| {
            let (number, row, column) = (at / n / m, at / n % m, at % n);
            let read = |x: &[f32], strides: [usize; 4], row: usize, column: usize| {
                let index = [number / batch[1], number % batch[1], row, column];
                f64::from(
                    x[(0..4)
                        .map(|axis| index[axis] * strides[axis])
                        .sum::<usize>()],
                )
            };
            let terms =
                (0..k).map(|i| read(&a, strides[0], row, i) * read(&b, strides[1], i, column));
            terms.sum::<f64>() + bias.as_ref().map_or(0.0, |bias| bias[column].into())
        };
        let expected = Vec::from_iter((0..batch[0] * batch[1] * m * n).map(element));
        let (matmul, factors) = (
            Matmul {
                batch,
                extents: [m, k, n],
            },
            factors([&a, &b], &strides),
        );
        verify(
            (matmul, strides),
            &expected,
            |cpu| cpu.matmul_scratch(&matmul),
            |cpu, out, scratch| {
                cpu.matmul(&matmul, factors, Onto::Bias(bias.as_deref()), out, scratch)
            },
        );
    }
}

#[test]
fn a_row_of_a_product_does_not_depend_on_the_other_rows() {
    let (k, n, mut dice) = (300, 37, Dice(2));
    let (a, b) = (dice.values(20 * k), dice.values(k * n));
    let strides = [[0, 0, k, 1], [0, 0, 1, k]];
    for [_, cpu, _] in CPUS.iter() {
        let rows = |first: usize, m: usize| {
            let (matmul, factors) = (single([m, k, n]), factors([&a[first * k..], &b], &strides));
            let scratch = |cpu: &Cpu| cpu.matmul_scratch(&matmul);
            output(cpu, m * n, scratch, |cpu, out, scratch| {
                cpu.matmul(&matmul, factors, Onto::Bias(None), out, scratch)
            })
        };
        assert_eq!(bits(&rows(0, 20)[19 * n..]), bits(&rows(19, 1)));
    }
}

#[test]
#[should_panic(expected = "reaches past 5 elements")]
fn a_short_operand_is_refused() {
    let factors = factors([&[0.0; 5]; 2], &[[0, 0, 3, 1]; 2]);
    CPUS[0][0].matmul(
        &single([2, 3, 2]),
        factors,
        Onto::Bias(None),
        &mut [0.0; 4],
        &mut [0.0; 4096],
    );
}
