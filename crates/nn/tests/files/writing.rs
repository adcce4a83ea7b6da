use std::collections::BTreeMap;
use std::fs;

use plimsoll_nn::WeightFile;
use plimsoll_tensor::Error;
use safetensors::SafeTensors;

use crate::{counting, names_in, save_counting};

const ENTRIES: &[(&str, &[usize])] = &[("z", &[3, 20_001]), ("none", &[0]), ("a.é", &[])];

#[test]
fn what_is_written_reads_back_and_is_always_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["new/folder/1", "2"].map(|name| folder.path().join(name));
    save_counting(&first, ENTRIES).unwrap();
    save_counting(&second, ENTRIES).unwrap();
    assert!(fs::read(&first).unwrap() == fs::read(&second).unwrap());

    let file = WeightFile::open(&first).unwrap();
    file.verify().unwrap();
    assert_eq!(Vec::from_iter(file.names()), ["a.é", "none", "z"]);
    assert_eq!(file.shape("z"), Some(&[3, 20_001][..]));
    assert_eq!(file.read("z").unwrap(), counting(60_003));
    assert_eq!(file.metadata("note"), Some("\"größe\"\n"));
}

#[test]
fn a_copy_by_the_reference_library_keeps_a_valid_checksum() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    save_counting(&path, ENTRIES).unwrap();
    let bytes = fs::read(&path).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let copy = safetensors::serialize(tensors, header.metadata().clone()).unwrap();
    assert!(copy != bytes);
    fs::write(&path, copy).unwrap();
    WeightFile::open(&path).unwrap().verify().unwrap();
}

#[test]
fn a_failed_save_leaves_only_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    fs::write(&path, "old").unwrap();
    let entries = [("a".into(), vec![2]), ("b".into(), vec![2])];
    let save = |second: fn() -> _| {
        WeightFile::write(&path, &entries, &BTreeMap::new(), |index| match index {
            0 => Ok(counting(2)),
            _ => second(),
        })
    };
    for (result, cause) in [
        (save(|| Err(Error::Device("lost".into()))), "lost"),
        (save(|| Ok(counting(3))), "shape [2] but 3 values"),
        (save_counting(&path, &[("a", &[1]), ("a", &[1])]), "taken"),
        (save_counting(&path, &[("__metadata__", &[1])]), "taken"),
        (save_counting(&path, &[("a", &[usize::MAX])]), "too large"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.ends_with(cause), "{message}");
    }
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(names_in(folder.path()), ["weights"]);
}

#[test]
fn an_open_file_is_not_disturbed_by_a_save_over_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights");
    save_counting(&path, &[("a", &[5])]).unwrap();
    let old = WeightFile::open(&path).unwrap();
    save_counting(&path, &[("other", &[2, 2])]).unwrap();
    assert_eq!(old.read("a").unwrap(), counting(5));
}
