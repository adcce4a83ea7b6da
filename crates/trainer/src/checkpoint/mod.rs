//! One safetensors file with all that a run needs to go on. `docs/checkpoints.md` has the format.

pub(crate) mod extra;
mod resume;
mod save;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use plimsoll_nn::{Inventory, WeightFile};
use plimsoll_tensor::{Counter, DType, Error, Parameter, RawTensor, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Trainer;
use crate::loss_scale::LossScale;
use crate::optim::{Progress, Slot};
use crate::recovery::Recovery;

const VERSION_KEY: &str = "plimsoll_checkpoint";
/// A checkpoint that refers to no weights is of the first format, which earlier releases read too.
const VERSIONS: [&str; 2] = ["1", "2"];
const TRAINER_KEY: &str = "trainer";

/// The trainer's state other than tensors.
#[derive(Serialize, Deserialize)]
struct Saved {
    seed: u64,
    steps: u64,
    optimizers: Vec<SavedOptimizer>,
    stash_lengths: BTreeMap<String, usize>,
    /// The type of each stashed tensor that is not `f32`, by its name in the file.
    #[serde(default)]
    stash_types: BTreeMap<String, StashType>,
    recovery: Recovery,
    memory_limit: u64,
    loss_scale: Option<LossScale>,
    /// The checksum of each parameter that the file does not hold, by its path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    frozen: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StashType {
    Bf16,
    F16,
    I64,
    Bool,
}

impl StashType {
    fn of(dtype: DType) -> Option<Self> {
        let all = [Self::Bf16, Self::F16, Self::I64, Self::Bool];
        all.into_iter().find(|known| known.dtype() == dtype)
    }

    fn dtype(self) -> DType {
        match self {
            Self::Bf16 => DType::Bf16,
            Self::F16 => DType::F16,
            Self::I64 => DType::I64,
            Self::Bool => DType::Bool,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SavedOptimizer {
    /// Adam, where it is missing.
    algorithm: Option<String>,
    #[serde(default)]
    plateau: Progress,
    learning_rate: f64,
    steps: u64,
    /// By the parameter's path in the model.
    updates: BTreeMap<String, u64>,
}

impl SavedOptimizer {
    fn updates_of(&self, path: &str) -> u64 {
        self.updates.get(path).copied().unwrap_or_default()
    }
}

impl Trainer {
    /// For each optimizer, its parameters' paths in the model.
    fn slot_paths(&self, model: &Inventory) -> Result<Vec<Vec<String>>> {
        (self.optimizers.values())
            .try_for_each(|optimizer| optimizer.check_unswapped("save or resume a checkpoint"))?;
        let paths: HashMap<_, _> = model
            .parameters
            .iter()
            .map(|(path, parameter)| (parameter.cell().id(), path))
            .collect();
        let path_of = |parameter: &Parameter| match paths.get(&parameter.cell().id()) {
            Some(&path) => Ok(path.clone()),
            None => Err(Error::Input(format!(
                "parameter {} is being trained, but is not part of the model given for the checkpoint",
                parameter.cell().label().path()
            ))),
        };
        self.optimizers
            .values()
            .map(|optimizer| optimizer.parameters().map(path_of).collect())
            .collect()
    }

    /// The parameters, and the state of the slots that are wanted, by optimizer and path.
    fn learnt_tensors(
        &self,
        model: &Inventory,
        slot_paths: &[Vec<String>],
        is_wanted: impl Fn((usize, &str)) -> bool,
    ) -> Vec<(String, RawTensor)> {
        let mut tensors = values(&model.parameters);
        for (number, (optimizer, paths)) in self.optimizers.values().zip(slot_paths).enumerate() {
            let slots = optimizer.slots.iter().map(Slot::kept).zip(paths);
            for (kept, path) in slots.filter(|(_, path)| is_wanted((number, path))) {
                tensors.extend(
                    kept.map(|(kind, tensor)| (state_name(number, path, kind), tensor.clone())),
                );
            }
        }
        tensors
    }
}

fn values(cells: &[(String, Parameter)]) -> Vec<(String, RawTensor)> {
    Vec::from_iter(
        cells
            .iter()
            .map(|(path, cell)| (parameter_name(path), cell.cell().value())),
    )
}

fn counters(model: &Inventory) -> Vec<(String, Counter)> {
    let counters = model.counters.iter();
    counters
        .map(|(path, counter)| (parameter_name(path), counter.clone()))
        .collect()
}

fn parameter_name(path: &str) -> String {
    format!("model.{path}")
}

fn state_name(optimizer: usize, path: &str, kind: &str) -> String {
    format!("optimizer.{optimizer}.{path}.{kind}")
}

fn stash_name(path: &str, place: usize) -> String {
    format!("stash.{path}.{place}")
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(unsavable)
}

fn from_json<T: DeserializeOwned>(file: &WeightFile, key: &str) -> Result<T> {
    serde_json::from_str(file.metadata(key).unwrap_or_default())
        .map_err(|cause| unreadable(file, key, cause))
}

fn unsavable(cause: impl Display) -> Error {
    Error::Input(format!("cannot put this in a checkpoint: {cause}"))
}

fn unreadable(file: &WeightFile, key: &str, cause: impl Display) -> Error {
    Error::bad_file(
        file.path(),
        format_args!("cannot read the checkpoint's {key} state: {cause}"),
    )
}
