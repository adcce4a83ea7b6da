//! MPII as a JSON list, and what its two formats share.

use serde::Deserialize;

use super::json::{Flag, Gather};
use super::python::Number;
use super::{Annotations, Fault, MARGIN, Person, Skipped, usual_joints};
use crate::skeleton::Skeleton;
use crate::view::Point;

/// Pixels in one unit of `scale`.
pub const SCALE_UNIT: f32 = 200.0;
/// MPII's own centre is too high to show the feet. The HDF5 files have it lowered by this many
/// scales, and the scale widened by the margin; the JSON files have it as it came.
const CENTRE_DROP: f32 = 15.0;
/// MPII's own scale is a fixed multiple of the head's size.
const HEAD_PER_SCALE: f32 = 25.0;

#[derive(Deserialize)]
pub struct Entry {
    image: String,
    center: Point,
    scale: f32,
    /// The test set has none.
    joints: Option<Vec<[Number; 2]>>,
    joints_vis: Option<Vec<Flag>>,
}

#[derive(Default)]
pub struct People {
    people: Vec<Person>,
    skipped: Skipped,
}

impl People {
    pub fn keep_if_labelled(&mut self, person: Person) {
        if person.joints.iter().any(Option::is_some) {
            self.people.push(person);
        } else {
            self.skipped.unlabelled += 1;
        }
    }

    pub fn annotations(self) -> Result<Annotations, Fault> {
        let Self { people, skipped } = self;
        let skeleton = Skeleton::guess(usual_joints(&people)?, &[Skeleton::mpii()]);
        Ok(Annotations {
            bystanders: Vec::new(),
            skeleton,
            people,
            skipped,
        })
    }
}

impl Gather for People {
    type Entry = Entry;

    fn name(place: usize) -> String {
        format!("entry {place}")
    }

    fn add(&mut self, place: usize, entry: Entry) -> Result<(), String> {
        let Entry {
            image,
            center: [x, y],
            scale,
            joints,
            joints_vis,
        } = entry;
        let (entry, points) = (
            format!("{} ({image})", Self::name(place)),
            Vec::from_iter(joints.iter().flatten().map(|[x, y]| [x.0, y.0])),
        );
        let is_in_picture = |&[x, _]: &Point| Flag(x > 0.0);
        let flags = joints_vis.unwrap_or_else(|| points.iter().map(is_in_picture).collect());
        if flags.len() != points.len() {
            return Err(format!(
                "{entry} has {} joints but {} joints_vis",
                points.len(),
                flags.len()
            ));
        }
        let joints = points
            .iter()
            .zip(flags)
            .map(|(&point, Flag(is_labelled))| is_labelled.then_some(point));
        self.keep_if_labelled(Person {
            instance: None,
            entry,
            image,
            image_size: None,
            centre: [x, y + CENTRE_DROP * scale],
            side: MARGIN * SCALE_UNIT * scale,
            joints: joints.collect(),
            head_size: Some(HEAD_PER_SCALE * scale),
        });
        Ok(())
    }
}
