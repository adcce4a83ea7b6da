//! cuDNN and cuBLAS take all factors in one format, so others are converted in the scratch.

use crate::{Format, Span};

/// What follows a copy stays aligned to 256 bytes.
const ALIGNMENT: usize = 64;

/// The length and format of the copy of each of a product's three arrays, if it needs one.
#[derive(Clone, Copy)]
pub(super) struct Copies(pub [Option<(usize, Format)>; 3]);

impl Copies {
    /// The elements of scratch that they take.
    pub fn scratch(self) -> usize {
        self.0.into_iter().flatten().map(room_for).sum()
    }

    /// Their places in `scratch`, and the rest of it.
    pub fn carve(self, mut scratch: Span) -> ([Option<Span>; 3], Span) {
        let copies = self.0.map(|copy| Some(carve(&mut scratch, copy?)));
        (copies, scratch)
    }
}

/// Takes a copy's place from the start of `scratch`.
pub(super) fn carve<'a>(scratch: &mut Span<'a>, (len, format): (usize, Format)) -> Span<'a> {
    let room;
    (room, *scratch) = scratch.split_at(room_for((len, format)));
    Span::new(room.address, len, format)
}

pub(super) fn room_for((len, format): (usize, Format)) -> usize {
    let words = len.div_ceil(Format::F32.size() / format.size());
    words.next_multiple_of(ALIGNMENT)
}
