//! The joints that the network finds, and the JSON file that lists them.

use std::path::{Path, PathBuf};

use plimsoll::Result;
use plimsoll::program::{Run, write_atomically};
use serde_json::json;

use crate::skeleton::Skeleton;
use crate::view::{Point, View};

#[derive(Clone, Copy, Debug)]
pub struct Keypoint {
    pub point: Point,
    /// The height of the heatmap's peak: near 1 when the network is sure.
    pub score: f32,
}

impl Keypoint {
    /// The x, the y and the score, as files have them.
    pub fn rounded(&self) -> [f64; 3] {
        let ([x, y], score) = (self.point, self.score);
        [(x, 1e2), (y, 1e2), (score, 1e4)]
            .map(|(value, scale)| (f64::from(value) * scale).round() / scale)
    }

    pub fn in_picture(self, view: &View) -> Self {
        Self {
            point: view.in_picture(self.point),
            ..self
        }
    }
}

/// `keypoints.json`, with a line for each person.
#[derive(Default)]
pub struct KeypointFile {
    lines: Vec<String>,
}

impl KeypointFile {
    /// `source` is an object that says who this is.
    pub fn add(&mut self, mut source: serde_json::Value, keypoints: &[Keypoint]) {
        source["keypoints"] = keypoints.iter().map(|it| json!(it.rounded())).collect();
        self.lines.push(source.to_string());
    }

    pub fn path_in(folder: &Path) -> PathBuf {
        folder.join("keypoints.json")
    }

    pub fn save(&self, run: &mut Run, folder: &Path, skeleton: &Skeleton) {
        run.save(&Self::path_in(folder), |path| self.write(path, skeleton));
    }

    fn write(&self, path: &Path, skeleton: &Skeleton) -> Result<()> {
        write_atomically(path, |out| {
            let (joints, bones) = (json!(skeleton.names()), json!(skeleton.bones()));
            writeln!(
                out,
                "{{\"joints\": {joints},\n \"bones\": {bones},\n \"people\": ["
            )?;
            writeln!(out, "  {}]}}", self.lines.join(",\n  "))
        })
    }
}
