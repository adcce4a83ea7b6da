//! Moving all of a trainer's optimizers together.

use std::collections::BTreeMap;

use plimsoll_autograd::Gradients;
use plimsoll_tensor::{Result, Staging};

use crate::optim::Prepared;
use crate::{Optimizer, OptimizerId};

/// All that the optimizers need to move, so that moving cannot run out of memory.
pub(crate) struct Commit {
    updates: Vec<Option<Prepared>>,
    staging: Staging,
}

impl Commit {
    pub(crate) fn prepare(
        optimizers: &mut BTreeMap<OptimizerId, Optimizer>,
        gradients: &BTreeMap<OptimizerId, Gradients>,
    ) -> Result<Self> {
        let mut updates = Vec::new();
        for (id, optimizer) in optimizers.iter_mut() {
            updates.push(
                gradients
                    .get(id)
                    .map(|gradients| optimizer.prepare(gradients))
                    .transpose()?,
            );
        }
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
