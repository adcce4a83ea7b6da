use std::any::type_name;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use plimsoll_autograd::{Buffer, Counter, Label, Parameter, Stash, Transaction};
use plimsoll_tensor::{Device, Order, Result, Usage};

use crate::{LoadReport, Summary, WeightFile, weights};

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
        Summary::of(&Walk::over(self))
    }

    /// As [`summary`](Self::summary), with the shapes that the layers give during `forward`. That
    /// runs in evaluation mode and computes nothing, so it fits under any limit.
    fn summary_with<T>(&self, mut forward: impl FnMut() -> Result<T>) -> Result<Summary>
    where
        Self: Sized,
    {
        Summary::with_outputs(&Walk::over(self), &mut || forward().map(drop))
    }

    /// Every parameter once, under its dotted path as in PyTorch.
    fn parameters(&self) -> Vec<(String, Parameter)> {
        let mut seen = HashSet::new();
        let mut parameters = Walk::over(self).parameters;
        parameters.retain(|(_, parameter)| seen.insert(parameter.id()));
        parameters
    }

    /// Tells each layer its path from here, for error messages. Making an optimizer, saving and
    /// loading do so too, and the path from the outermost module wins.
    fn name_layers(&self) {
        Walk::over(self);
    }

    /// Takes the parameters out of training: they get no gradients, and nothing is saved to compute
    /// any. Freeze before making an optimizer, and it keeps no state for them either.
    ///
    /// As in PyTorch, batch norm still moves its statistics unless it runs under
    /// [`eval_mode`](plimsoll_autograd::eval_mode).
    fn freeze(&self) -> Result<()> {
        Walk::over(self).set_frozen(true)
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&self) -> Result<()> {
        Walk::over(self).set_frozen(false)
    }

    /// Moves every parameter, buffer and stash to `device`. An optimizer's state follows at its next step.
    /// If they do not fit, nothing has moved.
    fn to_device(&self, device: &Device) -> Result<()> {
        Transaction::forbid("move a module")?;
        let (walk, mut seen) = (Walk::over(self), HashSet::new());
        let parameters: Vec<_> = walk
            .cells()
            .filter(|(_, cell)| seen.insert(cell.id()))
            .collect();
        let values = parameters.iter().map(|(_, parameter)| {
            let value = parameter.value().to_device(device)?;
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
            *parameter.lock_value() = value;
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
        weights::save(&Walk::over(self), path.as_ref(), metadata)
    }

    /// Sets the parameters and buffers from a safetensors or PyTorch file. A missing or misshapen
    /// one is an error, and then none is set.
    fn load_weights(&self, path: impl AsRef<Path>) -> Result<LoadReport>
    where
        Self: Sized,
    {
        self.load_weights_from(&WeightFile::open(path)?)
    }

    /// As [`load_weights`](Self::load_weights), from a file that is open.
    fn load_weights_from(&self, file: &WeightFile) -> Result<LoadReport> {
        weights::load(&Walk::over(self), file)
    }

    /// As [`load_weights`](Self::load_weights), but leaves alone what is missing or misshapen, such
    /// as a new head, and reports it. It is an error if nothing fits.
    fn load_matching_weights(&self, path: impl AsRef<Path>) -> Result<LoadReport>
    where
        Self: Sized,
    {
        self.load_matching_weights_from(&WeightFile::open(path)?)
    }

    /// As [`load_matching_weights`](Self::load_matching_weights), from a file that is open.
    fn load_matching_weights_from(&self, file: &WeightFile) -> Result<LoadReport> {
        weights::load_matching(&Walk::over(self), file)
    }
}

/// A walk over a model, which gathers what it holds.
#[derive(Default)]
pub struct Walk {
    path: String,
    #[doc(hidden)]
    pub parameters: Vec<(String, Parameter)>,
    #[doc(hidden)]
    pub buffers: Vec<(String, Parameter)>,
    /// The model, then each module in it, with its type's name.
    pub(crate) modules: Vec<(String, &'static str)>,
    /// Each label's place in this walk, and the path that it holds.
    pub(crate) labels: Vec<(String, String)>,
    #[doc(hidden)]
    pub counters: Vec<(String, Counter)>,
    #[doc(hidden)]
    pub stashes: Vec<(String, Stash)>,
    /// Whether the walk began at a tuple of modules.
    #[doc(hidden)]
    pub is_of_tuple: bool,
}

impl Walk {
    /// Visits a field under this name.
    pub fn child(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let inner = match self.path.as_str() {
            "" => name.to_string(),
            outer => format!("{outer}.{name}"),
        };
        let outer = std::mem::replace(&mut self.path, inner);
        self.modules
            .extend(module.kind().map(|kind| (self.path.clone(), kind)));
        module.visit(self);
        self.path = outer;
    }

    #[doc(hidden)]
    pub fn over(module: &(impl Module + ?Sized)) -> Self {
        let mut walk = Self::default();
        walk.modules
            .push((String::new(), module.kind().unwrap_or_default()));
        module.visit(&mut walk);
        walk
    }

    /// The parameters, then the cells of the buffers.
    #[doc(hidden)]
    pub fn cells(&self) -> impl Iterator<Item = &(String, Parameter)> {
        self.parameters.iter().chain(&self.buffers)
    }

    fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        Transaction::forbid("freeze or unfreeze a module")?;
        for (_, parameter) in &self.parameters {
            parameter.set_frozen(is_frozen);
        }
        Ok(())
    }

    fn numbered<'a, M: Module + 'a>(&mut self, modules: impl IntoIterator<Item = &'a M>) {
        modules
            .into_iter()
            .enumerate()
            .for_each(|(position, module)| self.child(position, module));
    }
}

/// The method of a type that has no row in a summary.
macro_rules! is_no_layer {
    () => {
        fn kind(&self) -> Option<&'static str> {
            None
        }
    };
}

