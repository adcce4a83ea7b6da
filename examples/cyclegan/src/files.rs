//! An experiment's folder: its checkpoints and weight files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use plimsoll::{Error, Module, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::{info, warn};

use crate::args::{CommonArgs, TrainArgs};
use crate::model::Learner;
use crate::networks::Network;

/// Old PyTorch saved these for instance norm, which does not use them.
const STALE_BUFFERS: [&str; 3] = [".running_mean", ".running_var", ".num_batches_tracked"];

/// How far training has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Counted from 1.
    pub epoch: u64,
    pub samples_in_epoch: usize,
    pub samples: u64,
}

/// What a checkpoint holds beside the trainer's own state.
#[derive(Serialize, Deserialize)]
struct Extra {
    position: Position,
    flags: BTreeMap<String, Value>,
}

pub struct Experiment {
    pub folder: PathBuf,
}

impl Experiment {
    pub fn new(args: &CommonArgs) -> Self {
        Self {
            folder: args.checkpoints_dir.join(&args.name),
        }
    }

    pub fn checkpoint(&self, epoch: &str) -> PathBuf {
        self.folder.join(format!("{epoch}_checkpoint.safetensors"))
    }

    /// A network's weight file: ours if there is one, or else PyTorch's.
    pub fn find_weights(&self, epoch: &str, network: &str) -> Result<PathBuf> {
        let paths = ["safetensors", "pth"].map(|extension| self.weights(epoch, network, extension));
        paths.into_iter().find(|path| path.exists()).ok_or_else(|| {
            Error::bad_file(
                &self.folder,
                format_args!("has no {epoch}_net_{network}.safetensors or .pth"),
            )
        })
    }

    /// The checkpoint goes first: it alone is enough to resume, wherever the writing stops.
    pub fn save(
        &self,
        epoch: &str,
        args: &TrainArgs,
        learner: &Learner<'_>,
        position: Position,
    ) -> Result<()> {
        learner.trainer.save(
            self.checkpoint(epoch),
            &learner.model,
            &Extra {
                position,
                flags: flags(args),
            },
        )?;
        let save_weights = |(name, network): (&str, &Network)| {
            network.save_weights(self.weights(epoch, name, "safetensors"))
        };
        learner
            .model
            .networks()
            .into_iter()
            .try_for_each(save_weights)
    }

    /// Resumes from a checkpoint and says where it stopped, or else takes the weights alone.
    pub fn resume(&self, args: &TrainArgs, learner: &mut Learner<'_>) -> Result<Option<Position>> {
        let (epoch, checkpoint) = (&args.common.epoch, self.checkpoint(&args.common.epoch));
        if !checkpoint.exists() {
            for (name, network) in learner.model.networks() {
                load_weights(network, &self.find_weights(epoch, name)?)?;
            }
            info!(
                "going on from the {epoch} weights in {}, with a fresh optimizer",
                self.folder.display()
            );
            return Ok(None);
        }
        let saved: Extra = learner.trainer.resume(&checkpoint, &learner.model)?;
        info!(
            "resumed from {} after step {}",
            checkpoint.display(),
            learner.trainer.steps()
        );
        for (flag, now) in flags(args) {
            if let Some(before) = saved.flags.get(&flag).filter(|&before| *before != now) {
                warn!(
                    "--{flag} is now {}; the checkpoint was trained with {}",
                    spelt(&now),
                    spelt(before)
                );
            }
        }
        Ok(Some(saved.position))
    }

    fn weights(&self, epoch: &str, network: &str, extension: &str) -> PathBuf {
        self.folder
            .join(format!("{epoch}_net_{network}.{extension}"))
    }
}

pub fn load_weights(network: &Network, path: &Path) -> Result<()> {
    let is_stale = |name: &String| STALE_BUFFERS.iter().any(|ending| name.ends_with(ending));
    match network
        .load_weights(path)?
        .unused
        .into_iter()
        .find(|name| !is_stale(name))
    {
        Some(name) => Err(Error::bad_file(
            path,
            format_args!("does not fit this model, which has no place for {name}"),
        )),
        None => Ok(()),
    }
}

/// The flags that decide what is learnt.
fn flags(args: &TrainArgs) -> BTreeMap<String, Value> {
    let groups = serde_json::json!([args.common.data, args.common.networks, args.recipe]);
    let groups = groups
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object);
    groups
        .flatten()
        .map(|(flag, value)| (flag.clone(), value.clone()))
        .collect()
}

fn spelt(value: &Value) -> String {
    match value {
        Value::Null => "its default".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
