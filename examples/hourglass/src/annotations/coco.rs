//! COCO keypoints JSON.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::json::{Flag, Gather, Gathered};
use super::python::Number;
use super::{Annotations, Fault, Instance, MARGIN, Person, Skipped, usual_joints, within_limit};
use crate::skeleton::Skeleton;
use crate::view::Point;

/// Of a box made from the joints, which has no size if only one is labelled.
const SMALLEST_SIDE: f32 = 16.0;
/// The share of its box that a person with no `area` is taken to fill, as CrowdPose has it.
const FILLED: f32 = 0.53;

/// The three lists may come in any order, so they are joined only at the end.
#[derive(Deserialize)]
pub struct File {
    images: Gathered<Pictures>,
    annotations: Gathered<People>,
    #[serde(default, deserialize_with = "empty_if_null")]
    categories: Vec<Category>,
}

/// Ids are numbers in COCO itself, and text in some tools' files.
#[derive(Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Value")]
pub struct Id(pub String);

impl From<Value> for Id {
    fn from(value: Value) -> Self {
        Self(match value {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string().trim_end_matches(".0").into(),
        })
    }
}

#[derive(Deserialize)]
struct Category {
    #[serde(default)]
    id: Id,
    #[serde(default, deserialize_with = "empty_if_null")]
    keypoints: Vec<String>,
    /// Some tools write whole numbers as `16.0`.
    #[serde(default, deserialize_with = "empty_if_null")]
    skeleton: Vec<[f32; 2]>,
}

#[derive(Deserialize)]
struct Picture {
    id: Id,
    file_name: String,
    width: Option<f32>,
    height: Option<f32>,
}

#[derive(Default)]
struct Pictures(HashMap<Id, (String, Option<[usize; 2]>)>);

impl Gather for Pictures {
    type Entry = Picture;

    fn name(place: usize) -> String {
        format!("images[{place}]")
    }

    fn add(&mut self, place: usize, picture: Picture) -> Result<(), String> {
        let Picture {
            id,
            file_name,
            width,
            height,
        } = picture;
        if let Some((other, _)) = self.0.get(&id).filter(|(other, _)| *other != file_name) {
            return Err(format!(
                "{} has the same id, {}, as {other}",
                Self::name(place),
                id.0
            ));
        }
        let size = width
            .zip(height)
            .map(|(width, height)| [width as usize, height as usize]);
        self.0.insert(id, (file_name, size));
        Ok(())
    }
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    id: Id,
    image_id: Value,
    #[serde(default)]
    category_id: Value,
    /// Training does without it, so one that is no number is no error.
    #[serde(default)]
    area: Value,
    iscrowd: Option<Flag>,
    keypoints: Option<Vec<Number>>,
    bbox: Option<Vec<Number>>,
}

#[derive(Default)]
struct People {
    people: Vec<Person>,
    bystanders: Vec<Person>,
}

impl Gather for People {
    type Entry = Entry;

    fn name(place: usize) -> String {
        format!("annotations[{place}]")
    }