impl Module for Parameter {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        self.label().offer(&walk.path);
        walk.parameters.push((walk.path.clone(), self.clone()));
    }
}

impl Module for Buffer {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        self.cell().label().offer(&walk.path);
        walk.buffers.push((walk.path.clone(), self.cell().clone()));
    }
}

impl Module for Counter {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.counters.push((walk.path.clone(), self.clone()));
    }
}

impl Module for Stash {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.stashes.push((walk.path.clone(), self.clone()));
    }
}

impl Module for Label {
    is_no_layer!();

    /// A label is a field of the layer that it names.
    fn visit(&self, walk: &mut Walk) {
        self.offer(
            walk.path
                .rsplit_once('.')
                .map_or("", |(layer, _field)| layer),
        );
        walk.labels.push((walk.path.clone(), self.path()));
    }
}

impl<M: Module> Module for Option<M> {
    fn kind(&self) -> Option<&'static str> {
        self.as_ref()?.kind()
    }

    fn visit(&self, walk: &mut Walk) {
        self.iter().for_each(|module| module.visit(walk));
    }
}

impl<M: Module> Module for Vec<M> {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.numbered(self);
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    is_no_layer!();

    fn visit(&self, walk: &mut Walk) {
        walk.numbered(self);
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn kind(&self) -> Option<&'static str> {
                (**self).kind()
            }

            fn visit(&self, walk: &mut Walk) {
                (**self).visit(walk);
            }
        }
    )*};
}

pointers!(&M, Box<M>, Arc<M>);

macro_rules! tuples {
    ($(($($member:ident $position:tt),+))*) => {$(
        impl<$($member: Module),+> Module for ($($member,)+) {
            is_no_layer!();

            fn visit(&self, walk: &mut Walk) {
                walk.is_of_tuple |= walk.path.is_empty();
                $(walk.child($position, &self.$position);)+
            }
        }
    )*};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

macro_rules! settings {
    ($($setting:ty),*) => {$(
        impl Module for $setting {
            is_no_layer!();

            fn visit(&self, _: &mut Walk) {}
        }
    )*};
}

settings!(
    bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64, str, String, Device
);
