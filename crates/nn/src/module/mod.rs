mod fields;
mod walk;

use std::any::type_name;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use plimsoll_tensor::{DType, Device, Error, Order, Parameter, Result, Transaction, Usage};

use crate::{LoadReport, Summary, WeightFile, weights};

pub use walk::{Inventory, Walk};

/// A model or a part of one: something that holds parameters. Derive it.
///
/// ```
/// use plimsoll::nn::Linear;
/// use plimsoll::{Device, Module};
///
/// #[derive(Module)]
/// struct Net {
///     hidden: Vec<Linear>,
///     head: Linear,
/// }
///
/// # fn main() -> plimsoll::Result<()> {
/// let device = Device::cpu()?;
/// let net = Net { hidden: vec![Linear::new(4, 8, &device)?], head: Linear::new(8, 2, &device)? };
/// assert_eq!(net.parameters()[0].0, "hidden.0.weight");
/// assert_eq!(net.summary().parameters(), 58);
/// # Ok(())
/// # }
/// ```
#[diagnostic::on_unimplemented(
    note = "derive `Module` for it, or mark the field `#[module(skip)]` if it holds nothing to train or save"
)]
pub trait Module {
    /// Passes each field to [`Walk::child`].
    fn visit(&self, walk: &mut Walk);

    /// The type's name in a summary, or `None` for a list, a cell or a setting.
    #[doc(hidden)]
    fn kind(&self) -> Option<&'static str> {
        Some(type_name::<Self>())
    }

    /// A table of the layers and their parameters.
    fn summary(&self) -> Summary {
        Summary::of(&Inventory::of(self))
    }

    /// As [`summary`](Self::summary), with the shapes that the layers give during `forward`. That
    /// runs in evaluation mode and computes nothing, so it fits under any limit.
    fn summary_with<T>(&self, mut forward: impl FnMut() -> Result<T>) -> Result<Summary>
    where
        Self: Sized,
    {
        Summary::with_outputs(&Inventory::of(self), &mut || forward().map(drop))
    }

    /// Every parameter once, under its dotted path as in PyTorch.
    fn parameters(&self) -> Vec<(String, Parameter)> {
        let mut seen = HashSet::new();
        let mut parameters = Inventory::of(self).parameters;
        parameters.retain(|(_, parameter)| seen.insert(parameter.cell().id()));
        parameters
    }

    /// Tells each layer its path from here, for error messages. Making an optimizer, saving and
    /// loading do so too, and the path from the outermost module wins.
    fn name_layers(&self) {
        Inventory::of(self);
    }

    /// Takes the parameters out of training: they get no gradients, and nothing is saved to compute
    /// any. Freeze before making an optimizer, and it keeps no state for them either.
    ///
    /// As in PyTorch, batch norm still moves its statistics unless it runs under
    /// [`eval_mode`](plimsoll_tensor::eval_mode).
    fn freeze(&self) -> Result<()> {
        Inventory::of(self).freeze()
    }

    /// Freezes the parameters, and holds them in this floating-point type, rounded. Layers compute as
    /// they would with `f32` copies. [`WeightFile::frozen`] gives such a model without ever holding those.
    fn freeze_as(&self, dtype: DType) -> Result<()> {
        if !dtype.is_float() {
            return Err(Error::Input(format!(
                "freeze_as: parameters are floating-point, not {dtype:?}"
            )));
        }
        let model = Inventory::of(self);
        model.freeze()?;
        model.hold_as(dtype)
    }

    /// Undoes [`freeze`](Self::freeze). Parameters of 16 bits become `f32`, since small updates would be lost in them.
    fn unfreeze(&self) -> Result<()> {
        let model = Inventory::of(self);
        model.hold_as(DType::F32)?;
        (model.parameters.iter()).for_each(|(_, parameter)| parameter.cell().set_frozen(false));
        Ok(())
    }

    /// Moves every parameter, buffer and stash to `device`. An optimizer's state follows at its next step.
    /// If they do not fit, nothing has moved.
    fn to_device(&self, device: &Device) -> Result<()> {
        Transaction::forbid("move a module")?;
        let (walk, mut seen) = (Inventory::of(self), HashSet::new());
        let parameters: Vec<_> = walk
            .cells()
            .filter(|(_, cell)| seen.insert(cell.cell().id()))
            .collect();
        let values = parameters.iter().map(|(_, parameter)| {
            let value = parameter.cell().value().to_device(device)?;
            value.kept_as(Usage::Weights, &Order::standard(value.shape().len()))
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let stashes = Transaction::default();
        stashes.run(|| {
            walk.stashes.iter().try_for_each(|(_, stash)| {
                let moved = stash
                    .get()
                    .into_iter()
                    .map(|tensor| tensor.to_device(device));
                stash.set(&moved.collect::<Result<Vec<_>>>()?)
            })
        })?;
        stashes.prepare()?.commit();
        for ((_, parameter), value) in parameters.iter().zip(values) {
            parameter.cell().hold(&value)?;
        }
        Ok(())
    }

    /// Writes the parameters and buffers to a safetensors file, atomically.
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.save_weights_with_metadata(path, &BTreeMap::new())
    }

    /// As [`save_weights`](Self::save_weights), with text that [`WeightFile::metadata`] gives back.
    fn save_weights_with_metadata(
        &self,
        path: impl AsRef<Path>,
        metadata: &BTreeMap<String, String>,
    ) -> Result<()>
    where
        Self: Sized,
    {
        weights::save(
            &Inventory::of(self),
            path.as_ref(),
            metadata,
            &|_, tensor| Ok(tensor.clone()),
        )
    }

    /// Sets the parameters and buffers from a safetensors or PyTorch file, or a checkpoint of ours. One that is missing or
    /// misshapen is an error, and so is a tensor that the model has no place for, unless it is a mask,
    /// a table of positions or a norm's running statistics. Then none is set.
    fn load_weights(&self, path: impl AsRef<Path>) -> Result<LoadReport>
    where
        Self: Sized,
    {
        self.load_weights_from(&weights::open(path.as_ref())?)
    }

    /// As [`load_weights`](Self::load_weights), from a file that is open.
    fn load_weights_from(&self, file: &WeightFile) -> Result<LoadReport> {
        weights::load(&Inventory::of(self), file)
    }

    /// As [`load_weights`](Self::load_weights), but leaves alone what is missing or misshapen, such
    /// as a new head, and reports it. It is an error if nothing fits.
    fn load_matching_weights(&self, path: impl AsRef<Path>) -> Result<LoadReport>
    where
        Self: Sized,
    {
        self.load_matching_weights_from(&weights::open(path.as_ref())?)
    }

    /// As [`load_matching_weights`](Self::load_matching_weights), from a file that is open.
    fn load_matching_weights_from(&self, file: &WeightFile) -> Result<LoadReport> {
        weights::load_matching(&Inventory::of(self), file)
    }
}
