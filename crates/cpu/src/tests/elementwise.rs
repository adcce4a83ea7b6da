use super::*;
use crate::{Expr, Floats, FloatsMut, Formula, Function, Strided};

/// The offset of each element, in row-major order.
fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape
        .iter()
        .zip(strides)
        .fold(vec![0], |outer, (&size, &stride)| {
            outer
                .iter()
                .flat_map(|start| (0..size).map(move |i| start + i * stride))
                .collect()
        })
}

/// Strides of a permuted slice of a dense array, and that array's length.
fn random_window(shape: &[usize], dice: &mut Dice) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    if dice.pick(&[true, false]) {
        order.sort_by_cached_key(|_| dice.roll(0..=99));
    }
    let (mut strides, mut len) = (vec![0; shape.len()], 1);
    for axis in order {
        strides[axis] = len * dice.pick(&[1, 1, 1, 1, 2]);
        len = strides[axis] * (shape[axis] + dice.pick(&[0, 0, 0, 1]));
    }
    (strides, len)
}

/// Data and strides of a window with some axes broadcast, and its elements in row-major order.
fn random_input(shape: &[usize], dice: &mut Dice) -> (Vec<f32>, Vec<usize>, Vec<f64>) {
    let (mut strides, len) = random_window(shape, dice);
    strides
        .iter_mut()
        .for_each(|stride| *stride *= dice.pick(&[0, 1, 1, 1]));
    let data = dice.values(len);
    let elements = offsets(shape, &strides)
        .iter()
        .map(|&at| data[at].into())
        .collect();
    (data, strides, elements)
}

#[test]
fn any_layout_is_read_and_placed_in_row_major_order() {
    let mut dice = Dice(6);
    let shapes: [&[usize]; 9] = [
        &[],
        &[1],
        &[0],
        &[4, 0, 3],
        &[40_001],
        &[3, 2500],
        &[1500, 3],
        &[2, 19, 1, 23, 17],
        &[2, 3, 1, 2, 3, 2, 1, 3],
    ];
    for shape in shapes.into_iter().cycle().take(90) {
        let (a, a_strides, a_elements) = random_input(shape, &mut dice);
        let (b, b_strides, b_elements) = random_input(shape, &mut dice);
        let case = (shape, &a_strides, &b_strides);
        let (a, b) = (
            Strided {
                data: Floats::F32(&a),
                strides: &a_strides,
            },
            Strided {
                data: Floats::F32(&b),
                strides: &b_strides,
            },
        );
        let sums: Vec<f64> = a_elements
            .iter()
            .zip(&b_elements)
            .map(|(a, b)| a + b)
            .collect();
        verify(
            case,
            &sums,
            |_| 0,
            |cpu, out, _| cpu.map(Function::add.into(), shape, &[a, b], out.into()),
        );
        verify(
            case,
            &sums,
            |_| 0,
            |cpu, out, _| {
                cpu.map(Function::copy.into(), shape, &[a], out.into());
                cpu.map_in_place(Function::add.into(), shape, &[b], 0, out.into());
            },
        );
        verify(
            case,
            &sums,
            |_| 0,
            |cpu, out, _| {
                let negate = Function::affine.with([-1.0, 0.0]);
                cpu.map(negate, shape, &[a], out.into());
                cpu.map_in_place(Function::sub.into(), shape, &[b], 0, out.into());
                cpu.map_in_place(negate, shape, &[], 0, out.into());
                cpu.map_in_place(Function::sub.into(), shape, &[b], 1, out.into());
                cpu.map_in_place(Function::sub.into(), shape, &[b], 1, out.into());
            },
        );

        let (window, len) = random_window(shape, &mut dice);
        let mut placed = vec![0.5; len];
        offsets(shape, &window)
            .into_iter()
            .zip(a_elements)
            .for_each(|(at, a)| placed[at] = a);
        verify(
            (case, &window),
            &placed,
            |_| 0,
            |cpu, out, _| {
                cpu.fill(0.5, out);
                cpu.place(shape, a, out.into(), &window);
            },
        );
    }
}

