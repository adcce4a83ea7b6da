//! COCO's metric: average precision over object keypoint similarity (OKS), by pycocotools' rules.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Serialize;
use serde_json::Value;

use crate::annotations::{Id, Instance, Person};
use crate::keypoints::Keypoint;
use crate::skeleton::Skeleton;

/// How far COCO's annotators disagreed on each part, for a person of unit size.
#[rustfmt::skip]
const SIGMAS: [(&str, f64); 9] = [
    ("shoulder", 0.079), ("elbow", 0.072), ("wrist", 0.062), ("hip", 0.107), ("knee", 0.087),
    ("ankle", 0.089), ("nose", 0.026), ("eye", 0.025), ("ear", 0.035),
];
/// CrowdPose's for the neck and the top of the head.
const OTHER_SIGMA: f64 = 0.079;
const MOST_IN_A_PICTURE: usize = 20;
/// The similarities from 0.5 to 0.95 that count as a match.
const THRESHOLDS: usize = 10;
const ANY_AREA: RangeInclusive<f64> = 0.0..=1e10;
const MEDIUM: RangeInclusive<f64> = 32.0 * 32.0..=96.0 * 96.0;
const LARGE: RangeInclusive<f64> = 96.0 * 96.0..=1e10;

/// An entry of COCO's results format.
#[derive(Serialize)]
pub struct Detection {
    image_id: Value,
    category_id: Value,
    /// An x, a y and a score for each joint.
    keypoints: Vec<f64>,
    score: f64,
}

impl Detection {
    /// The joints found in this person's box, and their mean score.
    pub fn of(person: &Person, found: &[Keypoint]) -> Option<Self> {
        let Instance {
            image_id,
            category_id,
            ..
        } = *person.instance.clone()?;
        let triples = Vec::from_iter(found.iter().map(Keypoint::rounded));
        let score = triples.iter().map(|triple| triple[2]).sum::<f64>() / triples.len() as f64;
        Some(Self {
            image_id,
            category_id,
            keypoints: triples.into_flattened(),
            score,
        })
    }

    fn along(&self, axis: usize) -> impl Iterator<Item = f64> {
        self.keypoints.iter().skip(axis).step_by(3).copied()
    }

    fn area(&self) -> f64 {
        let span = |axis| {
            self.along(axis).fold(f64::MIN, f64::max) - self.along(axis).fold(f64::MAX, f64::min)
        };
        span(0) * span(1)
    }

    /// With no labelled joint, distances are from a box three times the person's.
    fn similarity(&self, (person, instance): Label, sigmas: &[f64]) -> f64 {
        let [left, top, width, height] = instance.bbox.map(f64::from);
        let beyond = |at: f64, start: f64, len: f64| {
            ((at - start - len / 2.0).abs() - 1.5 * len).clamp(0.0, f64::MAX)
        };
        let terms = (self.along(0).zip(self.along(1)).zip(sigmas).enumerate()).filter_map(
            |(joint, ((x, y), sigma))| {
                let [across, down] = match is_labelled(person) {
                    true => person.joints[joint]
                        .map(|label| [x - f64::from(label[0]), y - f64::from(label[1])])?,
                    false => [beyond(x, left, width), beyond(y, top, height)],
                };
                Some(
                    (-(across * across + down * down)
                        / (8.0 * sigma * sigma * (instance.area + f64::EPSILON)))
                        .exp(),
                )
            },
        );
        mean(terms).unwrap_or(0.0)
    }
}

type Label<'a> = (&'a Person, &'a Instance);

/// One category's labels and detections in one picture.
#[derive(Default)]
struct Scene<'a> {
    labels: Vec<Label<'a>>,
    /// The best first, each with its similarity to each label.
    detections: Vec<(&'a Detection, Vec<f64>)>,
}

impl Scene<'_> {
    /// Each detection takes the likeliest label that is left. Gives the score of each that counts and whether it is right,
    /// and the number of labels to be found.
    fn matches(&self, threshold: f64, areas: &RangeInclusive<f64>) -> (Vec<(f64, bool)>, usize) {
        let counts = Vec::from_iter(
            self.labels
                .iter()
                .map(|(person, it)| is_labelled(person) && areas.contains(&it.area)),
        );
        let (mut is_taken, mut verdicts) = (vec![false; counts.len()], Vec::new());
        for (detection, similarities) in &self.detections {
            let near = (0..counts.len())
                .filter(|&label| !is_taken[label] && similarities[label] >= threshold);
            match near.max_by(|&a, &b| {
                counts[a]
                    .cmp(&counts[b])
                    .then(similarities[a].total_cmp(&similarities[b]))
            }) {
                Some(label) => {
                    is_taken[label] = !self.labels[label].1.is_crowd;
                    verdicts.extend(counts[label].then_some((detection.score, true)));
                }
                None => verdicts.extend(
                    areas
                        .contains(&detection.area())
                        .then_some((detection.score, false)),
                ),
            }
        }
        (
            verdicts,
            counts.into_iter().filter(|&counts| counts).count(),
        )
    }
}

