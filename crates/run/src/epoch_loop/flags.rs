//! The flags that a checkpoint records.

use std::collections::BTreeMap;
use std::path::Path;

use plimsoll_nn::WeightFile;
use plimsoll_tensor::Result;
use serde_json::Value;

use super::Record;
use crate::earlier;
use plimsoll_trainer::read_extra;

/// The flags that a [`Course`](super::Course) recorded in a checkpoint, as words like `--lr=0.001`. Put them before
/// the user's own, and a resumed run needs none repeated.
///
/// Set clap's `args_override_self`, so that the later flag wins. A list gives a word for each
/// element, and clap adds the user's to those.
pub fn recorded_flags(checkpoint: &Path) -> Result<Vec<String>> {
    let record: Record = read_extra(&WeightFile::open(earlier::present_place(checkpoint))?)?;
    let words = record
        .flags
        .iter()
        .flat_map(|(flag, value)| words(flag, value));
    Ok(words.collect())
}

fn words(flag: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Null | Value::Bool(false) => Vec::new(),
        Value::Bool(true) => vec![format!("--{flag}")],
        Value::Array(list) => list.iter().flat_map(|item| words(flag, item)).collect(),
        value => vec![format!("--{flag}={}", spelt(value))],
    }
}

pub(super) fn by_name(flags: Value) -> BTreeMap<String, Value> {
    let mut named = BTreeMap::new();
    match flags {
        Value::Array(groups) => (groups.into_iter()).for_each(|group| named.extend(by_name(group))),
        Value::Object(group) => named.extend(group),
        _ => {}
    }
    named
}

pub(super) fn spelt(value: &Value) -> String {
    match value {
        Value::Null => "its default".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_gives_a_word_for_each_element() {
        assert_eq!(
            super::words("x", &serde_json::json!([1, "b"])),
            ["--x=1", "--x=b"]
        );
    }
}
