//! The order of an epoch's samples.

use plimsoll_cpu::random_bits;

use crate::Random;

/// Few bits on each side mix slowly, and a round costs little.
const ROUNDS: u64 = 8;

pub(crate) enum Order {
    Plain,
    Table(Vec<usize>),
    /// A Feistel network, which permutes the numbers of an even count of bits.
    Computed {
        len: usize,
        key: u64,
    },
}

impl Order {
    pub(crate) fn new(len: usize, shuffles: bool, is_computed: bool, mut random: Random) -> Self {
        match (shuffles, is_computed) {
            (false, _) => Self::Plain,
            (true, true) => Self::Computed {
                len,
                key: random.bits(),
            },
            (true, false) => {
                let mut order = Vec::from_iter(0..len);
                for last in (1..len).rev() {
                    order.swap(last, random.below(last + 1));
                }
                Self::Table(order)
            }
        }
    }

    /// The index of the sample at this place.
    pub(crate) fn at(&self, place: usize) -> usize {
        let (len, key) = match *self {
            Self::Plain => return place,
            Self::Table(ref order) => return order[place],
            Self::Computed { len, key } => (len as u64, key),
        };
        let half = (len.max(16).ilog2() + 1).div_ceil(2);
        let (mask, mut index) = ((1 << half) - 1, place as u64);
        // Going on round its cycle brings an index back among the samples.
        loop {
            for round in 0..ROUNDS {
                let low = index & mask;
                index =
                    low << half | (index >> half ^ random_bits(key, low * ROUNDS + round)) & mask;
            }
            if index < len {
                return index as usize;
            }
        }
    }
}
