use std::collections::{HashMap, HashSet};
use std::path::Path;

use plimsoll_nn::{Inventory, Module, TensorFile, WeightFile, some_of};
use plimsoll_tensor::{DType, Error, Result};
use serde::de::DeserializeOwned;

use super::{
    Saved, TRAINER_KEY, VERSION_KEY, VERSIONS, counters, extra, from_json, parameter_name,
    stash_name, state_name, values,
};
use crate::Trainer;
use crate::loss_scale::LossScale;

impl Trainer {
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
        if let Some(process_group) = &mut self.process_group {
            process_group.before_resuming()?;
        }
        let file = WeightFile::open_exact(path.as_ref())?;
        file.verify()?;
        check_version(&file)?;
        let (saved, extra): (Saved, T) =
            (from_json(&file, TRAINER_KEY)?, extra::read_extra(&file)?);
        let mut model = Inventory::of(model);
        let slot_paths = self.slot_paths(&model)?;
        check_frozen(&file, &saved, &model)?;
        (model.parameters).retain(|(path, _)| !saved.frozen.contains_key(path));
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
        model: &Inventory,
        slot_paths: &[Vec<String>],
    ) -> Result<()> {
        let has_moved = |(number, path): (usize, &str)| {
            saved
                .optimizers
                .get(number)
                .is_none_or(|saved| saved.updates_of(path) > 0)
        };
        let tensors = [
            self.learnt_tensors(model, slot_paths, has_moved),
            values(&model.buffers),
        ]
        .concat();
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
        model: &Inventory,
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
            let device = parameter.cell().value().device().clone();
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
                let stored = match saved
                    .stash_types
                    .get(&name)
                    .map_or(DType::F32, |kind| kind.dtype())
                {
                    DType::I64 => file.whole_numbers(&name, &self.device)?,
                    dtype => file.tensor(&name, &self.device)?.to_dtype(dtype)?,
                };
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
}

fn check_frozen(file: &WeightFile, saved: &Saved, model: &Inventory) -> Result<()> {
    let parameters =
        HashMap::<_, _>::from_iter(model.parameters.iter().map(|(path, it)| (path, it.cell())));
    for (path, &checksum) in &saved.frozen {
        let problem = match parameters.get(path) {
            None => "is not in this model",
            Some(cell) if cell.value().device().is_dry_run() || cell.checksum()? == checksum => {
                continue;
            }
            Some(_) => "differs",
        };
        let cause = format_args!(
            "was trained on other base weights: {path} {problem}; load the ones that it started from"
        );
        return Err(Error::bad_file(file.path(), cause));
    }
    Ok(())
}

fn check_version(file: &WeightFile) -> Result<()> {
    let cause = match file.metadata(VERSION_KEY) {
        Some(version) if VERSIONS.contains(&version) => return Ok(()),
        Some(version) => {
            format!("is a checkpoint of format {version}, which needs a newer Plimsoll")
        }
        None => "holds weights, but is not a Plimsoll checkpoint".into(),
    };
    Err(Error::bad_file(file.path(), cause))
}