/// COCO's figures, under its names. One is missing where nobody is of that size.
pub fn average_precision<'a>(
    labels: impl Iterator<Item = &'a Person>,
    detections: &[Detection],
    skeleton: &Skeleton,
) -> [(&'static str, Option<f64>); 6] {
    let mut categories = BTreeMap::<_, BTreeMap<_, Scene>>::new();
    for (person, instance) in
        labels.filter_map(|person| Some((person, person.instance.as_deref()?)))
    {
        let scenes = categories.entry(key(&instance.category_id)).or_default();
        scenes
            .entry(key(&instance.image_id))
            .or_default()
            .labels
            .push((person, instance));
    }
    let (sigmas, mut ranked) = (sigmas(skeleton), Vec::from_iter(detections));
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    for detection in ranked {
        let scenes = categories.entry(key(&detection.category_id)).or_default();
        let scene = scenes.entry(key(&detection.image_id)).or_default();
        if scene.detections.len() < MOST_IN_A_PICTURE {
            let similarities = scene
                .labels
                .iter()
                .map(|&label| detection.similarity(label, &sigmas));
            scene.detections.push((detection, similarities.collect()));
        }
    }
    let figure = |thresholds: std::ops::Range<usize>, areas, place: usize| {
        let cases = thresholds.flat_map(|step| {
            categories
                .values()
                .map(move |scenes| (scenes, 0.5 + 0.05 * step as f64))
        });
        mean(cases.filter_map(|(scenes, threshold)| {
            Some(precision_and_recall(scenes.values(), threshold, &areas)?[place])
        }))
    };
    [
        ("AP", figure(0..THRESHOLDS, ANY_AREA, 0)),
        ("AP50", figure(0..1, ANY_AREA, 0)),
        ("AP75", figure(5..6, ANY_AREA, 0)),
        ("APM", figure(0..THRESHOLDS, MEDIUM, 0)),
        ("APL", figure(0..THRESHOLDS, LARGE, 0)),
        ("AR", figure(0..THRESHOLDS, ANY_AREA, 1)),
    ]
}

/// The precision is the mean, over 101 levels of recall, of the best at that level or above.
fn precision_and_recall<'a>(
    scenes: impl Iterator<Item = &'a Scene<'a>>,
    threshold: f64,
    areas: &RangeInclusive<f64>,
) -> Option<[f64; 2]> {
    let (verdicts, labels): (Vec<_>, Vec<_>) =
        scenes.map(|scene| scene.matches(threshold, areas)).unzip();
    let (mut verdicts, labels) = (
        verdicts.concat(),
        Some(labels.iter().sum::<usize>()).filter(|&labels| labels > 0)? as f64,
    );
    verdicts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut best, mut right) = ([0.0_f64; 101], 0.0);
    for (seen, _) in (1..).zip(verdicts).filter(|(_, (_, is_right))| *is_right) {
        right += 1.0;
        for (level, best) in best.iter_mut().enumerate() {
            if level as f64 * 0.01 <= right / labels {
                *best = best.max(right / f64::from(seen));
            }
        }
    }
    Some([mean(best.into_iter())?, right / labels])
}

fn sigmas(skeleton: &Skeleton) -> Vec<f64> {
    let sigma = |name: &String| {
        let name = name.to_lowercase();
        let is_named = |part| {
            name.split(|letter: char| !letter.is_alphabetic())
                .any(|word| word.ends_with(part) && word != "rear")
        };
        SIGMAS
            .iter()
            .find(|&&(part, _)| is_named(part))
            .map_or(OTHER_SIGMA, |found| found.1)
    };
    skeleton.names().iter().map(sigma).collect()
}

/// Equal scores rank by their pictures' ids, which sort as numbers if they are such.
fn key(id: &Value) -> (Option<i64>, String) {
    let Id(text) = id.clone().into();
    (text.parse().ok(), text)
}

fn is_labelled(person: &Person) -> bool {
    person.joints.iter().any(Option::is_some)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::annotations::Annotations;

    /// `tools/make_oks_fixture.py` wrote the file, with pycocotools' figures in it.
    #[test]
    fn every_figure_equals_that_of_pycocotools() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/program/fixtures/oks.json");
        let (labels, file) = (
            Annotations::read(&path).unwrap(),
            std::fs::read(&path).unwrap(),
        );
        let file: Value = serde_json::from_slice(&file).unwrap();
        let detections =
            Vec::from_iter(
                file["results"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|result| Detection {
                        image_id: result["image_id"].clone(),
                        category_id: result["category_id"].clone(),
                        keypoints: serde_json::from_value(result["keypoints"].clone()).unwrap(),
                        score: result["score"].as_f64().unwrap(),
                    }),
            );
        let everyone = labels.people.iter().chain(&labels.bystanders);
        for (name, ours) in average_precision(everyone, &detections, &labels.skeleton) {
            let theirs = file["figures"][name].as_f64().unwrap();
            assert!(
                (0.05..0.95).contains(&theirs) && (ours.unwrap() - theirs).abs() < 1e-12,
                "{name}: {ours:?} and {theirs}"
            );
        }
    }
}
