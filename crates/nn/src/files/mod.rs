//! Weight files, and writing that cannot leave half a file.

mod atomic;
mod checksum;
mod element;
mod pytorch;
pub(crate) mod safetensors;
mod shards;
mod source;
mod weight_file;
mod wrappers;

pub use atomic::{check_writable, write_atomically};
pub use weight_file::WeightFile;

/// As `collect`, which would compile a sort and a bulk loader for each kind of iterator.
fn sorted_map<V>(
    entries: impl Iterator<Item = (String, V)>,
) -> std::collections::BTreeMap<String, V> {
    let mut map = std::collections::BTreeMap::new();
    map.extend(entries);
    map
}