#[test]
fn unary_functions_are_accurate_over_the_whole_range() {
    let leaky = |x: f64| if x < 0.0 { x * 0.25 } else { x };
    let references: [(Formula, &dyn Fn(f64) -> f64); 12] = [
        (Function::affine.with([2.0, -0.5]), &|x| 2.0 * x - 0.5),
        (Function::abs.into(), &f64::abs),
        (Function::sign.into(), &|x| {
            if x.abs() > 0.0 { x.signum() } else { 0.0 }
        }),
        (Function::square.into(), &|x| x * x),
        (Function::sqrt.into(), &f64::sqrt),
        (Function::exp.into(), &f64::exp),
        (Function::log.into(), &f64::ln),
        (Function::tanh.into(), &f64::tanh),
        (Function::sigmoid.into(), &|x| 1.0 / (1.0 + (-x).exp())),
        (Function::softplus.into(), &|x| {
            if x > 40.0 { x } else { x.exp().ln_1p() }
        }),
        (Function::leaky_relu.with([0.25, 0.0]), &leaky),
        (Function::leaky_relu.into(), &|x| {
            if x < 0.0 { 0.0 } else { x }
        }),
    ];
    let mut xs: Vec<f32> = (0..=u32::MAX).step_by(99_991).map(f32::from_bits).collect();
    xs.extend([
        -0.0,
        1.0,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
        f32::MAX,
        88.7,
        88.8,
        1e-45,
    ]);
    let x = Strided {
        data: Floats::F32(&xs),
        strides: &[1],
    };
    for (f, reference) in references {
        for [_, cpu, _] in CPUS.iter() {
            let out = with_garbage(xs.len(), |out| cpu.map(f, &[xs.len()], &[x], out.into()));
            for (&x, found) in xs.iter().zip(out) {
                let expected = reference(x.into()) as f32;
                let close = match expected {
                    _ if expected.is_nan() => found.is_nan(),
                    _ if expected.is_infinite() => found == expected,
                    _ => (found - expected).abs() <= 1e-6 * expected.abs() + f32::MIN_POSITIVE,
                };
                assert!(
                    close,
                    "{f:?} of {x:e} on {} is {found:e}, not {expected:e}",
                    cpu.isa()
                );
            }
        }
    }
}

#[test]
fn binary_functions_match_the_reference() {
    type Reference = fn(f64, f64) -> f64;
    let gradient = |of: Formula| Formula {
        is_gradient: true,
        ..of
    };
    let references: [(Formula, Reference); 6] = [
        (Function::sub.into(), |a, b| a - b),
        (Function::mul.into(), |a, b| a * b),
        (Function::div.into(), |a, b| a / b),
        (gradient(Function::leaky_relu.with([0.25, 0.0])), |a, b| {
            if b > 0.0 { a } else { a / 4.0 }
        }),
        (gradient(Function::tanh.into()), |a, b| a * (1.0 - b * b)),
        (gradient(Function::sigmoid.into()), |a, b| a * b * (1.0 - b)),
    ];
    let (a, b) = (Dice(7).values(1031), Dice(8).values(1031));
    for (f, reference) in references {
        let expected: Vec<f64> = a
            .iter()
            .zip(&b)
            .map(|(&a, &b)| reference(a.into(), b.into()))
            .collect();
        let [a, b] = [&a, &b].map(|data| Strided {
            data: Floats::F32(data),
            strides: &[1],
        });
        verify(
            f,
            &expected,
            |_| 0,
            |cpu, out, _| cpu.map(f, &[1031], &[a, b], out.into()),
        );
    }
}

#[test]
fn the_gradient_of_a_function_of_one_tensor_reads_its_input_or_its_result_but_not_both() {
    for function in Function::ALL {
        let mut leaves = Vec::new();
        if let [gradient] = function.definition().gradients[..] {
            gradient.for_each_leaf(&mut |leaf| leaves.push(leaf));
        }
        assert!(
            !(leaves.contains(&Expr::Input(0)) && leaves.contains(&Expr::Output)),
            "{function:?}"
        );
    }
}

#[test]
#[should_panic(expected = "overlaps itself")]
fn an_overlapping_window_is_refused() {
    let x = Strided {
        data: Floats::F32(&[1.0]),
        strides: &[0, 0],
    };
    CPUS[0][0].place(&[2, 3], x, FloatsMut::F32(&mut [0.0; 6]), &[2, 1]);
}
