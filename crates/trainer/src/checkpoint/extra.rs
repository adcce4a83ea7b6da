//! The program's own part of a checkpoint. JSON writes `null` for a number that is not finite, so
//! where there is one, JSON5 is saved beside it.

use plimsoll_nn::WeightFile;
use plimsoll_tensor::{Result, notice};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{from_json, to_json, unreadable, unsavable};

const JSON_KEY: &str = "extra";
const JSON5_KEY: &str = "extra_json5";
const NULL: &str = "null";

pub(super) fn metadata(extra: &impl Serialize) -> Result<Vec<(&'static str, String)>> {
    let json = to_json(extra)?;
    let json5 = (json.contains(NULL).then(|| json5::to_string(extra)))
        .transpose()
        .map_err(unsavable)?
        .filter(|text| text.contains("Infinity") || text.contains("NaN"));
    let json5 = json5.map(|text| (JSON5_KEY, text));
    Ok([(JSON_KEY, json)].into_iter().chain(json5).collect())
}

/// What [`Trainer::save`](crate::Trainer::save) was given as `extra`.
pub fn read_extra<T: DeserializeOwned>(file: &WeightFile) -> Result<T> {
    if let Some(text) = file.metadata(JSON5_KEY) {
        return json5::from_str(text).map_err(|cause| unreadable(file, JSON_KEY, cause));
    }
    from_json(file, JSON_KEY).or_else(|error| {
        let extra = with_infinities(file.metadata(JSON_KEY).unwrap_or_default()).ok_or(error)?;
        notice!(
            warn,
            "{} does not say which of infinity, -infinity and NaN it was saved with, so infinity is taken",
            file.path().display()
        );
        Ok(extra)
    })
}

/// For a file with no JSON5. Only `T` can tell a `null` that was a number from one that was `None`,
/// so each that it stops at is replaced in turn.
fn with_infinities<T: DeserializeOwned>(json: &str) -> Option<T> {
    let (mut probe, mut json5) = (json.to_owned(), json.to_owned());
    while let Err(error) = serde_json::from_str::<T>(&probe) {
        let end = error.column();
        let start = probe.get(..end)?.strip_suffix(NULL)?.len();
        // The texts stay the same length, so that places in one are places in the other.
        probe.replace_range(start..end, "     0.5");
        json5.replace_range(start..end, "Infinity");
    }
    json5::from_str(&json5).ok()
}
