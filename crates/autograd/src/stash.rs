//! State other than weights that changes with a step, and so once or not at all.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use plimsoll_tensor::{Error, Order, Result, Usage, lock, peek, scoped};

use crate::Tensor;

thread_local! {
    static OPEN: Cell<Option<Transaction>> = const { Cell::new(None) };
}

/// A list of tensors that is kept from step to step, such as an image pool.
///
/// Inside a trainer's step a change is only staged: later micro-batches see it, a retry does not,
/// and it lasts if the step commits. Checkpoints hold the stashes of a model. Clones share the list.
#[derive(Clone, Debug, Default)]
pub struct Stash(Arc<Mutex<Vec<Tensor>>>);

impl Stash {
    /// The list as it now stands.
    pub fn get(&self) -> Vec<Tensor> {
        let staged = peek(&OPEN).and_then(|transaction| {
            let changes = transaction.0.borrow();
            changes
                .iter()
                .find(|change| change.is_for(self))
                .map(|change| change.tensors.clone())
        });
        staged.unwrap_or_else(|| lock(&self.0).clone())
    }

    /// Replaces the list. Tensors are detached, and views are copied out of their larger tensors.
    pub fn set(&self, tensors: &[Tensor]) -> Result<()> {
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
        match peek(&OPEN) {
            Some(transaction) => {
                let mut changes = transaction.0.borrow_mut();
                changes.retain(|earlier| !earlier.is_for(self));
                changes.push(change);
            }
            None => change.commit(),
        }
        Ok(())
    }
}

/// The staged changes of one attempt at a step. Dropping it discards them.
#[derive(Clone, Default)]
pub struct Transaction(Rc<RefCell<Vec<Change>>>);

impl Transaction {
    /// Runs `body`, staging here what it does to any [`Stash`].
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        scoped(&OPEN, Some(self.clone()), body)
    }

    /// An error inside a step, for a change that could not be undone and would repeat with every
    /// micro-batch and retry.
    pub fn forbid(change: &str) -> Result<()> {
        match peek(&OPEN) {
            Some(_) => Err(Error::Input(format!(
                "cannot {change} inside a trainer's closure; do it between steps"
            ))),
            None => Ok(()),
        }
    }

    /// Makes the changes last. It needs no memory.
    pub fn commit(self) {
        self.0.take().into_iter().for_each(Change::commit);
    }
}

struct Change {
    stash: Stash,
    tensors: Vec<Tensor>,
}

impl Change {
    fn is_for(&self, stash: &Stash) -> bool {
        Arc::ptr_eq(&self.stash.0, &stash.0)
    }

    fn commit(self) {
        *lock(&self.stash.0) = self.tensors;
    }
}
