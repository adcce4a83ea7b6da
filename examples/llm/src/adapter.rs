//! LoRA adapters in PEFT's format.

use std::collections::BTreeSet;
use std::path::Path;

use plimsoll::nn::Lora;
use plimsoll::{Error, Module, Result, WeightFile};
use serde_json::{Value, json};

use crate::args::LoraArgs;
use crate::folder::{Settings, write_json};
use crate::model::{Model, PROJECTIONS};

pub const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: &str = "adapter_model.safetensors";

/// What these say is in the weights too, or matters only beside a setting that is refused.
const HARMLESS: [&str; 12] = [
    "auto_mapping",
    "base_model_name_or_path",
    "ensure_weight_tying",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "megatron_core",
    "peft_version",
    "qalora_group_size",
    "revision",
    "target_modules",
];

pub struct Adapter {
    rank: usize,
    alpha: f64,
    dropout: f64,
    /// The ends of the adapted layers' paths.
    targets: BTreeSet<String>,
    weights: Option<WeightFile>,
}

impl Adapter {
    pub fn new(flags: &LoraArgs) -> Result<Self> {
        let rank = flags.lora_rank.unwrap_or(8);
        let targets = flags
            .lora_targets
            .as_deref()
            .filter(|&names| names != "all-linear");
        let targets = targets.map_or(PROJECTIONS.into(), |names| {
            Vec::from_iter(names.split(',').map(str::trim))
        });
        let dropout = flags.lora_dropout.unwrap_or(0.0);
        if !(0.0..1.0).contains(&dropout) {
            return Err(Error::Input(format!(
                "--lora-dropout must be from 0 to below 1, not {dropout}"
            )));
        }
        Ok(Self {
            rank,
            alpha: flags.lora_alpha.unwrap_or(2.0 * rank as f64),
            dropout,
            targets: targets.into_iter().map(String::from).collect(),
            weights: None,
        })
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let mut config = Settings::read(&folder.join(CONFIG))?;
        let (rank, alpha): (usize, f64) = (
            config.take("r")?.unwrap_or(8),
            config.take("lora_alpha")?.unwrap_or(8.0),
        );
        // Rank-stabilised LoRA divides by the rank's root.
        let factor = if config.take("use_rslora")?.unwrap_or(false) {
            (rank as f64).sqrt()
        } else {
            1.0
        };
        let dropout = config.take("lora_dropout")?.unwrap_or(0.0);
        config.finish(is_harmless)?;
        let pickle = folder.join("adapter_model.bin");
        let weights = WeightFile::open(if pickle.exists() && !folder.join(WEIGHTS).exists() {
            pickle
        } else {
            folder.join(WEIGHTS)
        })?;
        let adapted = weights.names().filter_map(|name| {
            Some((
                name,
                name.strip_prefix("base_model.model.")?
                    .strip_suffix(".lora_A.weight")?,
            ))
        });
        let mut targets = BTreeSet::new();
        for (name, path) in adapted {
            if weights.shape(name).and_then(<[_]>::first) != Some(&rank) {
                return Err(Error::bad_file(
                    weights.path(),
                    format_args!("{name} does not have the rank in {CONFIG}, {rank}"),
                ));
            }
            targets.insert(path.into());
        }
        if targets.is_empty() {
            return Err(Error::bad_file(
                weights.path(),
                "holds no LoRA weights under PEFT's names",
            ));
        }
        Ok(Self {
            rank,
            alpha: alpha * factor,
            dropout,
            targets,
            weights: Some(weights),
        })
    }

    /// An adapter to train further. Only its dropout can be changed.
    pub fn read_with(folder: &Path, flags: &LoraArgs) -> Result<Self> {
        let (own, asked) = (Self::read(folder)?, Self::new(flags)?);
        let covers = |ends: &BTreeSet<String>| {
            own.targets
                .iter()
                .all(|path| ends.iter().any(|end| has_end(path, end)))
        };
        let are_there = |ends: &BTreeSet<String>| {
            ends.iter()
                .all(|end| own.targets.iter().any(|path| has_end(path, end)))
        };
        let differences = [
            ("rank", flags.lora_rank.is_some_and(|rank| rank != own.rank)),
            (
                "alpha",
                flags.lora_alpha.is_some_and(|alpha| alpha != own.alpha),
            ),
            (
                "targets",
                flags.lora_targets.is_some()
                    && !(covers(&asked.targets) && are_there(&asked.targets)),
            ),
        ];
        match differences.into_iter().find(|&(_, differs)| differs) {
            Some((flag, _)) => Err(Error::bad_file(
                folder,
                format_args!("--lora-{flag} differs from this adapter's own; leave it out"),
            )),
            None => Ok(Self {
                dropout: flags.lora_dropout.unwrap_or(own.dropout),
                ..own
            }),
        }
    }

    /// The flags that make its like, so that resuming needs only the checkpoint.
    pub fn flags(&self) -> LoraArgs {
        LoraArgs {
            lora_rank: Some(self.rank),
            lora_alpha: Some(self.alpha),
            lora_dropout: Some(self.dropout),
            lora_targets: Some(Vec::from_iter(self.targets.iter().cloned()).join(",")),
        }
    }

    pub fn attach(&self, model: &Model) -> Result<Lora> {
        let parameters = model.parameters();
        let layers = parameters
            .iter()
            .filter_map(|(name, _)| name.strip_suffix(".weight"));
        let layers =
            Vec::from_iter(layers.filter(|path| PROJECTIONS.iter().any(|end| has_end(path, end))));
        if let Some(stray) = self
            .targets
            .iter()
            .find(|end| !layers.iter().any(|path| has_end(path, end)))
        {
            return Err(Error::Input(format!(
                "the adapter is for {stray:?}, which is no linear layer of this model's blocks; those are {}",
                PROJECTIONS.join(", ")
            )));
        }
        let is_target = |path: &str| self.targets.iter().any(|end| has_end(path, end));
        let lora = Lora::new(model, self.rank, self.alpha, is_target)?.dropout(self.dropout);
        self.weights
            .iter()
            .try_for_each(|file| lora.load_weights_from(file).map(drop))?;
        Ok(lora)
    }

    pub fn write(&self, lora: &Lora, base: &str, folder: &Path) -> Result<()> {
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            "r": self.rank,
            "lora_alpha": if self.alpha.fract() == 0.0 { json!(self.alpha as i64) } else { json!(self.alpha) },
            "lora_dropout": self.dropout,
            "target_modules": self.targets,
            "bias": "none",
        });
        write_json(&folder.join(CONFIG), &config)?;
        lora.save_weights(folder.join(WEIGHTS))
    }
}

/// The files of an adapter's folder that a run must not write over.
pub fn files(folder: Option<&Path>) -> impl Iterator<Item = std::path::PathBuf> {
    folder
        .into_iter()
        .flat_map(|folder| [CONFIG, WEIGHTS].map(|name| folder.join(name)))
        .filter(|path| path.exists())
}

fn has_end(path: &str, end: &str) -> bool {
    path.strip_suffix(end)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_harmless(key: &str, value: &Value) -> bool {
    match key {
        "peft_type" => value == "LORA",
        "task_type" => value == "CAUSAL_LM",
        "bias" => value == "none",
        // The others change the base weights too.
        "init_lora_weights" => {
            value.is_boolean()
                || ["gaussian", "eva", "orthogonal"]
                    .iter()
                    .any(|kind| value == kind)
        }
        _ => HARMLESS.contains(&key) || [json!(false), json!([]), json!({})].contains(value),
    }
}
