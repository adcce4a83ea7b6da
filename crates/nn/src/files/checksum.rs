//! The checksum that Plimsoll keeps in the metadata of the files that it writes.

use std::collections::BTreeMap;

use crc32fast::Hasher;
use safetensors::Dtype;

/// The metadata key under which it is kept.
pub(super) const KEY: &str = "plimsoll.crc32";

/// Covers what a file says and not how it is laid out, so a faithful copy made by another
/// safetensors writer still passes.
#[derive(Default)]
pub(super) struct Checksum<'a> {
    tensors: BTreeMap<&'a str, (Dtype, &'a [usize], u32)>,
}

impl<'a> Checksum<'a> {
    /// Adds a tensor whose bytes went through `data`.
    pub(super) fn add(&mut self, name: &'a str, dtype: Dtype, shape: &'a [usize], data: Hasher) {
        self.tensors.insert(name, (dtype, shape, data.finalize()));
    }

    /// Always eight hexadecimal digits, so that it fits the room left for it in a header.
    pub(super) fn finish(&self, metadata: &BTreeMap<String, String>) -> String {
        let mut hasher = Hasher::new();
        let mut field = |bytes: &[u8]| {
            hasher.update(&(bytes.len() as u64).to_le_bytes());
            hasher.update(bytes);
        };
        for (key, value) in metadata.iter().filter(|(key, _)| *key != KEY) {
            field(key.as_bytes());
            field(value.as_bytes());
        }
        for (name, (dtype, shape, data)) in &self.tensors {
            field(name.as_bytes());
            field(dtype.to_string().as_bytes());
            for &size in *shape {
                field(&(size as u64).to_le_bytes());
            }
            field(&data.to_le_bytes());
        }
        format!("{:08x}", hasher.finalize())
    }
}
