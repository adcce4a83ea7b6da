//! Moving all of a trainer's optimizers together.

use std::collections::BTreeMap;

use plimsoll_tensor::{Gradients, MicroBatchScope, Result, Staging};

use crate::optim::Prepared;
use crate::{Optimizer, OptimizerId};

/// All that the optimizers need to move, so that moving cannot run out of memory.
pub(crate) struct Commit {
    updates: Vec<Option<Prepared>>,
    staging: Staging,
}

impl Commit {
    /// `random_key` is for users' rules, which may add noise.
    pub(crate) fn prepare(
        optimizers: &mut BTreeMap<OptimizerId, Optimizer>,
        gradients: &BTreeMap<OptimizerId, Gradients>,
        squares: &BTreeMap<OptimizerId, Vec<f32>>,
        random_key: u64,
    ) -> Result<Self> {
        let scope = MicroBatchScope {
            key: random_key,
            samples: 0..1,
        };
        let updates = (optimizers.iter_mut()).map(|(id, optimizer)| {
            gradients
                .get(id)
                .map(|gradients| {
                    optimizer.prepare(gradients, squares.get(id).map_or(&[], Vec::as_slice))
                })
                .transpose()
        });
        let updates = scope.run(|| updates.collect::<Result<Vec<_>>>())?;
        let moving = optimizers
            .values()
            .zip(&updates)
            .filter_map(|(optimizer, update)| Some(optimizer.groups(update.as_ref()?)));
        let staging = Staging::for_groups(&moving.flatten().collect::<Vec<_>>())
            .map_err(|error| error.context("the optimizer's update"))?;
        Ok(Self { updates, staging })
    }

    pub(crate) fn apply(mut self, optimizers: &mut BTreeMap<OptimizerId, Optimizer>) -> Result<()> {
        let mut moves = optimizers.values_mut().zip(self.updates);
        moves.try_for_each(|(optimizer, update)| {
            update.map_or(Ok(()), |update| optimizer.commit(update, &mut self.staging))
        })
    }
}
