//! Low-rank adaptation (Hu and others, 2021).

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use plimsoll_tensor::{
    Error, Parameter, RawTensor, Result, Tensor, Transaction, is_training, lock, ops,
};

use crate::{Inventory, Module, Walk, weights};

/// What PEFT puts before a layer's path.
const PREFIX: &str = "base_model.model";

/// Low-rank adapters on some [`Linear`](super::Linear) layers of a frozen model.
///
/// Each such layer gains the parameters `lora_A.weight` and `lora_B.weight`, and adds
/// `alpha / rank` times `x Aᵀ Bᵀ` to its output. As a module this has just those parameters, under
/// PEFT's names, so it saves and loads an `adapter_model.safetensors`.
///
/// ```
/// use plimsoll::prelude::*;
///
/// # fn main() -> Result<()> {
/// # let device = Device::cpu()?;
/// let model = nn::Sequential::new().then(nn::Linear::new(64, 64, &device)?);
/// let lora = nn::Lora::new(&model, 4, 8.0, |_path| true)?;
/// assert_eq!(lora.parameters()[0].0, "base_model.model.0.lora_A.weight");
/// let mut trainer = Trainer::new(&device, TrainerOptions::default())?;
/// let optimizer = trainer.optimizer(AdamW::new(2e-4), &lora)?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Lora {
    layers: Vec<(String, Adaptable)>,
}

pub(super) type AdapterSlot = Arc<Mutex<Option<Adapter>>>;

/// What a walk finds of a `Linear`.
#[derive(Debug)]
pub(crate) struct Adaptable {
    pub(super) weight: Parameter,
    pub(super) slot: AdapterSlot,
}

#[derive(Clone, Debug, Module)]
pub(super) struct Adapter {
    #[module(rename = "lora_A.weight")]
    down: Parameter,
    #[module(rename = "lora_B.weight")]
    up: Parameter,
    scale: f64,
    dropout: f64,
}

impl Lora {
    /// Freezes `model`, and adapts each of its `Linear`s whose path `is_target`. They start as in
    /// PEFT, so the model's outputs are unchanged until it trains.
    pub fn new(
        model: &impl Module,
        rank: usize,
        alpha: f64,
        is_target: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        Transaction::forbid("add adapters")?;
        let refuse = |problem: String| Err(Error::Input(problem).context("LoRA"));
        if rank == 0 || !alpha.is_finite() {
            return refuse(format!(
                "the rank must be at least 1 and alpha finite, not {rank} and {alpha}"
            ));
        }
        let (mut found, mut seen) = (Inventory::of(model), HashSet::new());
        let mut layers = std::mem::take(&mut found.linears);
        if let Some((path, _)) = layers.iter().find(|(_, layer)| lock(&layer.slot).is_some()) {
            return refuse(format!("layer {path} has an adapter already"));
        }
        layers.retain(|(path, layer)| is_target(path) && seen.insert(Arc::as_ptr(&layer.slot)));
        if layers.is_empty() {
            return refuse("none of the model's Linear layers is a target".into());
        }
        let adapters = layers
            .iter()
            .map(|(_, layer)| Adapter::new(&layer.weight, rank, alpha));
        let adapters = adapters.collect::<Result<Vec<_>>>()?;
        found.freeze()?;
        for ((_, layer), adapter) in layers.iter().zip(adapters) {
            *lock(&layer.slot) = Some(adapter);
        }
        Ok(Self { layers })
    }

    /// In training mode, drops each of an adapter's inputs with this probability.
    #[must_use]
    pub fn dropout(self, probability: f64) -> Self {
        for (_, layer) in &self.layers {
            lock(&layer.slot)
                .iter_mut()
                .for_each(|adapter| adapter.dropout = probability);
        }
        self
    }

    /// Saves `model` as it was without adapters, but with each one added into its layer's weight. The
    /// file is `f32`, since 16 bits would round most of an adapter away. One weight is held at a time.
    pub fn save_merged(&self, model: &impl Module, path: impl AsRef<Path>) -> Result<()> {
        let mut model = Inventory::of(model);
        let own = HashSet::<_>::from_iter(self.parameters().iter().map(|(_, it)| it.cell().id()));
        (model.parameters).retain(|(_, parameter)| !own.contains(&parameter.cell().id()));
        let mut adapters = HashMap::new();
        for (path, layer) in &model.linears {
            let Some(adapter) = lock(&layer.slot).clone() else {
                continue;
            };
            let is_weight = |(_, parameter): &&(String, Parameter)| {
                parameter.cell().id() == layer.weight.cell().id()
            };
            let names = Vec::from_iter(
                model
                    .parameters
                    .iter()
                    .filter(is_weight)
                    .map(|(name, _)| name),
            );
            let [name] = names[..] else {
                return Err(Error::Input(format!(
                    "cannot merge the adapter of layer {path}, whose weight is tied: {names:?}"
                )));
            };
            adapters.insert(name.as_str(), adapter);
        }
        weights::save(&model, path.as_ref(), &BTreeMap::new(), &|name, weight| {
            adapters
                .get(name)
                .map_or(Ok(weight.clone()), |adapter| adapter.added_to(weight))
        })
    }
}

impl Module for Lora {
    fn visit(&self, walk: &mut Walk) {
        for (path, layer) in &self.layers {
            walk.child(
                format!("{PREFIX}.{path}").trim_end_matches('.'),
                &*lock(&layer.slot),
            );
        }
    }
}

impl Adapter {
    fn new(weight: &Parameter, rank: usize, alpha: f64) -> Result<Self> {
        let weight = weight.cell().value();
        let ([outputs, inputs], device) = (weight.layout().dims()?, weight.device());
        let bound = (inputs.max(1) as f64).sqrt().recip();
        Ok(Self {
            down: Parameter::new(&Tensor::uniform(-bound, bound, &[rank, inputs], device)?)?,
            up: Parameter::new(&Tensor::zeros(&[outputs, rank], device)?)?,
            scale: alpha / rank as f64,
            dropout: 0.0,
        })
    }

    pub(super) fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let kept = match self.dropout == 0.0 || !is_training() {
            true => input.clone(),
            false => input.dropout(self.dropout)?,
        };
        // The narrow tensor is the cheap one to scale.
        (kept.linear(&self.down.tensor(), None)? * self.scale)?.linear(&self.up.tensor(), None)
    }

    fn added_to(&self, weight: &RawTensor) -> Result<RawTensor> {
        let [up, down] = [&self.up, &self.down].map(|factor| factor.tensor().detach());
        let sum =
            (ops::product_in_f32(&(up * self.scale)?, &down)? + Tensor::from_raw(weight.clone()))?;
        Ok(sum.raw().clone())
    }
}
