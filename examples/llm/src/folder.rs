//! A folder of Hugging Face's files, and the settings in them.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use plimsoll::program::write_atomically;
use plimsoll::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The largest tokenizers are a quarter of this.
const MOST_MIB: u64 = 128;

/// UTF-8, or UTF-16 with its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let (bad, mut text) = (|cause| Error::bad_file(path, cause), String::new());
    let decoder = DecodeReaderBytes::new(File::open(path).map_err(bad)?);
    match decoder
        .take(MOST_MIB << 20)
        .read_to_string(&mut text)
        .map_err(bad)? as u64
    {
        len if len < MOST_MIB << 20 => Ok(text.trim_start_matches('\u{feff}').into()),
        _ => Err(Error::bad_file(
            path,
            format_args!("is over {MOST_MIB} MiB"),
        )),
    }
}

pub fn write_json(path: &Path, value: &Value) -> Result<()> {
    write_atomically(path, |out| writeln!(out, "{value:#}"))
}

/// A JSON object whose keys are taken out as they are understood, so that none is ignored.
#[derive(Clone)]
pub struct Settings {
    path: PathBuf,
    pub keys: Map<String, Value>,
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        let keys = serde_json::from_str(&read_text(path)?)
            .map_err(|cause| Error::bad_file(path, cause))?;
        Ok(Self {
            path: path.into(),
            keys,
        })
    }

    /// A file that is missing has no keys.
    pub fn read_if_present(path: &Path) -> Result<Self> {
        match path.exists() {
            true => Self::read(path),
            false => Ok(Self {
                path: path.into(),
                keys: Map::new(),
            }),
        }
    }

    /// `None` if it is missing or null.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.keys.remove(key).unwrap_or_default();
        serde_json::from_value(value.clone())
            .map_err(|cause| self.bad(format_args!("its {key} is {value} ({cause})")))
    }

    pub fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?
            .ok_or_else(|| self.bad(format_args!("it has no {key}")))
    }

    /// The settings in an object of their own.
    pub fn take_object(&mut self, key: &str) -> Result<Option<Self>> {
        Ok(self.take(key)?.map(|keys| Self {
            path: self.path.clone(),
            keys,
        }))
    }

    /// Refuses by name whatever is left, unless it is null or `is_harmless`.
    pub fn finish(self, is_harmless: impl Fn(&str, &Value) -> bool) -> Result<()> {
        let left = self
            .keys
            .iter()
            .filter(|(key, value)| !value.is_null() && !is_harmless(key, value));
        match Vec::from_iter(left.map(|(key, value)| format!("{key} = {value}"))).join(", ") {
            left if left.is_empty() => Ok(()),
            left => Err(self.bad(format_args!("llm does not support {left}"))),
        }
    }

    pub fn bad(&self, cause: impl Display) -> Error {
        Error::bad_file(&self.path, cause)
    }
}
