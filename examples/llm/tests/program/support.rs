//! A folder to work in, with a tiny model and its data. The tests of the source and of other devices use it too.
#![allow(dead_code)]

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

pub const FAMILIES: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../examples/llm/tests/fixtures")
        .join(name)
}

pub fn smollm2() -> PathBuf {
    let models = std::env::var_os("PLIMSOLL_TEST_MODELS").expect("PLIMSOLL_TEST_MODELS is not set");
    Path::new(&models).join("HuggingFaceTB/SmolLM2-135M-Instruct")
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// What transformers and peft give.
pub fn expected(name: &str) -> Value {
    read_json(fixture(name).join("expected.json"))
}

pub fn numbers(list: &Value) -> Vec<f64> {
    Vec::from_iter(
        list.as_array()
            .unwrap()
            .iter()
            .map(|number| number.as_f64().unwrap()),
    )
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let most = found
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).abs())
        .max_by(f64::total_cmp)
        .unwrap();
    println!("they differ by up to {most:.1e}");
    assert!(
        most <= tolerance,
        "{most}: {:?} and {:?}",
        &found[..found.len().min(10)],
        &expected[..found.len().min(10)]
    );
}

pub fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from)
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_file())
    {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// Fills a folder with `model`, `adapter` and `data.jsonl`.
pub fn furnish(folder: &Path, family: &str) {
    for part in [family, "bytes"] {
        copy_files(&fixture(part), &folder.join("model"));
    }
    copy_files(&fixture(family).join("adapter"), &folder.join("adapter"));
    fs::copy(fixture("data.jsonl"), folder.join("data.jsonl")).unwrap();
}

pub fn losses_in(summary: &Value) -> Vec<f64> {
    Vec::from_iter(
        summary["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["losses"]["loss"].as_f64().unwrap()),
    )
}

pub struct Workplace(pub TempDir);

impl Workplace {
    pub fn with(family: &str) -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        furnish(place.0.path(), family);
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Sets keys of a JSON file.
    pub fn edit(&self, name: &str, changes: &Value) {
        let mut file = read_json(self.path(name));
        file.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        self.write(name, file.to_string());
    }

    pub fn summary(&self) -> Value {
        read_json(self.path("summary.json"))
    }
}
