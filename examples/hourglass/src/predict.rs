//! `hourglass predict`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll::data::{Image, ImageFolder};
use plimsoll::program::{Gallery, Run};
use plimsoll::{Error, Result, WeightFile};
use serde_json::json;
use tracing::{info, warn};

use crate::args::PredictArgs;
use crate::draw;
use crate::keypoints::KeypointFile;
use crate::model::{Estimate, Model};
use crate::network::STRIDE;
use crate::skeleton::Skeleton;
use crate::view::View;
use crate::weights::Weights;

pub fn predict(args: &PredictArgs) -> Result<()> {
    let weights = Weights::open(&args.model.weights)?;
    let skeleton = weights
        .skeleton
        .clone()
        .unwrap_or_else(|| guess_skeleton(&weights));
    let (paths, dead_links) = list_pictures(&args.images, &args.out)?;
    let run_args = (args.run.clone())
        .reading([&args.model.weights])
        .writing_in([&args.out])
        .writing([KeypointFile::path_in(&args.out)])
        .writing(&args.heatmaps);
    run_args.run(|run| {
        let mut model = Model::load(run, &args.model, &weights, &skeleton)?;
        if args.run.dry_run {
            return model.play_estimates(run, args.model.batch_size);
        }
        let mut results = Results {
            args,
            model,
            gallery: Gallery::new(&args.out, "Poses"),
            keypoints: KeypointFile::default(),
            heatmaps: Vec::new(),
            done: 0,
            unreadable: dead_links,
        };
        run.expect_steps(paths.len().div_ceil(args.model.batch_size) as u64);
        let outcome =
            (paths.chunks(args.model.batch_size)).try_for_each(|batch| match run.should_stop() {
                true => Ok(()),
                false => results.add_batch(run, batch),
            });
        outcome.and(results.save(run))
    })
}

fn guess_skeleton(weights: &Weights) -> Skeleton {
    let skeleton = Skeleton::guess(weights.shape.joints, &[Skeleton::mpii(), Skeleton::coco()]);
    let guess = match skeleton.len() {
        16 => "taken to be MPII's",
        17 => "taken to be COCO's",
        _ => "numbered, with no bones and no flip test",
    };
    info!(
        "{} does not name its {} joints, so they are {guess}",
        weights.path().display(),
        skeleton.len()
    );
    skeleton
}

/// A folder may hold `out`, and with it the drawings of an earlier run, which are left out. So are
/// links to nowhere, which are counted.
fn list_pictures(given: &[PathBuf], out: &Path) -> Result<(Vec<PathBuf>, usize)> {
    let drawings = out.join("images").canonicalize().ok();
    let is_drawing = |path: &Path| {
        path.to_string_lossy().ends_with("_pose.png")
            && path.parent().and_then(|folder| folder.canonicalize().ok()) == drawings
    };
    let (mut paths, mut dead_links) = (Vec::new(), 0);
    for path in given {
        if path
            .metadata()
            .map_err(|cause| Error::bad_file(path, cause))?
            .is_dir()
        {
            let folder = ImageFolder::open(path)?;
            dead_links += folder.skipped();
            let found = (0..folder.len()).filter(|&index| !folder.is_skipped(index));
            let found = found.map(|index| folder.path(index));
            paths.extend(found.filter(|path| !is_drawing(path)).map(Path::to_owned));
        } else if drawings.is_some() && is_drawing(path) {
            let cause = "is an input, but lies among the drawings that this run may replace";
            return Err(Error::bad_file(path, cause));
        } else {
            paths.push(path.clone());
        }
    }
    Ok((paths, dead_links))
}

struct Results<'a> {
    args: &'a PredictArgs,
    model: Model,
    gallery: Gallery,
    keypoints: KeypointFile,
    heatmaps: Vec<f32>,
    done: usize,
    unreadable: usize,
}

impl Results<'_> {
    fn add_batch(&mut self, run: &mut Run, paths: &[PathBuf]) -> Result<()> {
        let (mut readable, mut inputs) = (Vec::new(), Vec::new());
        for path in paths {
            match Image::open_listed(path, self.args.model.pixel_range) {
                Ok(picture) => {
                    inputs.push(View::whole(&picture).cut(&picture, self.model.input_size)?);
                    readable.push((path, picture));
                }
                Err(Error::Input(cause)) => {
                    warn!("skipping {cause}");
                    self.unreadable += 1;
                }
                Err(error) => return Err(error),
            }
        }
        let mut estimates = Vec::new();
        if !inputs.is_empty() {
            run.step(|| {
                let (found, report) = self.model.estimate(inputs)?;
                estimates = found;
                Ok(report)
            })?;
        }
        (readable.into_iter().zip(estimates))
            .try_for_each(|((path, picture), estimate)| self.add(path, &picture, estimate))
    }

    fn add(&mut self, path: &Path, picture: &Image, estimate: Estimate) -> Result<()> {
        let view = View::whole(picture);
        let keypoints: Vec<_> = estimate
            .keypoints
            .iter()
            .map(|keypoint| keypoint.in_picture(&view))
            .collect();
        let joints = draw::confident(&keypoints, self.args.min_score as f32);
        let drawing = draw::pose(picture, &self.model.skeleton, &joints)?;
        let name = self
            .gallery
            .claim_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        let image = path.to_string_lossy();
        self.gallery.add(&name, &image, &[("pose", drawing)])?;
        let source = json!({"image": image, "drawing": format!("images/{name}_pose.png")});
        self.keypoints.add(source, &keypoints);
        if self.args.heatmaps.is_some() {
            self.heatmaps.extend(estimate.heatmaps.values);
        }
        self.done += 1;
        Ok(())
    }

    /// Broken pictures do not cost the others their results, but the exit status tells of them.
    fn save(mut self, run: &mut Run) -> Result<()> {
        if self.done > 0 {
            self.keypoints
                .save(run, &self.args.out, &self.model.skeleton);
            if let Some(path) = &self.args.heatmaps {
                let side = self.model.input_size / STRIDE;
                let entries = [(
                    "heatmaps".into(),
                    vec![self.done, self.model.skeleton.len(), side, side],
                )];
                // They are too large to copy for a second try.
                let mut heatmaps = Some(std::mem::take(&mut self.heatmaps));
                run.save(path, |path| {
                    WeightFile::write(path, &entries, &BTreeMap::new(), |_| {
                        heatmaps
                            .take()
                            .ok_or_else(|| Error::other(format!("cannot write {}", path.display())))
                    })
                });
            }
            info!(
                "found the joints in {} pictures: keypoints.json and {}",
                self.done,
                self.gallery.save()?.display()
            );
        }
        match self.unreadable {
            0 => Ok(()),
            count => Err(Error::Input(format!(
                "{count} of the {} pictures could not be read",
                count + self.done
            ))),
        }
    }
}
