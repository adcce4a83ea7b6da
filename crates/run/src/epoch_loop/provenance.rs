//! What a checkpoint knows of the data that it was trained on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crc32c::{crc32c, crc32c_append};
use plimsoll_data::ImageFolder;
use plimsoll_tensor::{Error, Result};
use serde::{Deserialize, Serialize};
use tracing::warn;

/// So many of a folder's pictures are known by their content, and by so many bytes of each.
const SAMPLED_PICTURES: usize = 32;
const SAMPLED_BYTES: u64 = 256 << 10;

/// Describes the data of a [`Course`](super::Course), so that resuming can tell what has changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Provenance {
    labels: BTreeMap<String, Vec<String>>,
    parts: BTreeMap<String, Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Part {
    samples: usize,
    checksum: u32,
    /// Checksums of a few pictures, chosen by name so that most stay as others come and go.
    sampled: Vec<u32>,
}

impl Provenance {
    /// What the model's inputs or outputs stand for, in order, such as `"joints"` or `"classes"`.
    /// Resuming with others is refused.
    #[must_use]
    pub fn labels(mut self, kind: &str, labels: &[impl ToString]) -> Self {
        let labels = labels.iter().map(ToString::to_string);
        self.labels.insert(kind.into(), labels.collect());
        self
    }

    /// A part of the data, as bytes that tell each sample from others. Resuming names a change.
    #[must_use]
    pub fn samples(
        mut self,
        part: &str,
        samples: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        self.parts.insert(part.into(), Part::of(samples));
        self
    }

    /// A part of the data that is a folder, known by its files' names and the content of a few.
    /// Resuming names a change, and refuses pictures that were another part's.
    #[must_use]
    pub fn pictures(mut self, part: &str, folder: &ImageFolder) -> Self {
        let name = |index| {
            let parts = folder.path(index).iter().skip(folder.root().iter().count());
            Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/")
        };
        let indices = 0..folder.len();
        let mut chosen =
            Vec::from_iter((indices.clone()).map(|index| (crc32c(name(index).as_bytes()), index)));
        chosen.sort_unstable();
        let sampled = chosen.into_iter().take(SAMPLED_PICTURES);
        let sampled = sampled.filter_map(|(_, index)| checksum_of(folder.path(index)).ok());
        let known = Part {
            sampled: sampled.collect(),
            ..Part::of(indices.map(name))
        };
        self.parts.insert(part.into(), known);
        self
    }

    pub(super) fn check_against(&self, before: &Self, checkpoint: &Path) -> Result<()> {
        if let Some(change) = self.relabelling(before).or_else(|| self.swap(before)) {
            return Err(Error::bad_file(
                checkpoint,
                format_args!(
                    "{change}, so going on would relabel what it has learnt; restore the data, or start a new run from its weights"
                ),
            ));
        }
        for (name, now) in &self.parts {
            if let Some(before) = before.parts.get(name).filter(|&before| before != now) {
                let [now, before] = [now.samples, before.samples];
                warn!(
                    "{name} has changed since the checkpoint: it had {before} samples, and has {now}"
                );
            }
        }
        Ok(())
    }

    fn relabelling(&self, before: &Self) -> Option<String> {
        self.labels.iter().find_map(|(kind, now)| {
            let before = before.labels.get(kind)?;
            let mut places = 0..now.len().max(before.len());
            let place = places.find(|&place| now.get(place) != before.get(place))?;
            let [now, before] =
                [now, before].map(|labels| labels.get(place).map_or("nothing", String::as_str));
            Some(format!(
                "its {kind} had {before} in place {place}, where the data now has {now}"
            ))
        })
    }

    fn swap(&self, before: &Self) -> Option<String> {
        self.parts.iter().find_map(|(name, now)| {
            let shared = |part: &Part| {
                let sampled = now.sampled.iter();
                sampled.filter(|sum| part.sampled.contains(sum)).count()
            };
            let own = shared(before.parts.get(name)?);
            let (other, _) = before.parts.iter().find(|(_, part)| shared(part) > own)?;
            Some(format!("{name} now has the pictures that were its {other}"))
        })
    }
}

impl Part {
    fn of(samples: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let add = |(count, sum), bytes: &[u8]| {
            (count + 1, crc32c_append(sum, &crc32c(bytes).to_le_bytes()))
        };
        let (samples, checksum) =
            (samples.into_iter()).fold((0, 0), |sums, sample| add(sums, sample.as_ref()));
        Self {
            samples,
            checksum,
            sampled: Vec::new(),
        }
    }
}

fn checksum_of(path: &Path) -> io::Result<u32> {
    let file = File::open(path)?;
    let mut bytes = Vec::from(file.metadata()?.len().to_le_bytes());
    file.take(SAMPLED_BYTES).read_to_end(&mut bytes)?;
    Ok(crc32c(&bytes))
}
