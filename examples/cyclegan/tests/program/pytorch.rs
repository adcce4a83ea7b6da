//! Against PyTorch's float64 results, from `tools/make_cyclegan_fixtures.py`.

use std::fs;

use plimsoll::WeightFile;
use plimsoll::data::Image;
use serde_json::{Map, Value};

use crate::support::{CHECKPOINT, Ending, Workplace, fixture, relative_error, training};

fn train_as_pytorch_did(steps: usize) -> Workplace {
    let place = Workplace::empty().with_pytorch_weights();
    let flags = format!(
        "--continue_train --load_size 32 --serial_batches --no_flip --pool_size 0 --steps {steps}"
    );
    let ending = Ending::from(
        place
            .command(&training(&flags))
            .arg("--dataroot")
            .arg(fixture(""))
            .output()
            .unwrap(),
    );
    assert!(ending.succeeds().contains("with a fresh optimizer"));
    place
}

#[test]
fn the_eight_losses_equal_pytorchs_for_two_steps() {
    let expected: Vec<Map<String, Value>> =
        serde_json::from_slice(&fs::read(fixture("losses.json")).unwrap()).unwrap();
    let summary = train_as_pytorch_did(2).summary();
    for (step, tolerance) in [(0, 1e-4), (1, 2e-2)] {
        assert_eq!(
            (
                expected[step].len(),
                summary["steps"][step]["losses"].as_object().unwrap().len()
            ),
            (8, 8)
        );
        for (name, loss) in &expected[step] {
            let ratio =
                summary["steps"][step]["losses"][name].as_f64().unwrap() / loss.as_f64().unwrap();
            assert!(
                (ratio - 1.0).abs() < tolerance,
                "step {step}, {name}: {ratio}"
            );
        }
    }
}

#[test]
fn each_networks_first_gradients_equal_pytorchs() {
    let place = train_as_pytorch_did(1);
    let [ours, theirs] = [place.path(CHECKPOINT), fixture("expected.safetensors")]
        .map(|path| WeightFile::open(path).unwrap());
    for (optimizer, network) in [(0, "G_A"), (0, "G_B"), (1, "D_A"), (1, "D_B")] {
        let names = || theirs.names().filter(|name| name.starts_with(network));
        // With a first beta of 0.5, the first moment is half the first gradient.
        let moments = names().flat_map(|name| {
            ours.read(&format!("optimizer.{optimizer}.{name}.mean"))
                .unwrap()
        });
        let gradients: Vec<_> = moments.map(|moment| 2.0 * moment).collect();
        let error = relative_error(
            &gradients,
            &names()
                .flat_map(|name| theirs.read(name).unwrap())
                .collect::<Vec<_>>(),
        );
        assert!(error < 2e-2, "{network}: {error}");
    }
}

#[test]
fn one_generator_from_a_pth_file_draws_pytorchs_picture() {
    let place = Workplace::empty().with_pytorch_weights();
    let mut command =
        place.command("test --model test --model_suffix _A --preprocess none --no_dropout");
    Ending::from(
        command
            .arg("--dataroot")
            .arg(fixture("trainA"))
            .output()
            .unwrap(),
    )
    .succeeds();
    let result = |name: &str| {
        Image::open(
            place
                .path("results/experiment_name/test_latest/images")
                .join(name),
        )
        .unwrap()
    };
    assert_eq!(
        result("000_real.png"),
        Image::open(fixture("trainA/000.png")).unwrap()
    );
    let expected = WeightFile::open(fixture("expected.safetensors"))
        .unwrap()
        .read("fake_B")
        .unwrap();
    for (place, &byte) in result("000_fake.png").pixels().iter().enumerate() {
        let exact = (expected[place % 3 * 32 * 32 + place / 3] + 1.0) * 127.5;
        assert!((f32::from(byte) - exact).abs() < 0.51, "{byte} for {exact}");
    }
}
