//! One safetensors file with all that a run needs to go on. `docs/checkpoints.md` has the format.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use plimsoll_autograd::{Counter, Parameter};
use plimsoll_nn::{Module, TensorFile, Walk, WeightFile, some_of};
use plimsoll_tensor::{DType, Error, RawTensor, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Trainer;
use crate::loss_scale::LossScale;
use crate::optim::{Progress, Slot};
use crate::recovery::Recovery;

const VERSION_KEY: &str = "plimsoll_checkpoint";
const VERSION: &str = "1";
const TRAINER_KEY: &str = "trainer";
pub(crate) const EXTRA_KEY: &str = "extra";

/// The trainer's state other than tensors.
#[derive(Serialize, Deserialize)]
struct Saved {
    seed: u64,
    steps: u64,
    optimizers: Vec<SavedOptimizer>,
    stash_lengths: BTreeMap<String, usize>,
    /// The type of each stashed tensor that is not `f32`, by its name in the file.
    #[serde(default)]
    stash_types: BTreeMap<String, HalfType>,
    recovery: Recovery,
    memory_limit: u64,
    loss_scale: Option<LossScale>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum HalfType {
    Bf16,
    F16,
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
    /// Saves the model's parameters, buffers and [stashes](plimsoll_autograd::Stash), the optimizers,
    /// the step count and the random state, with `extra` for your own, such as the place in the data.
    ///
    /// The file is replaced atomically, and saving takes no memory from the device.
    pub fn save(
        &self,
        path: impl AsRef<Path>,
        model: &impl Module,
        extra: &impl Serialize,
    ) -> Result<()> {
        self.check_whole()?;
        let model = Walk::over(model);
        let slot_paths = self.slot_paths(&model)?;
        let mut tensors = self.fixed_tensors(&model, &slot_paths, |_| true);
        let mut stash_lengths = BTreeMap::new();
        for (path, stash) in &model.stashes {
            let kept = stash.get();
            stash_lengths.insert(path.clone(), kept.len());
            tensors.extend(
                kept.iter()
                    .enumerate()
                    .map(|(place, tensor)| (stash_name(path, place), tensor.raw().clone())),
            );
        }
        let half_type = |(name, tensor): &(String, RawTensor)| match tensor.dtype() {
            DType::Bf16 => Some((name.clone(), HalfType::Bf16)),
            DType::F16 => Some((name.clone(), HalfType::F16)),
            _ => None,
        };
        let optimizers = self
            .optimizers
            .values()
            .zip(slot_paths)
            .map(|(optimizer, paths)| SavedOptimizer {
                algorithm: Some(optimizer.algorithm().into()),
                plateau: optimizer.progress,
                learning_rate: optimizer.base_rate(),
                steps: optimizer.steps,
                updates: paths
                    .into_iter()
                    .zip(optimizer.slots.iter().map(|slot| slot.updates))
                    .collect(),
            });
        let saved = Saved {
            seed: self.seed,
            steps: self.steps,
            optimizers: optimizers.collect(),
            stash_lengths,
            stash_types: tensors.iter().filter_map(half_type).collect(),
            recovery: self.training.clone(),
            memory_limit: self.device.allocator().limit() as u64,
            loss_scale: self.loss_scale,
        };
        let metadata = [
            (VERSION_KEY, VERSION.into()),
            (TRAINER_KEY, to_json(&saved)?),
            (EXTRA_KEY, to_json(extra)?),
        ];
        WeightFile::write_tensors(
            path.as_ref(),
            &tensors,
            &counters(&model),
            &metadata.map(|(key, text)| (key.into(), text)).into(),
        )
    }

    /// Restores what [`save`](Self::save) wrote, and returns its `extra`. Build the model and add
    /// the optimizers first, as for a fresh run; later steps then have the same bits as if the run
    /// had never stopped.
    ///
    /// A damaged file, or one of another model, is refused before anything changes.
    pub fn resume<T: DeserializeOwned>(
        &mut self,
        path: impl AsRef<Path>,
        model: &impl Module,
    ) -> Result<T> {
        if let Some(team) = &mut self.team {
            team.before_resuming()?;
        }
        let file = WeightFile::open(path)?;
        file.verify()?;
        check_version(&file)?;
        let (saved, extra): (Saved, T) =
            (from_json(&file, TRAINER_KEY)?, from_json(&file, EXTRA_KEY)?);
        let model = Walk::over(model);
        let slot_paths = self.slot_paths(&model)?;
        self.start_saved_slots(&file, &saved, &slot_paths)?;
        self.check_fits(&file, &saved, &model, &slot_paths)?;

        self.is_poisoned = true;
        self.restore(&file, saved, &model, &slot_paths)
            .map_err(|error| {
                error.context(format_args!("resuming from {}", file.path().display()))
            })?;
        self.is_poisoned = false;
        Ok(extra)
    }

    /// A parameter that is frozen now may have been trained before. Its state needs a place.
    fn start_saved_slots(
        &mut self,
        file: &WeightFile,
        saved: &Saved,
        slot_paths: &[Vec<String>],
    ) -> Result<()> {
        let optimizers = self.optimizers.values_mut().zip(&saved.optimizers);
        for ((optimizer, saved), paths) in optimizers.zip(slot_paths) {
            let (before, now) = (
                saved.algorithm.as_deref().unwrap_or("Adam"),
                optimizer.algorithm(),
            );
            if before != now {
                return Err(Error::bad_file(
                    file.path(),
                    format_args!("was trained with {before}, and cannot go on with {now}"),
                ));
            }
            for (slot, path) in optimizer.slots.iter_mut().zip(paths) {
                if saved.updates_of(path) > 0 {
                    slot.start(&optimizer.settings)?;
                }
            }
        }
        Ok(())
    }

    fn check_fits(
        &self,
        file: &WeightFile,
        saved: &Saved,
        model: &Walk,
        slot_paths: &[Vec<String>],
    ) -> Result<()> {
        let has_moved = |(number, path): (usize, &str)| {
            saved
                .optimizers
                .get(number)
                .is_none_or(|saved| saved.updates_of(path) > 0)
        };
        let tensors = self.fixed_tensors(model, slot_paths, has_moved);
        // Their state is as it started, so the file may have it or not.
        let unmoved: HashSet<_> = (slot_paths.iter().enumerate())
            .flat_map(|(number, paths)| paths.iter().map(move |path| (number, path.as_str())))
            .filter(|&slot| !has_moved(slot))
            .map(|(number, path)| state_name(number, path, ""))
            .collect();
        let wanted: Vec<_> = tensors
            .into_iter()
            .map(|(name, tensor)| (name, tensor.shape().to_vec()))
            .collect();
        file.check_holds(&wanted)?;
        let counters = counters(model).into_iter().map(|(name, _)| name);
        let wanted_names: HashSet<_> = wanted
            .into_iter()
            .map(|(name, _)| name)
            .chain(counters)
            .collect();
        let is_wanted = |name: &str| {
            let stash = name
                .strip_prefix("stash.")
                .and_then(|name| name.rsplit_once('.'));
            model
                .stashes
                .iter()
                .any(|(path, _)| stash.is_some_and(|(stash, _)| stash == path))
                || wanted_names.contains(name)
                || name
                    .rfind('.')
                    .is_some_and(|dot| unmoved.contains(&name[..=dot]))
        };
        let surplus: Vec<_> = file
            .names()
            .filter(|name| !is_wanted(name))
            .map(String::from)
            .collect();
        if !surplus.is_empty() || saved.optimizers.len() != slot_paths.len() {
            let cause = format_args!(
                "does not fit this model, which has no place for {}",
                some_of(&surplus)
            );
            return Err(Error::bad_file(file.path(), cause));
        }
        Ok(())
    }

    /// Replaces one tensor at a time, so it fits wherever a step does.
    fn restore(
        &mut self,
        file: &WeightFile,
        saved: Saved,
        model: &Walk,
        slot_paths: &[Vec<String>],
    ) -> Result<()> {
        model
            .stashes
            .iter()
            .try_for_each(|(_, stash)| stash.set(&[]))?;
        for (name, counter) in counters(model) {
            counter.set(file.count(&name)?);
        }
        for (path, parameter) in model.cells() {
            let device = parameter.value().device().clone();
            parameter.set(&file.tensor(&parameter_name(path), &device)?)?;
        }
        for (number, (optimizer, saved)) in self
            .optimizers
            .values_mut()
            .zip(&saved.optimizers)
            .enumerate()
        {
            optimizer.set_learning_rate(saved.learning_rate)?;
            (optimizer.steps, optimizer.progress) = (saved.steps, saved.plateau);
            for (slot, path) in optimizer.slots.iter_mut().zip(&slot_paths[number]) {
                slot.updates = saved.updates_of(path);
                if slot.updates == 0 {
                    slot.restart(&optimizer.settings)?;
                } else {
                    slot.reload(|kind, old| {
                        file.tensor(&state_name(number, path, kind), old.device())
                    })?;
                }
            }
        }
        for (path, stash) in &model.stashes {
            for place in 0..saved.stash_lengths.get(path).copied().unwrap_or_default() {
                let name = stash_name(path, place);
                let stored = file.tensor(&name, &self.device)?.to_dtype(
                    match saved.stash_types.get(&name) {
                        Some(HalfType::Bf16) => DType::Bf16,
                        Some(HalfType::F16) => DType::F16,
                        None => DType::F32,
                    },
                )?;
                stash.set(&[stash.get(), vec![stored]].concat())?;
            }
        }
        (self.seed, self.steps) = (saved.seed, saved.steps);
        self.loss_scale =
            LossScale::for_device(&self.device).map(|first| saved.loss_scale.unwrap_or(first));
        // Under a clearly larger limit, the micro-batch that fitted before says nothing.
        if self.device.allocator().limit() as u64
            <= saved.memory_limit.saturating_add(saved.memory_limit / 4)
        {
            self.training.resume(saved.recovery);
        }
        Ok(())
    }

    /// For each optimizer, its parameters' paths in the model.
    fn slot_paths(&self, model: &Walk) -> Result<Vec<Vec<String>>> {
        (self.optimizers.values())
            .try_for_each(|optimizer| optimizer.check_unswapped("save or resume a checkpoint"))?;
        let paths: HashMap<_, _> = model
            .parameters
            .iter()
            .map(|(path, parameter)| (parameter.id(), path))
            .collect();
        let path_of = |parameter: &Parameter| match paths.get(&parameter.id()) {
            Some(&path) => Ok(path.clone()),
            None => Err(Error::Input(format!(
                "parameter {} is being trained, but is not part of the model given for the checkpoint",
                parameter.label().path()
            ))),
        };
        self.optimizers
            .values()
            .map(|optimizer| optimizer.parameters().map(path_of).collect())
            .collect()
    }

    /// The tensors whose names and shapes follow from the model: parameters, buffers, and the state
    /// of the slots that are wanted, by optimizer and path.
    fn fixed_tensors(
        &self,
        model: &Walk,
        slot_paths: &[Vec<String>],
        is_wanted: impl Fn((usize, &str)) -> bool,
    ) -> Vec<(String, RawTensor)> {
        let mut tensors: Vec<_> = model
            .cells()
            .map(|(path, parameter)| (parameter_name(path), parameter.value()))
            .collect();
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

fn counters(model: &Walk) -> Vec<(String, Counter)> {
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

fn check_version(file: &WeightFile) -> Result<()> {
    let cause = match file.metadata(VERSION_KEY) {
        Some(VERSION) => return Ok(()),
        Some(version) => {
            format!("is a checkpoint of format {version}, which needs a newer Plimsoll")
        }
        None => "holds weights, but is not a Plimsoll checkpoint".into(),
    };
    Err(Error::bad_file(file.path(), cause))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| Error::Input(format!("cannot put this in a checkpoint: {cause}")))
}

pub(crate) fn from_json<T: DeserializeOwned>(file: &WeightFile, key: &str) -> Result<T> {
    serde_json::from_str(file.metadata(key).unwrap_or_default()).map_err(|cause| {
        Error::bad_file(
            file.path(),
            format_args!("cannot read the checkpoint's {key} state: {cause}"),
        )
    })
}
