//! The changes, other than to weights, that wait for a step to commit.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use plimsoll_autograd::{NodeId, next_id};

use crate::context::{peek, scoped};
use crate::{Error, Result};

use super::running::{Movement, Observations};
use super::stash::Change;

/// The staged changes of one attempt at a step. Dropping it discards them.
#[derive(Clone, Default)]
pub struct Transaction(Rc<Staged>);

#[derive(Default)]
struct Staged {
    /// The first node of the running micro-batch.
    start: Cell<NodeId>,
    stashes: RefCell<Vec<Change>>,
    observations: RefCell<Observations>,
}

/// A [`Transaction`] that needs no more memory.
pub struct PreparedTransaction {
    stashes: Vec<Change>,
    movements: Vec<Movement>,
}

impl Transaction {
    /// Runs one micro-batch, staging here what it does to stashes and running statistics.
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        self.observations().start_micro_batch();
        self.0.start.set(next_id());
        scoped(|it| &it.transaction, Some(self.clone()), body)
    }

    /// An error inside a step, for a change that could not be undone and would repeat with every
    /// micro-batch and retry.
    pub fn forbid(change: &str) -> Result<()> {
        match Self::current() {
            Some(_) => Err(Error::Input(format!(
                "cannot {change} inside a trainer's closure; do it between steps"
            ))),
            None => Ok(()),
        }
    }

    /// Does all that may fail, and changes nothing.
    pub fn prepare(self) -> Result<PreparedTransaction> {
        Ok(PreparedTransaction {
            movements: self.0.observations.take().into_movements()?,
            stashes: self.0.stashes.take(),
        })
    }

    pub(crate) fn current() -> Option<Self> {
        peek(|it| &it.transaction)
    }

    /// The first node that the running closure has made. Earlier ones must outlast it.
    pub(crate) fn first_node() -> NodeId {
        Self::current().map_or(0, |transaction| transaction.0.start.get())
    }

    pub(crate) fn stashes(&self) -> RefMut<'_, Vec<Change>> {
        self.0.stashes.borrow_mut()
    }

    pub(crate) fn observations(&self) -> RefMut<'_, Observations> {
        self.0.observations.borrow_mut()
    }
}

impl PreparedTransaction {
    /// Makes the changes last.
    pub fn commit(self) {
        self.stashes.into_iter().for_each(Change::commit);
        self.movements.into_iter().for_each(Movement::commit);
    }
}
