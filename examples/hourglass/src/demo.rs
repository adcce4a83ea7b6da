//! The demonstration: generated figures with MPII's joints, facing the viewer.

use plimsoll::Result;
use plimsoll::data::{Image, Random};

use crate::annotations::Person;
use crate::args::TrainArgs;
use crate::draw::{Canvas, Colour};
use crate::view::Point;

/// A network that learns the figures in under a minute.
const SMALL_FLAGS: &[&str] = &[
    "--stacks=1",
    "--channels=32",
    "--input-size=64",
    "--batch-size=8",
    "--lr=0.004",
    "--lr-drop-step=240",
];
/// The length of a run that is given none.
pub const STEPS: u64 = 300;
pub const TRAINING_KEYS: std::ops::Range<usize> = 0..2048;
pub const VALIDATION_KEYS: std::ops::Range<usize> = 2048..2112;
/// Before this a score says nothing, and a run so short is only measuring time or memory.
pub const STEPS_BEFORE_SCORING: u64 = 100;

const PELVIS: usize = 6;
const HEAD_LENGTH: f32 = 0.11;
const SHIRT: Colour = [220, 50, 50];
const SKIN: Colour = [240, 200, 160];
const TROUSERS: Colour = [40, 70, 220];
const SOCKS: Colour = [250, 240, 70];

/// A joint, the one that it hangs from, and the part between them.
struct Part {
    joint: usize,
    parent: usize,
    /// The range of its direction, in degrees from straight down toward the viewer's right.
    angles: [f32; 2],
    /// Shares of the picture's side.
    length: f32,
    radius: f32,
    colour: Colour,
}

#[rustfmt::skip]
const PARTS: [Part; 15] = {
    const fn part(joint: usize, parent: usize, angles: [f32; 2], length: f32, radius: f32, colour: Colour) -> Part {
        Part { joint, parent, angles, length, radius, colour }
    }
    [
        part(2, PELVIS, [-95.0, -85.0], 0.05, 0.035, TROUSERS),
        part(1, 2, [-50.0, 5.0], 0.17, 0.03, TROUSERS),
        part(0, 1, [-40.0, 30.0], 0.16, 0.024, SOCKS),
        part(3, PELVIS, [85.0, 95.0], 0.05, 0.035, TROUSERS),
        part(4, 3, [-5.0, 50.0], 0.17, 0.03, TROUSERS),
        part(5, 4, [-30.0, 40.0], 0.16, 0.024, SOCKS),
        part(7, PELVIS, [165.0, 195.0], 0.2, 0.055, SHIRT),
        part(8, 7, [170.0, 190.0], 0.04, 0.018, SKIN),
        part(9, 8, [160.0, 200.0], HEAD_LENGTH, 0.04, SKIN),
        part(12, 7, [-95.0, -80.0], 0.09, 0.028, SHIRT),
        part(11, 12, [-140.0, -20.0], 0.14, 0.024, SHIRT),
        part(10, 11, [-170.0, 0.0], 0.13, 0.02, SKIN),
        part(13, 7, [80.0, 95.0], 0.09, 0.028, SHIRT),
        part(14, 13, [20.0, 140.0], 0.14, 0.024, SHIRT),
        part(15, 14, [0.0, 170.0], 0.13, 0.02, SKIN),
    ]
};

/// Whoever names one of the network's sizes is trying that network out, so the rest keep their
/// published values.
pub fn small_flags(args: &TrainArgs) -> Vec<String> {
    let sizes = [
        args.recipe.stacks,
        args.recipe.channels,
        args.recipe.input_size,
    ];
    let is_small = args.weights.is_none() && sizes == [None; 3];
    let flags = SMALL_FLAGS.iter().filter(|_| is_small);
    flags.map(|&flag| flag.into()).collect()
}

/// A pose in a square picture. The same key gives the same pose.
pub fn person(key: usize, side: usize) -> Person {
    let (mut random, side) = (Random::new(key as u64), side as f32);
    let mut joints = [[0.0; 2]; 16];
    joints[PELVIS] =
        [random.between(0.42, 0.58), random.between(0.47, 0.57)].map(|place| place * side);
    for Part {
        joint,
        parent,
        angles: [least, most],
        length,
        ..
    } in PARTS
    {
        let (across, down) = random.between(least, most).to_radians().sin_cos();
        let [x, y]: Point = joints[parent];
        joints[joint] = [x + across * length * side, y + down * length * side];
    }
    Person {
        entry: format!("figure {key}"),
        centre: [(side - 1.0) / 2.0; 2],
        side,
        joints: joints.map(Some).into(),
        head_size: Some(HEAD_LENGTH * side),
        ..Person::default()
    }
}

/// The figure among some clutter.
pub fn picture(person: &Person, key: usize) -> Result<Image> {
    let (mut random, side) = (Random::new(!(key as u64)), person.side);
    let dull = |random: &mut Random| [(); 3].map(|()| random.between(20.0, 130.0) as u8);
    let pixels = side as usize;
    let ground = Image::from_pixels(pixels, pixels, 3, dull(&mut random).repeat(pixels * pixels))?;
    let mut canvas = Canvas::of(&ground);
    for _ in 0..4 {
        let ends = [(); 2].map(|()| [(); 2].map(|()| random.between(0.0, side)));
        canvas.stroke(ends, side * random.between(0.02, 0.08), dull(&mut random));
    }
    for part in &PARTS {
        if let [Some(from), Some(to)] = [part.parent, part.joint].map(|end| person.joints[end]) {
            canvas.stroke([from, to], part.radius * side, part.colour);
        }
    }
    canvas.finish()
}
