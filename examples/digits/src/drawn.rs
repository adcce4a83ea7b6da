//! Digits as a calculator shows them, but of any size and slant, and on a noisy ground.

use std::ops::Range;

use plimsoll::Result;
use plimsoll::data::{Image, Random};

use crate::{Digit, SIDE};

/// The ends of the seven segments, in a digit from -1 to 1 across and down.
const SEGMENTS: [[[f32; 2]; 2]; 7] = [
    [[-1.0, -1.0], [1.0, -1.0]],
    [[1.0, -1.0], [1.0, 0.0]],
    [[1.0, 0.0], [1.0, 1.0]],
    [[-1.0, 1.0], [1.0, 1.0]],
    [[-1.0, 0.0], [-1.0, 1.0]],
    [[-1.0, -1.0], [-1.0, 0.0]],
    [[-1.0, 0.0], [1.0, 0.0]],
];
/// For each digit, a bit for each segment that is lit.
const LIT: [u8; 10] = [0x3f, 0x06, 0x5b, 0x4f, 0x66, 0x6d, 0x7d, 0x07, 0x7f, 0x6f];

/// One digit for each number, which alone decides how it looks.
pub fn digits(numbers: Range<u64>) -> Result<Vec<Digit>> {
    numbers
        .map(|number| draw(&mut Random::new(number)))
        .collect()
}

fn draw(random: &mut Random) -> Result<Digit> {
    let digit = random.below(10);
    let (width, height) = (random.between(3.0, 6.0), random.between(6.0, 9.0));
    let (slant, middle) = (random.between(-2.0, 2.0), SIDE as f32 / 2.0);
    let mut pixels = Vec::from_iter((0..SIDE * SIDE).map(|_| random.below(100) as u8));
    for (bit, [from, to]) in SEGMENTS.iter().enumerate() {
        for along in (0..=16).filter(|_| LIT[digit] >> bit & 1 == 1) {
            let [x, y] =
                [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * along as f32 / 16.0);
            let [column, row] =
                [x * width + y * slant, y * height].map(|at| (middle + at) as usize);
            pixels[row * SIDE + column - 1..][..2].fill(255);
        }
    }
    Ok((Image::from_pixels(SIDE, SIDE, 1, pixels)?, digit as i64))
}
