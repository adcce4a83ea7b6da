//! Reading and writing weight files. `tools/make_weight_fixtures.py` makes the fixtures.

mod atomic;
mod damaged;
mod reading;
mod shards;
mod streaming;
mod sweep;
mod wrappers;
mod writing;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_nn::WeightFile;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/files/fixtures/{name}"))
}

/// Saves tensors in which each value is its own position.
fn save_counting(path: &Path, entries: &[(&str, &[usize])]) -> plimsoll_tensor::Result<()> {
    let entries: Vec<_> = (entries.iter())
        .map(|(name, shape)| (name.to_string(), shape.to_vec()))
        .collect();
    let metadata = BTreeMap::from([("note".into(), "\"größe\"\n".into())]);
    WeightFile::write(path, &entries, &metadata, |index| {
        Ok(counting(entries[index].1.iter().product()))
    })
}

fn counting(len: usize) -> Vec<f32> {
    (0..len).map(|value| value as f32).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = (fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}
