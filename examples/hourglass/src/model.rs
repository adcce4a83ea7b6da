//! The network's training step, and its use on pictures.

use std::path::PathBuf;

use plimsoll::data::{Image, Share};
use plimsoll::loss::mse;
use plimsoll::program::Run;
use plimsoll::{
    Adam, Device, DryRun, Error, OptimizerId, Result, Step, StepReport, Tensor, Trainer,
};

use crate::args::ModelArgs;
use crate::heatmaps::{Heatmaps, Targets};
use crate::keypoints::Keypoint;
use crate::network::Hourglass;
use crate::skeleton::Skeleton;
use crate::weights::Weights;

pub const LOSS: &str = "heatmap";

pub type Batch = Share<(Image, Targets)>;
/// A micro-batch's pictures and target heatmaps.
type Piece = (Tensor, Tensor);

/// A network, with the trainer that recovers it from any shortage of memory.
pub struct Model {
    pub network: Hourglass,
    pub trainer: Trainer,
    pub skeleton: Skeleton,
    pub input_size: usize,
    /// Whether to average with the mirrored picture's heatmaps, if the skeleton has sides.
    pub flip_test: bool,
    /// The file of the weights, unless they are being trained.
    pub source: Option<PathBuf>,
}

/// What the network makes of one picture.
pub struct Estimate {
    /// In the view.
    pub keypoints: Vec<Keypoint>,
    /// The last stack's, without the mirrored pass.
    pub heatmaps: Heatmaps,
}

impl Model {
    /// The model for `eval` or `predict`.
    pub fn load(
        run: &Run,
        args: &ModelArgs,
        weights: &Weights,
        skeleton: &Skeleton,
    ) -> Result<Self> {
        let input_size = weights.input_size(args.input_size);
        let build = |device: &Device, trainer| {
            Ok(Self {
                network: weights.network(device)?,
                trainer,
                skeleton: skeleton.clone(),
                input_size,
                source: Some(weights.path().into()),
                flip_test: !args.no_flip_test,
            })
        };
        run.build(build, |model| model.estimate_needs(1))
    }

    /// For square pictures of the input's size.
    pub fn estimate(&mut self, pictures: Vec<Image>) -> Result<(Vec<Estimate>, StepReport)> {
        let count = pictures.len();
        let batch = self.with_mirrored(pictures);
        let (heatmaps, report) = self
            .trainer
            .infer(&batch, |pictures| last_stack(&self.network, pictures))?;
        let mut plain: Vec<Heatmaps> = heatmaps.into_iter().flatten().collect();
        if !plain
            .iter()
            .flat_map(|heatmaps| &heatmaps.values)
            .all(|value| value.is_finite())
        {
            let cause = "the weights give heatmaps that are not finite";
            return Err(match &self.source {
                Some(path) => Error::bad_file(path, cause),
                None => Error::NonFinite(cause.into()),
            });
        }
        let mirrored = plain.split_off(count);
        let estimates = plain
            .into_iter()
            .enumerate()
            .map(|(place, heatmaps)| Estimate {
                keypoints: match mirrored.get(place) {
                    Some(mirrored) => heatmaps.averaged_with(mirrored, &self.skeleton).peaks(),
                    None => heatmaps.peaks(),
                },
                heatmaps,
            });
        Ok((estimates.collect(), report))
    }

    /// `--dry-run` for `eval` and `predict`.
    pub fn play_estimates(&mut self, run: &mut Run, batch_size: usize) -> Result<()> {
        let pictures = self.blanks(batch_size)?;
        run.play(&self.estimate_needs(batch_size)?, || {
            Ok(self.estimate(pictures.clone())?.1)
        })
    }

    fn estimate_needs(&self, batch_size: usize) -> Result<DryRun> {
        let batch = self.with_mirrored(self.blanks(batch_size)?);
        self.trainer
            .dry_run_inference(&batch, |pictures| last_stack(&self.network, pictures))
    }

    fn blanks(&self, count: usize) -> Result<Vec<Image>> {
        let side = self.input_size;
        Ok(vec![
            Image::from_pixels(
                side,
                side,
                3,
                vec![0; 3 * side * side]
            )?;
            count
        ])
    }

    fn with_mirrored(&self, mut pictures: Vec<Image>) -> Vec<Image> {
        if self.flip_test && self.skeleton.can_mirror() {
            pictures.extend(Vec::from_iter(pictures.iter().map(Image::flip_horizontal)));
        }
        pictures
    }
}

fn last_stack(network: &Hourglass, pictures: &Tensor) -> Result<Vec<Heatmaps>> {
    network
        .forward(pictures)?
        .last()
        .map_or(Ok(Vec::new()), Heatmaps::unstack)
}

/// A model with its optimizer.
pub struct Learner {
    pub model: Model,
    optimizer: OptimizerId,
}

impl Learner {
    pub fn new(mut model: Model, rate: f64) -> Result<Self> {
        let optimizer = model
            .trainer
            .optimizer(Adam::new(rate), model.network.trained_parameters())?;
        Ok(Self { model, optimizer })
    }

    pub fn step(&mut self, batch: &Batch, rate: f64) -> Result<StepReport> {
        let Model {
            network, trainer, ..
        } = &mut self.model;
        trainer.set_learning_rate(&self.optimizer, rate)?;
        trainer.step(batch, minimize(network, self.optimizer))
    }

    pub fn dry_run(&self, batch: &Batch) -> Result<DryRun> {
        let Model {
            network, trainer, ..
        } = &self.model;
        trainer.dry_run(batch, minimize(network, self.optimizer))
    }
}

/// Every stack learns the same targets. The loss is the squared error averaged over all of them.
fn minimize(
    network: &Hourglass,
    optimizer: OptimizerId,
) -> impl Fn(&Step<'_, Piece>, &Piece) -> Result<()> {
    move |step, (pictures, targets)| {
        let stacks = network.forward(pictures)?;
        let (count, zero) = (stacks.len() as f64, Tensor::zeros(&[], targets.device())?);
        let total = stacks
            .into_iter()
            .try_fold(zero, |total, heatmaps| total + mse(&heatmaps, targets))?;
        step.minimize(&optimizer, [(LOSS, (total / count)?)])
    }
}
