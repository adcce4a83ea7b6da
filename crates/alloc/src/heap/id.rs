use std::num::NonZeroU32;

/// Names a chunk. A block keeps its id when it moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub(super) NonZeroU32);

impl Id {
    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}
