//! Free chunks in the order of best fit: by size, then by address.

use std::collections::BTreeSet;

/// Names a chunk until it is merged into a neighbour.
pub type Id = u32;

/// Each doubling of size is cut into `2^STEP_BITS` classes. One tree of them all would give the
/// same order, at twice the time on a long trace.
const STEP_BITS: u32 = 4;
const WORDS: usize = 16;

#[derive(Default)]
pub struct BySize {
    classes: Vec<BTreeSet<(usize, usize, Id)>>,
    /// A bit for each class that is not empty.
    occupied: [u64; WORDS],
}

fn class_of(size: usize) -> usize {
    let shift = (size | 1).ilog2().saturating_sub(STEP_BITS);
    ((shift as usize) << STEP_BITS) + (size >> shift)
}

impl BySize {
    pub fn insert(&mut self, size: usize, start: usize, id: Id) {
        let class = class_of(size);
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, BTreeSet::new);
        }
        self.classes[class].insert((size, start, id));
        self.occupied[class / 64] |= 1 << (class % 64);
    }

    pub fn remove(&mut self, size: usize, start: usize, id: Id) {
        let class = class_of(size);
        self.classes[class].remove(&(size, start, id));
        self.occupied[class / 64] &= !(u64::from(self.classes[class].is_empty()) << (class % 64));
    }

    pub fn best_fit(&self, size: usize) -> Option<Id> {
        let class = class_of(size);
        let in_class = self.classes.get(class)?.range((size, 0, 0)..).next();
        let found = in_class.or_else(|| self.classes[self.occupied_above(class)?].first());
        found.map(|&(.., id)| id)
    }

    /// Every chunk of at least `size`.
    pub fn at_least(&self, size: usize) -> impl Iterator<Item = Id> {
        let chunks = self.classes.iter().skip(class_of(size)).flatten();
        chunks.filter_map(move |&(bytes, _, id)| (bytes >= size).then_some(id))
    }

    fn occupied_above(&self, class: usize) -> Option<usize> {
        let mut word = class / 64;
        let mut bits = self.occupied[word] & (!1 << (class % 64));
        while bits == 0 {
            word += 1;
            bits = *self.occupied.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }
}
