//! The index of a model that is saved in several files, such as `model.safetensors.index.json`.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::fs::File;
use std::io::BufReader;
use std::path::{Component, Path};

use plimsoll_tensor::{Error, Result};
use serde_json::Value;

use super::source::{Opened, Source};

/// The shards, and which of them holds each tensor.
pub(super) fn open(path: &Path, index: File) -> Result<(Vec<Source>, BTreeMap<String, usize>)> {
    let bad = |cause: Arguments| Error::bad_file(path, cause);
    let mut index: Value = serde_json::from_reader(BufReader::new(index))
        .map_err(|cause| bad(format_args!("this JSON is damaged or cut short ({cause})")))?;
    let listed: BTreeMap<String, String> = (index.get_mut("weight_map"))
        .and_then(|map| serde_json::from_value(map.take()).ok())
        .filter(|map: &BTreeMap<_, _>| !map.is_empty())
        .ok_or_else(|| {
            bad(format_args!(
                "this is JSON, but not an index of shards, whose \"weight_map\" gives each tensor's file"
            ))
        })?;
    let (mut shards, mut homes) = (Vec::new(), BTreeMap::new());
    let mut file_names = Vec::from_iter(listed.values());
    file_names.sort_unstable();
    file_names.dedup();
    for file_name in file_names {
        // Links are followed, since Hugging Face's cache is made of them.
        let mut parts = Path::new(file_name).components();
        if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(bad(format_args!(
                "its shard {file_name:?} is outside its folder"
            )));
        }
        let shard_path = path.with_file_name(file_name);
        if shard_path.try_exists().is_ok_and(|exists| !exists) {
            return Err(bad(format_args!(
                "its shard {file_name:?} is missing from its folder"
            )));
        }
        let Opened::Tensors(shard) = Source::open(&shard_path)? else {
            return Err(bad(format_args!(
                "its shard {file_name:?} is JSON, not weights"
            )));
        };
        let mut promised = listed.iter().filter(|(_, home)| *home == file_name);
        if let Some((name, _)) = promised.find(|(name, _)| shard.shape(name).is_none()) {
            return Err(bad(format_args!(
                "its shard {file_name:?} lacks the tensor {name:?}"
            )));
        }
        // A tensor that the index leaves out is still part of the model.
        for name in shard.names() {
            if listed.get(name).is_none_or(|home| home == file_name)
                && homes.insert(name.clone(), shards.len()).is_some()
            {
                return Err(bad(format_args!(
                    "it does not say which shard's {name:?} is meant"
                )));
            }
        }
        shards.push(shard);
    }
    Ok((shards, homes))
}
