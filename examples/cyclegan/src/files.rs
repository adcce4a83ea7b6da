//! An experiment's folder: its checkpoints and weight files.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use plimsoll::program::write_atomically;
use plimsoll::{Error, Module, Result, WeightFile};
use tracing::info;

use crate::args::CommonArgs;
use crate::learner::Model;
use crate::networks::Network;

pub const LATEST: &str = "latest";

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

    /// Writes what follows from the latest checkpoint: its weight files, and whatever is missing of
    /// the saves that are `due` to be kept under other names.
    pub fn export(&self, model: &Model, due: &[String]) -> Result<()> {
        for (name, network) in model.networks() {
            network.save_weights(self.weights(LATEST, name, "safetensors"))?;
        }
        let files = |epoch: &str| {
            let networks = model.networks().into_iter();
            let weights = networks.map(|(name, _)| self.weights(epoch, name, "safetensors"));
            Vec::from_iter([self.checkpoint(epoch)].into_iter().chain(weights))
        };
        for epoch in due {
            let copies = files(LATEST).into_iter().zip(files(epoch));
            for (latest, copy) in copies.filter(|(_, copy)| !copy.is_file()) {
                write_atomically(&copy, |out| {
                    io::copy(&mut File::open(latest)?, out).map(drop)
                })?;
                if copy == self.checkpoint(epoch) {
                    info!("saved {}", copy.display());
                }
            }
        }
        Ok(())
    }

    /// The names of our checkpoints and weight files, of the epochs that `is_wanted`.
    pub fn saves(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = match entries {
            // Only the first rank makes the folder, and the others may be on other machines.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|cause| Error::bad_file(&self.folder, cause))?,
        };
        let files = entries.into_iter().filter(|entry| entry.path().is_file());
        let names = files.filter_map(|entry| entry.file_name().into_string().ok());
        let names = names.filter(|name| epoch_of(name).is_some_and(&is_wanted));
        Ok(names.collect())
    }

    /// Whether the latest checkpoint is that of `epoch`.
    pub fn is_latest(&self, epoch: &str) -> bool {
        let checksum = |epoch| {
            let file = WeightFile::open(self.checkpoint(epoch)).ok()?;
            file.metadata("plimsoll.crc32").map(String::from)
        };
        checksum(epoch) == checksum(LATEST)
    }

    pub fn load_networks(&self, epoch: &str, model: &Model) -> Result<()> {
        for (name, network) in model.networks() {
            let (first, _) = network.parameters().remove(0);
            let (file, own) = (
                WeightFile::open(self.find_weights(epoch, name)?)?,
                first.as_str(),
            );
            load_network(network, &file.model_with(&[own])?)?;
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

fn epoch_of(file_name: &str) -> Option<&str> {
    let stem = file_name.strip_suffix(".safetensors")?;
    (stem.strip_suffix("_checkpoint")).or_else(|| Some(stem.rsplit_once("_net_")?.0))
}

/// Like the reference, it overlooks the running statistics that old versions of PyTorch kept for instance norm.
pub fn load_network(network: &Network, file: &WeightFile) -> Result<()> {
    const STATISTICS: [&str; 3] = [".running_mean", ".running_var", ".num_batches_tracked"];
    let is_statistic = |name: &String| STATISTICS.iter().any(|end| name.ends_with(end));
    match network.load_matching_weights_from(file) {
        Ok(report) if report.is_complete() && report.unused.iter().all(is_statistic) => Ok(()),
        _ => network.load_weights_from(file).map(drop),
    }
}
