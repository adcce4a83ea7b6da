use plimsoll::WeightFile;

use crate::op_table::{Arrangement, TABLES, cases, numbers, output_weights, relative_error};
use crate::support::{device, fixture};

const ARRANGEMENTS: [Arrangement; 2] = [Arrangement::Dense, Arrangement::Strided];

#[test]
fn every_op_and_gradient_equals_pytorch() {
    let device = device();
    let cases = TABLES
        .iter()
        .flat_map(|&(table, cases)| cases.iter().map(move |case| (table, case)));
    // Dropout's mask is ours alone; it has tests of its own.
    for (table, case) in cases.filter(|(_, case)| !case.name.contains("dropout")) {
        let pytorch = WeightFile::open(fixture(&format!("ops-{table}.safetensors"))).unwrap();
        for arrangement in ARRANGEMENTS {
            let outcome = case.run(&case.inputs(), arrangement, &device).unwrap();
            let gradients = outcome
                .gradients
                .iter()
                .enumerate()
                .map(|(place, values)| (format!("gradient.{place}"), values));
            for (part, values) in gradients.chain([("output".into(), &outcome.output)]) {
                let error = relative_error(
                    values,
                    &pytorch.read(&format!("{}.{part}", case.name)).unwrap(),
                );
                assert!(
                    error < 2e-5,
                    "{} {part}, {arrangement:?}: {error}",
                    case.name
                );
            }
        }
    }
}

#[test]
fn every_gradient_equals_finite_differences() {
    const NUDGE: f32 = 1e-3;
    let dot = |a: &[f32], b: &[f32]| {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum::<f64>()
    };
    let device = device();
    for (case, arrangement) in
        cases().flat_map(|case| ARRANGEMENTS.map(|arrangement| (case, arrangement)))
    {
        let inputs = case.inputs();
        let gradients = case.run(&inputs, arrangement, &device).unwrap().gradients;
        for (place, gradient) in gradients.iter().enumerate() {
            let direction = numbers(99, gradient.len());
            let loss_at = |distance: f32| {
                let mut moved = inputs.clone();
                moved[place]
                    .iter_mut()
                    .zip(&direction)
                    .for_each(|(value, step)| *value += distance * step);
                let output = case.run(&moved, arrangement, &device).unwrap().output;
                dot(&output, &output_weights(output.len()))
            };
            let measured = (loss_at(NUDGE) - loss_at(-NUDGE)) / f64::from(2.0 * NUDGE);
            // The slope along a random direction is about as large as the gradient's norm.
            let error =
                (measured - dot(gradient, &direction)).abs() / dot(gradient, gradient).sqrt();
            assert!(
                error < 1e-2,
                "{} input {place}, {arrangement:?}: {error}",
                case.name
            );
        }
    }
}
