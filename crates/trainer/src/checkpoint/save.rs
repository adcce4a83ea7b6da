use std::collections::BTreeMap;
use std::path::Path;

use plimsoll_nn::{Inventory, Module, TensorFile, WeightFile};
use plimsoll_tensor::{RawTensor, Result};
use serde::Serialize;

use super::{
    Saved, SavedOptimizer, StashType, TRAINER_KEY, VERSION_KEY, VERSIONS, counters, extra,
    stash_name, to_json, values,
};
use crate::Trainer;

impl Trainer {
    /// Has checkpoints keep only a hash of each frozen parameter that is unchanged since it was read
    /// from a file. Load the same weights before [resuming](Self::resume), which refuses any others.
    pub fn refer_to_frozen_weights(&mut self) {
        self.refers_to_frozen = true;
    }

    /// Saves the model's parameters, buffers and [stashes](plimsoll_tensor::Stash), the optimizers,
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
        let mut model = Inventory::of(model);
        let slot_paths = self.slot_paths(&model)?;
        let referred = model.parameters.extract_if(.., |(_, parameter)| {
            self.refers_to_frozen && parameter.is_frozen() && parameter.cell().is_from_file()
        });
        let frozen = referred.map(|(path, parameter)| Ok((path, parameter.cell().checksum()?)));
        let frozen: BTreeMap<_, _> = frozen.collect::<Result<_>>()?;
        let version = VERSIONS[usize::from(!frozen.is_empty())];
        let learnt = self.learnt_tensors(&model, &slot_paths, |_| true);
        let (mut kept, mut stash_lengths) = (values(&model.buffers), BTreeMap::new());
        for (path, stash) in &model.stashes {
            let stashed = stash.get();
            stash_lengths.insert(path.clone(), stashed.len());
            kept.extend(
                stashed
                    .iter()
                    .enumerate()
                    .map(|(place, tensor)| (stash_name(path, place), tensor.raw().clone())),
            );
        }
        let stash_type = |(name, tensor): &(String, RawTensor)| {
            Some((name.clone(), StashType::of(tensor.dtype())?))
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
            stash_types: kept.iter().filter_map(stash_type).collect(),
            recovery: self.training.clone(),
            memory_limit: self.device.allocator().limit() as u64,
            loss_scale: self.loss_scale,
            frozen,
        };
        let metadata = [
            (VERSION_KEY, version.into()),
            (TRAINER_KEY, to_json(&saved)?),
        ];
        let metadata = metadata.into_iter().chain(extra::metadata(extra)?);
        WeightFile::write_tensors(
            path.as_ref(),
            &learnt,
            &kept,
            &counters(&model),
            &metadata.map(|(key, text)| (key.into(), text)).collect(),
        )
    }
}
