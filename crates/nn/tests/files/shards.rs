use std::fs;

use plimsoll_nn::WeightFile;

use crate::{counting, save_counting};

#[test]
fn a_fault_in_an_index_or_its_shards_is_named() {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("model");
    fs::create_dir(&folder).unwrap();
    for shard in [folder.join("one"), outer.path().join("beside")] {
        save_counting(&shard, &[("a", &[2])]).unwrap();
    }
    fs::write(folder.join("pointer"), "version https://git-lfs.github.com").unwrap();
    let path = folder.join("index.json");
    let refusal = |index: &str| {
        fs::write(&path, index).unwrap();
        WeightFile::open(&path).unwrap_err().to_string()
    };
    for (shard, expected) in [
        ("two", r#"its shard "two" is missing"#),
        ("../beside", "outside its folder"),
        (
            outer.path().join("beside").to_str().unwrap(),
            "outside its folder",
        ),
        ("one", r#"its shard "one" lacks the tensor "b""#),
        ("index.json", "is JSON, not weights"),
        ("pointer", "pointer: this is a Git LFS pointer"),
    ] {
        let index = serde_json::json!({"weight_map": {"a": "one", "b": shard}});
        let message = refusal(&index.to_string());
        assert!(message.contains(expected), "{message}");
    }
    assert!(refusal(r#"{"n_layer": 12}"#).contains("not an index of shards"));
    assert!(refusal(r#"{"weight_map": {"a": "o"#).contains("cut short"));
}

#[test]
fn the_index_chooses_between_shards_and_hides_no_tensor() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    save_counting(&path("one"), &[("a", &[2]), ("b", &[1])]).unwrap();
    save_counting(&path("two"), &[("a", &[1]), ("b", &[3]), ("c", &[4])]).unwrap();
    let index = "\u{feff}\r\n{\"weight_map\": {\"a\": \"one\", \"b\": \"./two\"}}";
    fs::write(path("index"), index).unwrap();
    let file = WeightFile::open(path("index")).unwrap();
    file.verify().unwrap();
    let values = Vec::from_iter(file.names().map(|name| file.read(name).unwrap()));
    assert_eq!(values, [2, 3, 4].map(counting));
}

/// As in Hugging Face's cache.
#[cfg(unix)]
#[test]
fn an_index_and_its_shards_may_be_links() {
    let folder = tempfile::tempdir().unwrap();
    for name in [
        "model.safetensors.index.json",
        "model-00001.safetensors",
        "model-00002.safetensors",
    ] {
        let target = crate::fixture(&format!("sweep/{name}"));
        std::os::unix::fs::symlink(target, folder.path().join(name)).unwrap();
    }
    let file = WeightFile::open(folder.path().join("model.safetensors.index.json")).unwrap();
    assert_eq!(file.read("weight").unwrap(), counting(6));
}
