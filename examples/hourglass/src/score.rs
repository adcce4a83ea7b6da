//! The share of joints that are found near their labels, PCK or PCKh, and for COCO's files its metric too.

use std::fmt;

use plimsoll::Result;
use plimsoll::program::Run;
use serde_json::{Map, json};

use crate::annotations::{MARGIN, Person};
use crate::keypoints::Keypoint;
use crate::people::People;
use crate::precision::{Detection, average_precision};
use crate::view::distance;

/// The length by which a person's errors are measured.
#[derive(Clone, Copy, Debug)]
enum Yardstick {
    Head,
    /// From a shoulder to the opposite hip: the first of these two that is labelled.
    Torso([[usize; 2]; 2]),
    /// The box's longer side, for things that have neither.
    Box,
}

impl Yardstick {
    fn of(self, person: &Person) -> Option<f32> {
        let length =
            |&[from, to]: &[usize; 2]| Some(distance(person.joints[from]?, person.joints[to]?));
        match self {
            Self::Head => person.head_size,
            Self::Torso(diagonals) => diagonals
                .iter()
                .filter_map(length)
                .find(|&length| length > 0.0),
            Self::Box => Some(person.side / MARGIN),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Count {
    right: usize,
    labelled: usize,
}

impl Count {
    fn share(self) -> Option<f64> {
        (self.labelled > 0).then(|| self.right as f64 / self.labelled as f64)
    }
}

/// It prints as a table by joint.
pub struct Score<'a> {
    people: &'a People,
    yardstick: Yardstick,
    threshold: f64,
    by_joint: Vec<Count>,
    scored: usize,
    /// People who have no yardstick.
    unscored: usize,
    seen: Vec<&'a Person>,
    pub detections: Vec<Detection>,
}

impl<'a> Score<'a> {
    pub fn new(people: &'a People, threshold: Option<f64>) -> Self {
        let torso = people.skeleton().torso_diagonals().map(Yardstick::Torso);
        let is_usable = |yardstick: &Yardstick| {
            people
                .all()
                .iter()
                .any(|person| yardstick.of(person).is_some())
        };
        let yardstick = [Yardstick::Head]
            .into_iter()
            .chain(torso)
            .find(is_usable)
            .unwrap_or(Yardstick::Box);
        Self {
            people,
            yardstick,
            threshold: threshold.unwrap_or(match yardstick {
                Yardstick::Head => 0.5,
                _ => 0.2,
            }),
            by_joint: vec![Count::default(); people.skeleton().len()],
            scored: 0,
            unscored: 0,
            seen: Vec::new(),
            detections: Vec::new(),
        }
    }

    /// `found` is in the picture's pixels.
    pub fn add(&mut self, person: &'a Person, found: &[Keypoint]) {
        self.seen.push(person);
        self.detections.extend(Detection::of(person, found));
        let Some(length) = self.yardstick.of(person) else {
            self.unscored += 1;
            return;
        };
        self.scored += 1;
        for ((count, label), found) in self.by_joint.iter_mut().zip(&person.joints).zip(found) {
            if let Some(label) = *label {
                count.labelled += 1;
                count.right +=
                    usize::from(distance(label, found.point) <= self.threshold as f32 * length);
            }
        }
    }

    /// Over all labelled joints, if there have been any.
    pub fn pck(&self) -> Option<f64> {
        self.total().share()
    }

    /// Those of COCO's figures that these people give, with AP first.
    pub fn precisions(&self) -> Vec<(&'static str, f64)> {
        let labels = self.seen.iter().copied().chain(self.people.bystanders());
        let figures = average_precision(labels, &self.detections, self.people.skeleton());
        Vec::from_iter(
            figures
                .into_iter()
                .filter_map(|(name, figure)| Some((name, figure?))),
        )
    }

    pub fn metric(&self) -> String {
        let threshold = self.threshold;
        match self.yardstick {
            Yardstick::Head => format!("PCKh@{threshold}"),
            Yardstick::Torso(_) => format!("PCK@{threshold}"),
            Yardstick::Box => format!("PCK@{threshold} (box)"),
        }
    }

    pub fn summarise(&self, run: &mut Run) -> Result<()> {
        let by_joint: Map<_, _> = self
            .rows()
            .map(|(name, count)| (name.into(), json!(count.share())))
            .collect();
        run.summarise("pck", self.pck())?;
        for (name, figure) in self.precisions() {
            run.summarise(&name.to_lowercase(), figure)?;
        }
        run.summarise("metric", self.metric())?;
        run.summarise("pck_by_joint", by_joint)?;
        run.summarise("people", self.scored)?;
        run.summarise("people_without_torso", self.unscored)?;
        run.summarise("skipped", self.people.skipped())
    }

    fn rows(&self) -> impl Iterator<Item = (&str, Count)> {
        let names = self.people.skeleton().names().iter();
        names.map(String::as_str).zip(self.by_joint.iter().copied())
    }

    fn total(&self) -> Count {
        Count {
            right: self.by_joint.iter().map(|count| count.right).sum(),
            labelled: self.by_joint.iter().map(|count| count.labelled).sum(),
        }
    }
}

impl fmt::Display for Score<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metric = self.metric();
        let name_width = self
            .rows()
            .map(|(name, _)| name.chars().count())
            .fold(5, usize::max);
        write!(out, "{:name_width$}  {metric}  labelled", "joint")?;
        for (name, count) in self.rows().chain([("all", self.total())]) {
            let share = count
                .share()
                .map_or("-".into(), |share| format!("{share:.3}"));
            write!(
                out,
                "\n{name:name_width$}  {share:>0$}  {1:8}",
                metric.len(),
                count.labelled
            )?;
        }
        for (place, (name, figure)) in self.precisions().into_iter().enumerate() {
            write!(
                out,
                "{}  {name} {figure:.3}",
                if place == 0 { "\nOKS" } else { "" }
            )?;
        }
        write!(out, "\nscored {} people", self.scored)?;
        if self.unscored > 0 {
            write!(
                out,
                ", but not {} who lack a labelled shoulder and opposite hip",
                self.unscored
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pck(people: &People, guess: impl Fn(&Person, usize) -> [f32; 2]) -> f64 {
        let mut score = Score::new(people, None);
        for person in people.all() {
            let found = (0..person.joints.len()).map(|joint| Keypoint {
                point: guess(person, joint),
                score: 1.0,
            });
            score.add(person, &found.collect::<Vec<_>>());
        }
        score.pck().unwrap()
    }

    #[test]
    fn a_joint_counts_within_half_a_head() {
        let four_joints_just_outside = |person: &Person, joint: usize| {
            let [x, y] = person.joints[joint].unwrap();
            [
                x + person.head_size.unwrap() * if joint < 4 { 0.51 } else { 0.49 },
                y,
            ]
        };
        assert_eq!(
            pck(&People::drawn(0..5, 64), four_joints_just_outside),
            0.75
        );
    }

    #[test]
    #[ignore = "needs PLIMSOLL_TEST_DATA"]
    fn the_mean_pose_scores_a_fifth_on_lsp() {
        let lsp =
            std::path::Path::new(&std::env::var_os("PLIMSOLL_TEST_DATA").unwrap()).join("lsp");
        let [training, validation] = ["train", "val"].map(|half| {
            let annotations = lsp.join(format!("annotations/person_keypoints_{half}.json"));
            People::open(&annotations, &lsp.join("images"), None).unwrap()
        });
        let mean = Vec::from_iter((0..14).map(|joint| {
            let in_view = |person: &Person| Some(person.view().in_view(person.joints[joint]?));
            let points: Vec<_> = training.all().iter().filter_map(in_view).collect();
            [0, 1].map(|axis| {
                points.iter().map(|point| point[axis]).sum::<f32>() / points.len() as f32
            })
        }));
        let score = pck(&validation, |person, joint| {
            person.view().in_picture(mean[joint])
        });
        assert!((score - 0.2).abs() < 0.01, "{score}");
    }
}
