//! An experiment's folder: its checkpoints and weight files.

use std::path::{Path, PathBuf};

use plimsoll::{Error, Module, Result};
use tracing::info;

use crate::args::CommonArgs;
use crate::learner::Model;
use crate::networks::Network;

/// Old PyTorch saved these for instance norm, which does not use them.
const STALE_BUFFERS: [&str; 3] = [".running_mean", ".running_var", ".num_batches_tracked"];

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

    pub fn save_networks(&self, epoch: &str, model: &Model) -> Result<()> {
        model
            .networks()
            .into_iter()
            .try_for_each(|(name, network)| {
                network.save_weights(self.weights(epoch, name, "safetensors"))
            })
    }

    pub fn load_networks(&self, epoch: &str, model: &Model) -> Result<()> {
        for (name, network) in model.networks() {
            load_weights(network, &self.find_weights(epoch, name)?)?;
        }
        info!(
            "going on from the {epoch} weights in {}, with a fresh optimizer",
            self.folder.display()
        );
        Ok(())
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
