//! What `train` is to learn, from what: the flags, the files and the defaults, made to agree.

use std::sync::Arc;

use plimsoll::data::Loader;
use plimsoll::{Device, Error, Result, Trainer};
use tracing::{info, warn};

use crate::args::{Recipe, TrainArgs};
use crate::augment::Augmented;
use crate::demo;
use crate::model::{Learner, Model};
use crate::network::{Hourglass, SIDE_STEP, Shape};
use crate::people::People;
use crate::weights::{PUBLISHED_INPUT_SIZE, Weights};

const PUBLISHED_STACKS: usize = 8;
const PUBLISHED_CHANNELS: usize = 256;

pub struct Setup<'a> {
    pub args: &'a TrainArgs,
    pub shape: Shape,
    pub input_size: usize,
    pub training: Arc<People>,
    pub validation: Option<Arc<People>>,
    weights: Option<Weights>,
}

impl<'a> Setup<'a> {
    pub fn new(args: &'a TrainArgs) -> Result<Self> {
        let recipe = &args.recipe;
        // The command that began a run also resumes it, and then the checkpoint has the weights.
        let weights = args.weights.as_deref().filter(|_| !args.resume);
        let weights = weights.map(Weights::open).transpose()?;
        if args.resume && args.weights.is_some() {
            info!("--weights is ignored, since the checkpoint has the weights");
        }
        let input_size = match &weights {
            Some(weights) => weights.input_size(recipe.input_size),
            None => recipe.input_size.unwrap_or(PUBLISHED_INPUT_SIZE),
        };
        if input_size == SIDE_STEP && recipe.batch_size == 1 {
            return Err(Error::Input(format!(
                "at --input-size {SIDE_STEP} the coarsest level is one pixel, so batch norm needs a --batch-size of 2 or more"
            )));
        }
        let (training, validation) = open_people(recipe, input_size)?;
        let shape = match &weights {
            Some(weights) => {
                check_sizes(recipe, weights)?;
                // Not matched by name, since a resumed run knows only the annotations' order.
                training.check_joints(weights.shape.joints, weights.path())?;
                if let Some(skeleton) = &weights.skeleton {
                    training.warn_if_named_unlike(skeleton, weights.path());
                }
                weights.shape
            }
            None => Shape {
                stacks: recipe.stacks.unwrap_or(PUBLISHED_STACKS),
                channels: recipe.channels.unwrap_or(PUBLISHED_CHANNELS),
                joints: training.skeleton().len(),
            },
        };
        if !training.skeleton().can_mirror() && args.augmentation.flip_chance > 0.0 {
            warn!("the joints' names give no left-right pairs, so pictures are never mirrored");
        }
        let unpaired = training.skeleton().unpaired_sides().join(", ");
        if training.skeleton().can_mirror()
            && args.augmentation.flip_chance > 0.0
            && !unpaired.is_empty()
        {
            warn!(
                "these joints have no opposite, so a mirror puts them on the wrong side unless --flip-chance is 0: {unpaired}"
            );
        }
        let matched = |people: People| people.with_joints_of(training.skeleton(), training.path());
        let validation = validation.map(matched).transpose()?.map(Arc::new);
        Ok(Self {
            args,
            shape,
            input_size,
            training: Arc::new(training),
            validation,
            weights,
        })
    }

    /// The recipe with every size filled in, as a checkpoint records it.
    pub fn recipe(&self) -> Recipe {
        Recipe {
            stacks: Some(self.shape.stacks),
            channels: Some(self.shape.channels),
            input_size: Some(self.input_size),
            ..self.args.recipe.clone()
        }
    }

    pub fn loader(&self) -> Result<Loader<Augmented>> {
        let batch_size = self.args.recipe.batch_size;
        let samples = Augmented {
            people: Arc::clone(&self.training),
            augmentation: self.args.augmentation,
            input_size: self.input_size,
            batch_size,
        };
        Ok(Loader::new(samples, batch_size)?
            .shuffle(true)
            .workers(self.args.workers))
    }

    pub fn learner(&self, device: &Device, trainer: Trainer) -> Result<Learner> {
        let network = match &self.weights {
            Some(weights) => weights.network(device)?,
            None => Hourglass::new(self.shape, device)
                .map_err(|error| error.context("building the model"))?,
        };
        let model = Model {
            network,
            trainer,
            skeleton: self.training.skeleton().clone(),
            input_size: self.input_size,
            flip_test: true,
            source: None,
        };
        Learner::new(model, self.args.recipe.lr)
    }
}

/// The people to train on, and those to score.
fn open_people(recipe: &Recipe, input_size: usize) -> Result<(People, Option<People>)> {
    let Recipe {
        annotations,
        images,
        val_annotations,
        val_images,
        ..
    } = recipe;
    match (annotations, images) {
        (Some(annotations), Some(images)) => {
            let training = People::open(annotations, images, recipe.pixel_range)?;
            let images = val_images.as_ref().unwrap_or(images);
            let validation = val_annotations
                .as_ref()
                .map(|path| People::open(path, images, recipe.pixel_range));
            Ok((training, validation.transpose()?))
        }
        (None, None) if val_annotations.is_none() => {
            info!("no --annotations, so this is a demonstration on generated figures");
            let [training, validation] = [demo::TRAINING_KEYS, demo::VALIDATION_KEYS]
                .map(|keys| People::drawn(keys, input_size));
            Ok((training, Some(validation)))
        }
        _ => Err(Error::Input(
            "training on your own data needs both --annotations and --images".into(),
        )),
    }
}

fn check_sizes(recipe: &Recipe, weights: &Weights) -> Result<()> {
    let sizes = [
        ("stacks", recipe.stacks, weights.shape.stacks),
        ("channels", recipe.channels, weights.shape.channels),
    ];
    for (flag, asked, held) in sizes {
        if let Some(asked) = asked.filter(|&asked| asked != held) {
            return Err(Error::bad_file(
                weights.path(),
                format_args!("has {held} {flag}, but --{flag} is {asked}"),
            ));
        }
    }
    Ok(())
}