    fn add(&mut self, place: usize, entry: Entry) -> Result<(), String> {
        let is_crowd = entry.iscrowd.unwrap_or_default().0;
        let name = match entry.id.0.as_str() {
            "" => Self::name(place),
            id => format!("{} (id {id})", Self::name(place)),
        };
        let numbers = entry.keypoints.filter(|_| !is_crowd).unwrap_or_default();
        let (triples, []) = numbers.as_chunks() else {
            let count = numbers.len();
            return Err(format!(
                "{name} has {count} numbers as keypoints, not x, y and v for all its joints"
            ));
        };
        let joints: Vec<_> = triples
            .iter()
            .map(|&[x, y, visibility]| (visibility.0 > 0.0).then_some([x.0, y.0]))
            .collect();
        let round_joints = box_round(&joints);
        let bbox = Vec::from_iter(entry.bbox.iter().flatten().map(|number| number.0));
        let bbox @ [left, top, width, height] = match (&bbox[..], round_joints) {
            (_, Some(round_joints)) if bbox.iter().all(|number| number.is_nan()) => round_joints,
            ([_, _, 0.0, 0.0], Some(round_joints)) => round_joints,
            (&[left, top, width, height], _) => [left, top, width, height],
            (_, None) => [f32::NAN; 4],
            _ => {
                return Err(format!(
                    "{name} has a bbox that is not x, y, width and height"
                ));
            }
        };
        let area = entry.area.as_f64().filter(|&area| area > 0.0);
        let instance = Instance {
            image_id: entry.image_id,
            category_id: entry.category_id,
            bbox,
            area: area.unwrap_or((FILLED * width * height).into()),
            is_crowd,
        };
        let list = if round_joints.is_some() {
            &mut self.people
        } else {
            &mut self.bystanders
        };
        list.push(Person {
            entry: name,
            centre: [left + width / 2.0, top + height / 2.0],
            side: MARGIN * width.max(height),
            joints,
            instance: Some(Box::new(instance)),
            ..Person::default()
        });
        Ok(())
    }
}

fn empty_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    json: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

fn box_round(joints: &[Option<Point>]) -> Option<[f32; 4]> {
    let span = |axis: usize| {
        let places = || joints.iter().flatten().map(|point| point[axis]);
        let (low, high) = (places().reduce(f32::min)?, places().reduce(f32::max)?);
        let len = (high - low).max(SMALLEST_SIDE);
        Some((low.midpoint(high) - len / 2.0, len))
    };
    let ((left, width), (top, height)) = (span(0)?, span(1)?);
    Some([left, top, width, height])
}

impl File {
    pub fn annotations(self) -> Result<Annotations, Fault> {
        let People {
            mut people,
            bystanders,
        } = self.annotations.0;
        let instances = bystanders.iter().flat_map(|person| &person.instance);
        let crowds = instances.filter(|instance| instance.is_crowd).count();
        let skipped = Skipped {
            crowds,
            unlabelled: bystanders.len() - crowds,
            ..Skipped::default()
        };
        let named: HashMap<_, _> = (self.categories.iter())
            .filter(|category| !category.keypoints.is_empty())
            .map(|category| (&category.id, category))
            .collect();
        let only_named = named.values().next().filter(|_| named.len() == 1);
        let mut kind: Option<&Category> = None;
        for person in &mut people {
            let (entry, instance) = (
                &person.entry,
                person.instance.as_ref().expect("each has one"),
            );
            let [picture, category] =
                &[&instance.image_id, &instance.category_id].map(|id| Id::from(id.clone()));
            let Some(picture) = self.images.0.0.get(picture) else {
                return Err(format!(
                    "{entry} has image_id {}, which is not among the images",
                    picture.0
                )
                .into());
            };
            (person.image, person.image_size) = picture.clone();
            if let Some(&category) = named.get(category).or(only_named)
                && kind.get_or_insert(category).keypoints != category.keypoints
            {
                return Err(format!("{entry} is of a category with other joints than those before it; a network learns one set").into());
            }
        }
        let skeleton = match kind {
            Some(category) => category.skeleton()?,
            None => Skeleton::guess(usual_joints(&people)?, &[Skeleton::coco()]),
        };
        Ok(Annotations {
            skeleton,
            people,
            bystanders,
            skipped,
        })
    }
}

impl Category {
    fn skeleton(&self) -> Result<Skeleton, Fault> {
        within_limit(self.keypoints.len())?;
        // COCO counts from 1, and some tools from 0.
        let first = usize::from(!self.skeleton.as_flattened().contains(&0.0));
        let bones = self
            .skeleton
            .iter()
            .map(|ends| ends.map(|end| (end as usize).wrapping_sub(first)));
        Ok(Skeleton::new(self.keypoints.clone(), bones.collect()))
    }
}
