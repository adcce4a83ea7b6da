//! Against PyTorch's float64 results, from `tools/make_cyclegan_fixtures.py`.

use std::fs;
use std::path::PathBuf;

use plimsoll::WeightFile;
use plimsoll::data::Image;
use serde_json::{Map, Value};

use crate::support::{CHECKPOINT, Ending, Workplace, fixture, relative_error, training};

/// A folder of fixtures, and the flags that give its model.
struct Reference {
    folder: &'static str,
    flags: &'static str,
    terms: usize,
    /// Each with the number of its optimizer.
    networks: &'static [(usize, &'static str)],
}

const CYCLE_GAN: Reference = Reference {
    folder: "",
    flags: "--load_size 32 --pool_size 0",
    terms: 8,
    networks: &[(0, "G_A"), (0, "G_B"), (1, "D_A"), (1, "D_B")],
};
/// At this rate the first G_GAN shows whether the discriminator has moved before it.
const PIX2PIX: Reference = Reference {
    folder: "pix2pix",
    flags: "--model pix2pix --netG unet_64 --ngf 1 --load_size 64 --crop_size 64 --no_dropout --lr 0.002",
    terms: 4,
    networks: &[(0, "G"), (1, "D")],
};

impl Reference {
    fn file(&self, name: &str) -> PathBuf {
        fixture(self.folder).join(name)
    }

    fn expected(&self) -> WeightFile {
        WeightFile::open(self.file("expected.safetensors")).unwrap()
    }

    /// Runs the program on PyTorch's weights, and the pictures in `data`.
    fn run(&self, words: &str, data: &str) -> (Workplace, String) {
        let place = Workplace::empty().with_weights_in(&self.file("tiny"));
        let output = place
            .command(words)
            .arg("--dataroot")
            .arg(self.file(data))
            .output();
        (place, Ending::from(output.unwrap()).succeeds())
    }

    fn train(&self, steps: usize) -> Workplace {
        let flags = format!(
            "{} --continue_train --serial_batches --no_flip --steps {steps}",
            self.flags
        );
        let (place, text) = self.run(&training(&flags), "");
        assert!(text.contains("with a fresh optimizer"));
        place
    }
}

#[test]
fn the_losses_equal_pytorchs_for_two_steps() {
    for reference in [CYCLE_GAN, PIX2PIX] {
        let expected: Vec<Map<String, Value>> =
            serde_json::from_slice(&fs::read(reference.file("losses.json")).unwrap()).unwrap();
        let summary = reference.train(2).summary();
        assert_eq!(summary["steps"].as_array().unwrap().len(), 2);
        for (step, tolerance) in [(0, 1e-4), (1, 2e-2)] {
            let losses = summary["steps"][step]["losses"].as_object().unwrap();
            assert_eq!([expected[step].len(), losses.len()], [reference.terms; 2]);
            for (name, loss) in &expected[step] {
                let ratio = losses[name].as_f64().unwrap() / loss.as_f64().unwrap();
                assert!(
                    (ratio - 1.0).abs() < tolerance,
                    "step {step}, {name}: {ratio}"
                );
            }
        }
    }
}

#[test]
fn each_networks_first_gradients_and_running_statistics_equal_pytorchs() {
    for reference in [CYCLE_GAN, PIX2PIX] {
        let place = reference.train(1);
        let (ours, theirs) = (
            WeightFile::open(place.path(CHECKPOINT)).unwrap(),
            reference.expected(),
        );
        let read_all = |file: &WeightFile, names: &[&str], pattern: &str| {
            Vec::from_iter(
                names
                    .iter()
                    .flat_map(|name| file.read(&pattern.replace('*', name)).unwrap()),
            )
        };
        for (optimizer, network) in reference.networks {
            let names = theirs.names().filter(|name| name.starts_with(network));
            let (statistics, weights): (Vec<_>, Vec<_>) =
                names.partition(|name| name.contains("running"));
            // With a first beta of 0.5, the first moment is half the first gradient.
            let moments = read_all(&ours, &weights, &format!("optimizer.{optimizer}.*.mean"));
            let gradients = Vec::from_iter(moments.iter().map(|moment| 2.0 * moment));
            let error = relative_error(&gradients, &read_all(&theirs, &weights, "*"));
            assert!(error < 2e-2, "{network}: {error}");

            assert_eq!(statistics.is_empty(), reference.folder.is_empty());
            for name in statistics {
                let error = relative_error(
                    &read_all(&ours, &[name], "model.*"),
                    &theirs.read(name).unwrap(),
                );
                assert!(error < 1e-4, "{name}: {error}");
            }
        }
    }
}

fn result(place: &Workplace, phase: &str, caption: &str) -> Image {
    Image::open(place.path(&format!(
        "results/experiment_name/{phase}_latest/images/000_{caption}.png"
    )))
    .unwrap()
}

/// `expected` is by channel, from -1 to 1.
fn assert_is_rounded(picture: &Image, expected: &[f32]) {
    assert_eq!(picture.pixels().len(), expected.len());
    for (place, &byte) in picture.pixels().iter().enumerate() {
        let exact = (expected[place % 3 * expected.len() / 3 + place / 3] + 1.0) * 127.5;
        assert!((f32::from(byte) - exact).abs() < 0.51, "{byte} for {exact}");
    }
}

#[test]
fn one_generator_from_a_pth_file_draws_pytorchs_picture() {
    let words = "test --model test --model_suffix _A --preprocess none --no_dropout";
    let (place, _) = CYCLE_GAN.run(words, "trainA");
    assert_eq!(
        result(&place, "test", "real"),
        Image::open(fixture("trainA/000.png")).unwrap()
    );
    assert_is_rounded(
        &result(&place, "test", "fake"),
        &CYCLE_GAN.expected().read("fake_B").unwrap(),
    );
}

#[test]
fn a_generator_saved_from_within_wrappers_draws_the_same_picture() {
    let bare = WeightFile::open(fixture("tiny/latest_net_G_A.pth")).unwrap();
    let names = Vec::from_iter(bare.names());
    let entry = |name: &&str| {
        (
            format!("module._orig_mod.{name}"),
            bare.shape(name).unwrap().into(),
        )
    };
    let (place, entries) = (Workplace::empty(), Vec::from_iter(names.iter().map(entry)));
    let path = place.path("checkpoints/experiment_name/latest_net_G.pth");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    WeightFile::write(&path, &entries, &Default::default(), |at| {
        bare.read(names[at])
    })
    .unwrap();
    let mut command = place.command("test --model test --preprocess none --no_dropout");
    command.arg("--dataroot").arg(fixture("trainA"));
    Ending::from(command.output().unwrap()).succeeds();
    assert_is_rounded(
        &result(&place, "test", "fake"),
        &CYCLE_GAN.expected().read("fake_B").unwrap(),
    );
}

#[test]
fn a_unet_draws_pytorchs_picture_with_and_without_eval() {
    let both = Image::open(PIX2PIX.file("train/000.png")).unwrap();
    for (flag, name) in [("--no_dropout", "fake_B"), ("--eval", "eval_fake_B")] {
        let (place, _) = PIX2PIX.run(
            &format!("test --model pix2pix --phase train --crop_size 64 {flag}"),
            "",
        );
        assert_eq!(
            result(&place, "train", "real_A"),
            both.crop(0, 0, 64, 64).unwrap()
        );
        assert_eq!(
            result(&place, "train", "real_B"),
            both.crop(64, 0, 64, 64).unwrap()
        );
        assert_is_rounded(
            &result(&place, "train", "fake_B"),
            &PIX2PIX.expected().read(name).unwrap(),
        );
    }
}
