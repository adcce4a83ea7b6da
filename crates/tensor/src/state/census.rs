//! Lists of shared cells, oldest first. Ranks build the same modules in the same order, so a place
//! in such a list names a cell to another rank, even to one that has never run its layer.

use std::sync::{Arc, Mutex, Weak};

use crate::{Rank, lock};

pub(crate) struct Census<T>(Mutex<Vec<Weak<T>>>);

impl<T> Census<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// A process that runs alone keeps no list.
    pub(crate) fn add(&self, cell: T) -> Arc<T> {
        let cell = Arc::new(cell);
        if Rank::current().count > 1 {
            lock(&self.0).push(Arc::downgrade(&cell));
        }
        cell
    }

    pub(crate) fn alive(&self) -> Vec<Arc<T>> {
        let mut cells = lock(&self.0);
        cells.retain(|cell| cell.strong_count() > 0);
        cells.iter().filter_map(Weak::upgrade).collect()
    }
}
