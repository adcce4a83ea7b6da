//! Lists of the shared cells that are alive, oldest first. Processes that build the same modules in
//! the same order can name a cell to each other by its place.

use std::sync::{Arc, Mutex, Weak};

use crate::lock;

pub(crate) struct Registry<T>(Mutex<Vec<Weak<T>>>);

impl<T> Registry<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(crate) fn add(&self, cell: T) -> Arc<T> {
        let (cell, mut cells) = (Arc::new(cell), lock(&self.0));
        if cells.len() == cells.capacity() {
            cells.retain(|cell| cell.strong_count() > 0);
            let alive = cells.len();
            cells.reserve(alive);
        }
        cells.push(Arc::downgrade(&cell));
        cell
    }

    pub(crate) fn alive(&self) -> Vec<Arc<T>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }
}
