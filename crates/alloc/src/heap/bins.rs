//! Size classes for holes, and which of them are occupied.

use super::Id;
use crate::ALIGNMENT;

/// Each doubling of size has `2^STEP_BITS` classes, so sizes in one class differ by 3% at most.
const STEP_BITS: u32 = 5;
const WORDS: usize = 32;
const CLASSES: usize = WORDS * 64;

/// The class of a size. Larger sizes never have smaller classes.
pub fn class_of(size: usize) -> usize {
    let units = size / ALIGNMENT;
    let shift = (units | 1).ilog2().saturating_sub(STEP_BITS);
    ((shift as usize) << STEP_BITS) + (units >> shift)
}

/// Whether all holes of a class have the same size.
pub fn is_one_size(class: usize) -> bool {
    class < 2 << STEP_BITS
}

/// The first hole of each class, with a two-level bitmap to find the next class that has one.
/// Every size has a class below `CLASSES`: taking the remainder only spares a bounds check.
pub struct Bins {
    first: Box<[Option<Id>; CLASSES]>,
    occupied: [u64; WORDS],
    occupied_words: u64,
}

impl Bins {
    pub fn new() -> Self {
        Self {
            first: Box::new([None; CLASSES]),
            occupied: [0; WORDS],
            occupied_words: 0,
        }
    }

    pub fn first(&self, class: usize) -> Option<Id> {
        self.first[class % CLASSES]
    }

    pub fn set_first(&mut self, class: usize, hole: Option<Id>) {
        let class = class % CLASSES;
        self.first[class] = hole;
        let word = class / 64;
        set_bit(&mut self.occupied[word], class % 64, hole.is_some());
        set_bit(&mut self.occupied_words, word, self.occupied[word] != 0);
    }

    /// The lowest occupied class that is `class` or above.
    #[inline]
    pub fn occupied_from(&self, class: usize) -> Option<usize> {
        let word = class % CLASSES / 64;
        if let Some(bit) = lowest_bit_from(self.occupied[word], class % 64) {
            return Some(word * 64 + bit);
        }
        let word = lowest_bit_from(self.occupied_words, word + 1)?;
        Some(word * 64 + self.occupied[word].trailing_zeros() as usize)
    }
}

fn set_bit(word: &mut u64, bit: usize, value: bool) {
    *word = *word & !(1 << bit) | u64::from(value) << bit;
}

fn lowest_bit_from(word: u64, from: usize) -> Option<usize> {
    let rest = word >> from;
    (rest != 0).then(|| from + rest.trailing_zeros() as usize)
}
