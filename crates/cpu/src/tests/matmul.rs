use super::{
    conv_case::{Pixels, Type},
    *,
};
use crate::{Factors, Floats, Matmul, Onto, Strided};

fn factors<'a>(
    data: [impl Into<Floats<'a>> + Copy; 2],
    strides: &'a [[usize; 4]; 2],
) -> Factors<'a> {
    let matrices = [0, 1].map(|side| Strided {
        data: data[side].into(),
        strides: &strides[side],
    });
    Factors {
        matrices,
        may_round: false,
    }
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
        [100, 30, 128],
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
            factors([&a[..], &b], &strides),
        );
        verify(
            (matmul, strides),
            &expected,
            |cpu| cpu.matmul_scratch(&matmul, [false; 3], false),
            |cpu, out, scratch| {
                cpu.matmul(
                    &matmul,
                    factors,
                    Onto::Bias(bias.as_deref()),
                    out.into(),
                    scratch,
                )
            },
        );
    }
}

/// The result in `f32` of factors that lie by rows or by columns.
fn product(
    cpu: &Cpu,
    [m, k, n]: [usize; 3],
    sides: [(&Pixels, bool); 2],
    of: Type,
    may_round: bool,
) -> Vec<u32> {
    let strides =
        [(sides[0].1, [m, k]), (sides[1].1, [k, n])].map(|(by_columns, [rows, columns])| {
            if by_columns {
                [0, 0, 1, rows]
            } else {
                [0, 0, columns, 1]
            }
        });
    let factors = Factors {
        may_round,
        ..factors(sides.map(|side| side.0.get()), &strides)
    };
    let (matmul, mut out) = (single([m, k, n]), Pixels::new(of, &vec![0.5; m * n]));
    let halves = [sides[0].0.get(), sides[1].0.get(), out.get()].map(Floats::is_half);
    with_garbage(cpu.matmul_scratch(&matmul, halves, may_round), |scratch| {
        cpu.matmul(&matmul, factors, Onto::Output, out.get_mut(), scratch)
    });
    bits(&out.values())
}

#[test]
fn sixteen_bits_are_widened_exactly_and_pairs_round_the_factors_and_nothing_else() {
    let mut dice = Dice(9);
    for extents @ [m, k, n] in [
        [1, 64, 64],
        [7, 33, 5],
        [50, 272, 130],
        [535, 3, 17],
        [13, 257, 530],
        [110, 600, 8],
        [3, 1, 900],
    ] {
        for by_columns in [[false, false], [false, true], [true, false], [true, true]] {
            let types =
                [0, 1, 2].map(|_| dice.pick(&[Type::F32, Type::Bf16, Type::Bf16, Type::F16]));
            let given = [(m * k, types[0]), (k * n, types[1])]
                .map(|(len, of)| Pixels::new(of, &dice.values(len)));
            let through = |of: Type| {
                given
                    .each_ref()
                    .map(|side| Pixels::new(Type::F32, &Pixels::new(of, &side.values()).values()))
            };
            for cpu in CPUS.iter().flatten() {
                let run = |sides: &[Pixels; 2], of, may_round| {
                    product(
                        cpu,
                        extents,
                        [0, 1].map(|at| (&sides[at], by_columns[at])),
                        of,
                        may_round,
                    )
                };
                let floats = |bits: Vec<u32>| Vec::from_iter(bits.into_iter().map(f32::from_bits));
                let wide = floats(run(&through(Type::F32), Type::F32, false));
                let case = (extents, by_columns, types, cpu.isa());
                assert!(
                    run(&given, types[2], false) == bits(&Pixels::new(types[2], &wide).values()),
                    "{case:?}"
                );

                let has_pairs = matches!(cpu.isa(), Isa::Wide | Isa::Avx512Bf16);
                let expected = if has_pairs {
                    floats(run(&through(Type::Bf16), Type::F32, false))
                } else {
                    wide
                };
                let error = relative_error(
                    &floats(run(&given, Type::F32, true)),
                    &Vec::from_iter(expected.into_iter().map(f64::from)),
                );
                assert!(error < 1e-6, "{case:?} is off by {error:e}");
            }
        }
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
            let scratch = |cpu: &Cpu| cpu.matmul_scratch(&matmul, [false; 3], false);
            output(cpu, m * n, scratch, |cpu, out, scratch| {
                cpu.matmul(&matmul, factors, Onto::Bias(None), out.into(), scratch)
            })
        };
        assert_eq!(bits(&rows(0, 20)[19 * n..]), bits(&rows(19, 1)));
    }
}

#[test]
#[should_panic(expected = "reaches past 5 elements")]
fn a_short_operand_is_refused() {
    let factors = factors([&[0.0_f32; 5][..]; 2], &[[0, 0, 3, 1]; 2]);
    CPUS[0][0].matmul(
        &single([2, 3, 2]),
        factors,
        Onto::Bias(None),
        (&mut [0.0_f32; 4][..]).into(),
        &mut [0.0; 4096],
    );
}

#[test]
fn pairs_take_any_strides_and_alignment() {
    let (mut dice, extents @ [m, k, n]) = (Dice(4), [51, 38, 70]);
    let data = [(); 2].map(|()| Pixels::new(Type::Bf16, &dice.values(3 * 80 * 80)));
    let choices = [
        [80, 1],
        [79, 1],
        [1, 80],
        [1, 79],
        [2, 160],
        [0, 1],
        [1, 0],
        [1, 1],
    ];
    for _ in 0..100 {
        let strides = [(); 2]
            .map(|()| dice.pick(&choices))
            .map(|[down, across]| [0, 0, down, across]);
        let data = data
            .each_ref()
            .map(|all| all.get().slice(dice.roll(0..=1)..all.get().len()));
        let at = |side: usize, row, column| {
            f64::from(data[side].at(row * strides[side][2] + column * strides[side][3]))
        };
        let expected = Vec::from_iter((0..m * n).map(|index| {
            (0..k)
                .map(|term| at(0, index / n, term) * at(1, term, index % n))
                .sum()
        }));
        let (matmul, factors) = (
            single(extents),
            Factors {
                may_round: true,
                ..factors(data, &strides)
            },
        );
        verify(
            strides,
            &expected,
            |cpu| cpu.matmul_scratch(&matmul, [true, true, false], true),
            |cpu, out, scratch| cpu.matmul(&matmul, factors, Onto::Bias(None), out.into(), scratch),
        );
    }
}
