//! Weight files: the network's shape is read off the tensors, and the rest off the metadata.

use std::path::Path;

use plimsoll::program::recorded_flags;
use plimsoll::{Device, Error, Module, Result, WeightFile};
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::info;

use crate::args;
use crate::network::{Hourglass, Shape};
use crate::people::People;
use crate::skeleton::{MOST_JOINTS, Skeleton};

pub const PUBLISHED_INPUT_SIZE: usize = 256;
const FIRST_TENSOR: &str = "pre.0.conv.weight";

pub struct Weights {
    file: WeightFile,
    pub shape: Shape,
    /// Files from PyTorch do not say.
    pub skeleton: Option<Skeleton>,
    input_size: Option<usize>,
}

impl Weights {
    /// The network may lie under any prefix, such as the reference's `state_dict.model.module.`.
    pub fn open(path: &Path) -> Result<Self> {
        let file = WeightFile::open(path)?;
        let foreign = |name| {
            Error::bad_file(
                path,
                format_args!("does not hold a stacked hourglass: {name} is missing or misshapen"),
            )
        };
        let prefixes = file
            .names()
            .filter_map(|name| name.strip_suffix(FIRST_TENSOR));
        let prefix = prefixes
            .min_by_key(|prefix| prefix.len())
            .ok_or_else(|| foreign(FIRST_TENSOR))?
            .to_owned();
        let file = file.within(&prefix);

        let output = |stack: usize| file.shape(&format!("outs.{stack}.conv.weight"));
        let Some(&[joints @ 1..=MOST_JOINTS, channels @ 2..=4096, 1, 1]) = output(0) else {
            return Err(foreign("outs.0.conv.weight"));
        };
        let stacks = (0..).map_while(output).count();
        let names = metadata::<Vec<String>>(&file, "joints")?.filter(|names| names.len() == joints);
        let bones = metadata(&file, "bones")?.unwrap_or_default();
        let input_size = (file
            .metadata("input_size")
            .map(args::input_size)
            .transpose())
        .map_err(|cause| Error::bad_file(path, format_args!("its input_size: {cause}")))?;
        Ok(Self {
            file,
            shape: Shape {
                stacks,
                channels,
                joints,
            },
            skeleton: names.map(|names| Skeleton::new(names, bones)),
            input_size: input_size.or_else(|| recorded_input_size(path)),
        })
    }

    /// The size asked for, or else the one that the weights were trained at.
    pub fn input_size(&self, asked: Option<usize>) -> usize {
        asked.or(self.input_size).unwrap_or_else(|| {
info!("{} does not give its input size, so it is taken to be {PUBLISHED_INPUT_SIZE}; --input-size sets another", self.path().display());
PUBLISHED_INPUT_SIZE
})
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The people, with their joints in the order of the network's outputs.
    pub fn matched(&self, people: People) -> Result<People> {
        match &self.skeleton {
            Some(skeleton) => people.with_joints_of(skeleton, self.path()),
            None => people
                .check_joints(self.shape.joints, self.path())
                .map(|()| people),
        }
    }

    pub fn network(&self, device: &Device) -> Result<Hourglass> {
        let network = Hourglass::new(self.shape, device)?;
        network.load_weights_from(&self.file)?;
        Ok(network)
    }
}

pub fn save(
    network: &Hourglass,
    skeleton: &Skeleton,
    input_size: usize,
    path: &Path,
) -> Result<()> {
    let metadata = [
        ("joints", json!(skeleton.names())),
        ("bones", json!(skeleton.bones())),
        // For other programs. This one finds the pairs from the names.
        ("flip_pairs", json!(skeleton.pairs())),
        ("input_size", json!(input_size)),
    ];
    let metadata = metadata.map(|(key, value)| (key.into(), value.to_string()));
    network.save_weights_with_metadata(path, &metadata.into())
}

/// Our own checkpoints have it among their flags.
fn recorded_input_size(path: &Path) -> Option<usize> {
    let flags = recorded_flags(path).ok()?;
    let size = flags
        .iter()
        .find_map(|flag| flag.strip_prefix("--input-size="));
    args::input_size(size?).ok()
}

fn metadata<T: DeserializeOwned>(file: &WeightFile, key: &str) -> Result<Option<T>> {
    (file.metadata(key).map(serde_json::from_str).transpose()).map_err(|cause| {
        Error::bad_file(file.path(), format_args!("cannot read its {key}: {cause}"))
    })
}
