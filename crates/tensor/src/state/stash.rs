//! State other than weights that changes with a step, and so once or not at all.

use std::sync::{Arc, Mutex};

use crate::{Order, Result, Tensor, Transaction, Usage, couple_samples, lock};

/// A list of tensors that is kept from step to step, such as an image pool.
///
/// Inside a trainer's step a change is only staged: later micro-batches see it, a retry does not,
/// and it lasts if the step commits. Checkpoints hold the stashes of a model. Clones share the list.
///
/// A step that sets one keeps its batch whole, since samples could meet in it.
#[derive(Clone, Debug, Default)]
pub struct Stash(Arc<Mutex<Vec<Tensor>>>);

impl Stash {
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The list as it now stands.
    pub fn get(&self) -> Vec<Tensor> {
        let staged = Transaction::current().and_then(|transaction| {
            let changes = transaction.stashes();
            changes
                .iter()
                .find(|change| change.is_for(self))
                .map(|change| change.tensors.clone())
        });
        staged.unwrap_or_else(|| lock(&self.0).clone())
    }

    /// Replaces the list. Tensors are detached, and views are copied out of their larger tensors.
    pub fn set(&self, tensors: &[Tensor]) -> Result<()> {
        couple_samples("setting a stash");
        let keep = |tensor: &Tensor| {
            let order = Order::standard(tensor.shape().len());
            tensor
                .raw()
                .kept_as(Usage::State, &order)
                .map(Tensor::from_raw)
        };
        let tensors = tensors.iter().map(keep).collect::<Result<_>>()?;
        let change = Change {
            stash: self.clone(),
            tensors,
        };
        match Transaction::current() {
            Some(transaction) => {
                let mut changes = transaction.stashes();
                changes.retain(|earlier| !earlier.is_for(self));
                changes.push(change);
            }
            None => change.commit(),
        }
        Ok(())
    }
}

pub(crate) struct Change {
    stash: Stash,
    tensors: Vec<Tensor>,
}

impl Change {
    fn is_for(&self, stash: &Stash) -> bool {
        Arc::ptr_eq(&self.stash.0, &stash.0)
    }

    pub(crate) fn commit(self) {
        *lock(&self.stash.0) = self.tensors;
    }
}
