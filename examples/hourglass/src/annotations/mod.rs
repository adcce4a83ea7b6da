//! Annotation files. The format is told from the content.

mod coco;
mod json;
mod mpii;
mod mpii_hdf5;
mod paths;
mod python;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use plimsoll::{Error, Result};
use serde::Serialize;
use serde_json::Value;

use crate::skeleton::{MOST_JOINTS, Skeleton};
use crate::view::{Point, View};
pub use coco::Id;
pub use paths::locate;

/// The crop's side over that of the person's box.
pub const MARGIN: f32 = 1.25;
/// No picture has pixels this far out, and `f32` could not tell them apart.
const FARTHEST: f32 = 1e7;

const IN_PIXELS: &str = "labels must be in pixels, not shares of the picture";

type Symptom = (fn(&Person) -> bool, &'static str);

/// Signs of labels in another unit, or of other pictures.
const NOT_IN_PIXELS: [Symptom; 3] = [
    (
        |person| {
            person
                .labelled()
                .flatten()
                .all(|place| (-0.5..=1.5).contains(&place))
        },
        "have all their joints about between 0 and 1; labels must be in pixels, not shares of the picture",
    ),
    (
        |person| {
            let is_past =
                |[x, y]: Point, [width, height]: [usize; 2]| x > width as f32 || y > height as f32;
            let size = person.image_size.filter(|size| !size.contains(&0));
            size.is_some_and(|size| person.labelled().all(|joint| is_past(joint, size)))
        },
        "have no joint within their picture; were the pictures resized?",
    ),
    (
        |person| {
            let is_central = |joint| {
                person
                    .view()
                    .in_view(joint)
                    .iter()
                    .all(|place| (place - 0.5).abs() < 0.005)
            };
            person.labelled().count() > 1 && person.labelled().all(is_central)
        },
        "fill a hundredth of their crop; a scale counts in units of 200 pixels",
    ),
];

/// What is wrong with a file, without the file's name.
type Fault = Box<dyn std::error::Error>;

#[derive(Clone, Debug, Default)]
pub struct Person {
    /// Where the file has this person, for messages.
    pub entry: String,
    /// The picture's path within its folder.
    pub image: String,
    /// The picture's width and height, if the file gives them.
    pub image_size: Option<[usize; 2]>,
    /// Of the square to crop.
    pub centre: Point,
    pub side: f32,
    /// `None` where a joint is not labelled. An occluded joint is a joint like any other.
    pub joints: Vec<Option<Point>>,
    pub head_size: Option<f32>,
    pub instance: Option<Box<Instance>>,
}

/// What only COCO's files say of a person, and only its metric needs.
#[derive(Clone, Debug)]
pub struct Instance {
    /// Both as the file has them.
    pub image_id: Value,
    pub category_id: Value,
    /// The left, the top, the width and the height.
    pub bbox: [f32; 4],
    pub area: f64,
    pub is_crowd: bool,
}

impl Person {
    pub fn view(&self) -> View {
        View::upright(self.centre, self.side)
    }

    pub fn has_joint_in_crop(&self) -> bool {
        self.labelled()
            .any(|joint| is_in_unit_square(self.view().in_view(joint)))
    }

    fn labelled(&self) -> impl Iterator<Item = Point> {
        self.joints.iter().flatten().copied()
    }
}

/// Entries that give nothing to learn from or to score.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Skipped {
    pub crowds: usize,
    pub unlabelled: usize,
    pub missing_images: usize,
    pub unreadable_images: usize,
}

pub struct Annotations {
    pub skeleton: Skeleton,
    pub people: Vec<Person>,
    /// Crowds and unlabelled people. To find someone there is neither right nor wrong.
    pub bystanders: Vec<Person>,
    pub skipped: Skipped,
}

impl Annotations {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut file = BufReader::new(File::open(path)?);
            let annotations = match file.fill_buf()? {
                start if start.starts_with(mpii_hdf5::SIGNATURE) => mpii_hdf5::read(path),
                _ => json::read(file),
            };
            annotations?.checked()
        };
        read().map_err(|fault| Error::bad_file(path, fault))
    }

    fn checked(self) -> Result<Self, Fault> {
        if self.people.is_empty() {
            return Err("has no person with a labelled joint".into());
        }
        for person in &self.people {
            let (entry, found, wanted) = (&person.entry, person.joints.len(), self.skeleton.len());
            if found != wanted {
                return Err(format!(
                    "{entry} has {found} joints, where this file's people have {wanted}"
                )
                .into());
            }
            let points = person.joints.iter().flatten().chain([&person.centre]);
            if let Some(number) = points
                .flatten()
                .find(|number| !(-FARTHEST..FARTHEST).contains(*number))
            {
                return Err(format!("{entry} has {number} as a coordinate").into());
            }
            let is_size = |size: f32| size > 0.0 && size < FARTHEST;
            if !is_size(person.side) || !person.head_size.is_none_or(is_size) {
                return Err(format!(
                    "{entry} has a scale, box or head whose size is not a positive number"
                )
                .into());
            }
            if person.side <= MARGIN && is_in_unit_square(person.centre) {
                return Err(
                    format!("{entry} has a box within the first pixel; {IN_PIXELS}").into(),
                );
            }
        }
        // Stray entries are usual, so each of these must hold for most people.
        for (is_odd, problem) in NOT_IN_PIXELS {
            let odd = Vec::from_iter(self.people.iter().filter(|person| is_odd(person)));
            if 2 * odd.len() > self.people.len() {
                return Err(
                    format!("most of its people, such as {}, {problem}", odd[0].entry).into(),
                );
            }
        }
        Ok(self)
    }
}

fn is_in_unit_square(point: Point) -> bool {
    point.iter().all(|place| (0.0..=1.0).contains(place))
}

/// How many joints most people have, so that a message names the odd one out even if it is first.
fn usual_joints(people: &[Person]) -> Result<usize, Fault> {
    let mut counts = BTreeMap::new();
    for person in people {
        *counts.entry(person.joints.len()).or_insert(0) += 1;
    }
    let usual = counts.into_iter().max_by_key(|&(_, people)| people);
    within_limit(usual.map_or(0, |(joints, _)| joints))
}

fn within_limit(joints: usize) -> Result<usize, Fault> {
    match joints {
        0..=MOST_JOINTS => Ok(joints),
        _ => Err(format!("has {joints} joints, and the limit is {MOST_JOINTS}").into()),
    }
}
