use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use plimsoll::WeightFile;
use plimsoll::data::{Image, Random};
pub use plimsoll_test_support::{Ending, relative_error};
use serde_json::Value;
use tempfile::TempDir;

/// The shape of the fixtures' networks.
pub const TINY: &str =
    "--ngf 4 --ndf 2 --netG resnet_2blocks --load_size 36 --crop_size 32 --threads 2";
pub const CHECKPOINT: &str = "checkpoints/experiment_name/latest_checkpoint.safetensors";

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/program/fixtures")
        .join(name)
}

/// A folder to run in.
pub struct Workplace(TempDir);

impl Workplace {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `count` pictures in each folder of `data`.
    pub fn with_pictures(count: usize) -> Self {
        let place = Self::empty();
        for (key, folder) in (0..)
            .step_by(1000)
            .zip(["trainA", "trainB", "testA", "testB"])
        {
            (0..count).for_each(|n| {
                place.add_picture(&format!("data/{folder}/{n:03}.png"), 40, 44, key + n as u64)
            });
        }
        place
    }

    pub fn add_picture(&self, name: &str, width: usize, height: usize, key: u64) {
        let mut random = Random::new(key);
        let coarse =
            Image::from_pixels(5, 5, 3, (0..75).map(|_| random.below(256) as u8).collect())
                .unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        coarse
            .resize(width, height)
            .unwrap()
            .save(self.path(name))
            .unwrap();
    }

    /// Puts PyTorch's tiny networks where the default experiment is looked for.
    pub fn with_pytorch_weights(self) -> Self {
        self.with_weights_in(&fixture("tiny"))
    }

    pub fn with_weights_in(self, folder: &Path) -> Self {
        let experiment = self.path("checkpoints/experiment_name");
        fs::create_dir_all(&experiment).unwrap();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), experiment.join(entry.file_name())).unwrap();
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &str) -> Command {
        self.in_here(Command::new(env!("CARGO_BIN_EXE_cyclegan")), words)
    }

    /// The program after a shell command such as `ulimit`.
    #[cfg(unix)]
    pub fn command_after(&self, setup: &str, words: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!(r#"{setup}; exec "$0" "$@""#),
            env!("CARGO_BIN_EXE_cyclegan"),
        ]);
        self.in_here(shell, words)
    }

    fn in_here(&self, mut command: Command, words: &str) -> Command {
        command
            .args(words.split_whitespace())
            .current_dir(self.path(""))
            .env_remove("PLIMSOLL_MEMORY_LIMIT");
        command.args(["--device", "cpu"]);
        command
    }

    pub fn run(&self, words: &str) -> Ending {
        self.command(words).output().unwrap().into()
    }

    /// Trains the tiny model on `data`.
    pub fn train(&self, flags: &str) -> Ending {
        self.run(&training(flags))
    }

    pub fn summary(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("summary.json")).unwrap()).unwrap()
    }

    /// The tensors of the latest checkpoint whose names pass.
    pub fn saved(&self, passes: impl Fn(&str) -> bool) -> Vec<f32> {
        let file = WeightFile::open(self.path(CHECKPOINT)).unwrap();
        file.verify().unwrap();
        let values: Vec<_> = file
            .names()
            .filter(|name| passes(name))
            .flat_map(|name| file.read(name).unwrap())
            .collect();
        assert!(!values.is_empty());
        values
    }
}

pub fn training(flags: &str) -> String {
    format!("train --dataroot data --summary summary.json {TINY} {flags}")
}
