//! A model with any adapter on it, as `eval` and `generate` run it.

use plimsoll::program::RunArgs;
use plimsoll::{Device, Module, Result};

use crate::adapter::{self, Adapter};
use crate::args::ModelArgs;
use crate::model::Model;
use crate::pretrained::Pretrained;

pub struct Tuned {
    pub base: Pretrained,
    adapter: Option<Adapter>,
    /// The run's flags, which know the files of both as inputs.
    pub run: RunArgs,
}

impl Tuned {
    pub fn find(args: &ModelArgs, run: &RunArgs) -> Result<Self> {
        let (base, folder) = (Pretrained::find(&args.model)?, args.adapter.as_deref());
        Ok(Self {
            adapter: folder.map(Adapter::read).transpose()?,
            run: base.guard(run, None)?.reading(adapter::files(folder)),
            base,
        })
    }

    pub fn model(&self, device: &Device) -> Result<Model> {
        let model = self.base.model(device)?;
        if let Some(adapter) = &self.adapter {
            adapter.attach(&model)?;
        }
        model.name_layers();
        Ok(model)
    }
}
