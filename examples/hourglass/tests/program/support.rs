use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use plimsoll::WeightFile;
use plimsoll::data::{Image, Random};
pub use plimsoll_test_support::{Ending, relative_error};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TINY: &str = "--stacks 1 --channels 8 --input-size 64 --batch-size 2";
pub const DATA: &str = "--annotations people.json --images images";
pub const JOINTS: [&str; 5] = [
    "nose",
    "left_shoulder",
    "right_shoulder",
    "left_hip",
    "right_hip",
];

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/program/fixtures")
}

/// People with [`JOINTS`], one in each of the pictures `0.png` and so on.
pub fn coco(people: usize) -> Value {
    let image = |n| json!({"id": n, "file_name": format!("{n}.png"), "width": 80, "height": 72});
    let person = |n| {
        let keypoints = [40 + n, 12, 2, 52, 24, 2, 28, 24, 1, 48, 56, 2, 32, 56, 2];
        json!({"id": 100 + n, "image_id": n, "category_id": 1, "iscrowd": 0, "bbox": [20, 8, 40, 56], "keypoints": keypoints})
    };
    json!({
        "images": Vec::from_iter((0..people).map(image)),
        "annotations": Vec::from_iter((0..people).map(person)),
        "categories": [{"id": 1, "keypoints": JOINTS, "skeleton": [[2, 3], [2, 4], [3.0, 5.0]]}],
    })
}

/// The two people of the fixture `people.h5`. The second lacks the first joint.
pub fn mpii() -> Value {
    let person = |n: usize| {
        let joints = Vec::from_iter((0..16).map(|joint| [10 + 3 * joint + n, 20 + 2 * joint]));
        let flags = Vec::from_iter((0..16).map(|joint| u8::from((n, joint) != (1, 0))));
        json!({"image": format!("{n}.png"), "center": [40, 36], "scale": 0.25, "joints": joints, "joints_vis": flags})
    };
    json!([person(0), person(1)])
}

/// A folder to run in, with `people.json` and five pictures in `images`.
pub struct Workplace(TempDir);

impl Workplace {
    pub fn new() -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        (0..5).for_each(|n| place.add_picture(&format!("images/{n}.png"), [80, 72], n));
        place.write("people.json", coco(5).to_string());
        place
    }

    /// With untrained weights for these people, as `out/model.safetensors`.
    pub fn with_weights_for(people: &Value) -> Self {
        let place = Self::new();
        place.write("people.json", people.to_string());
        place.train("--steps 0").succeeds();
        place
    }

    /// With PyTorch's `checkpoint.pt`, its two pictures and their `people.json`.
    pub fn with_fixtures() -> Self {
        let place = Self::new();
        for name in [
            "checkpoint.pt",
            "people.json",
            "trainA/000.png",
            "trainB/000.png",
        ] {
            place.write(name, fs::read(fixtures().join(name)).unwrap());
        }
        place
    }

    pub fn add_picture(&self, name: &str, [width, height]: [usize; 2], key: u64) {
        let mut random = Random::new(key);
        let noise = Vec::from_iter((0..3 * width * height).map(|_| random.below(256) as u8));
        Image::from_pixels(width, height, 3, noise)
            .unwrap()
            .save(self.path(name))
            .unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn summary(&self) -> Value {
        self.json("summary.json")
    }

    pub fn tensors(&self, name: &str) -> WeightFile {
        WeightFile::open(self.path(name)).unwrap()
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hourglass"));
        command
            .current_dir(&self.0)
            .env_remove("PLIMSOLL_MEMORY_LIMIT");
        command.args(
            format!("{words} --device cpu --threads 1 --summary summary.json").split_whitespace(),
        );
        command
    }

    pub fn run(&self, words: &str) -> Ending {
        self.command(words).output().unwrap().into()
    }

    /// Trains the tiny model on `people.json`.
    pub fn train(&self, flags: &str) -> Ending {
        self.run(&format!("train --out out --no-html {DATA} {TINY} {flags}"))
    }

    pub fn eval(&self, flags: &str) -> Ending {
        self.run(&format!(
            "eval --weights out/model.safetensors {DATA} {flags}"
        ))
    }

    /// Puts this in `people.json`, and scores it.
    pub fn eval_on(&self, people: &Value) -> Ending {
        self.write("people.json", people.to_string());
        self.eval("")
    }
}
