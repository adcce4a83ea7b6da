use super::*;
use crate::Strided;

#[test]
fn products_match_the_reference_for_any_strides() {
    let mut dice = Dice(1);
    let mut sizes = vec![
        [0, 3, 4],
        [3, 0, 4],
        [3, 4, 0],
        [330, 270, 70],
        [9, 520, 300],
    ];
    sizes.extend((1..=70).map(|n| [n % 15 + 1, dice.roll(1..=40), n]));
    for [m, k, n] in sizes {
        let mut strides = |rows: usize, columns: usize| {
            dice.pick(&[
                [columns, 1],
                [1, rows],
                [columns + 3, 1],
                [2, 2 * rows],
                [0, 1],
                [1, 0],
            ])
        };
        let (a_strides, b_strides) = (strides(m, k), strides(k, n));
        let (a, b) = (
            dice.values(2 * m * k + 3 * m),
            dice.values(2 * k * n + 3 * k),
        );
        let term = |row: usize, column: usize, i: usize| {
            f64::from(a[row * a_strides[0] + i * a_strides[1]])
                * f64::from(b[i * b_strides[0] + column * b_strides[1]])
        };
        let expected: Vec<f64> = (0..m * n)
            .map(|at| (0..k).map(|i| term(at / n, at % n, i)).sum())
            .collect();
        let a = Strided {
            data: &a[..],
            strides: &a_strides,
        };
        let b = Strided {
            data: &b[..],
            strides: &b_strides,
        };
        verify(
            (m, k, n, a_strides, b_strides),
            &expected,
            |cpu| cpu.matmul_scratch(m, k, n),
            |cpu, out, scratch| cpu.matmul(m, k, n, a, b, out, scratch),
        );
    }
}

#[test]
fn a_row_of_a_product_does_not_depend_on_the_other_rows() {
    let (k, n, mut dice) = (300, 37, Dice(2));
    let (a, b) = (dice.values(20 * k), dice.values(k * n));
    for [_, cpu, _] in CPUS.iter() {
        let rows = |first: usize, m: usize| {
            let a = Strided {
                data: &a[first * k..],
                strides: &[k, 1],
            };
            let b = Strided {
                data: &b[..],
                strides: &[1, k],
            };
            let scratch = |cpu: &Cpu| cpu.matmul_scratch(m, k, n);
            output(cpu, m * n, scratch, |cpu, out, scratch| {
                cpu.matmul(m, k, n, a, b, out, scratch)
            })
        };
        assert_eq!(bits(&rows(0, 20)[19 * n..]), bits(&rows(19, 1)));
    }
}

#[test]
#[should_panic(expected = "reaches past 5 elements")]
fn a_short_operand_is_refused() {
    let a = Strided {
        data: &[0.0; 5][..],
        strides: &[3, 1],
    };
    CPUS[0][0].matmul(2, 3, 2, a, a, &mut [0.0; 4], &mut [0.0; 4096]);
}
