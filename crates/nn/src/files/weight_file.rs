//! One view of safetensors and PyTorch files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plimsoll_tensor::{Device, Error, Order, RawTensor, Result, rehearse};

use super::safetensors::{self, Entries};
use super::source::{Opened, Source, no_room};
use super::{shards, sorted_map, wrappers};
use crate::{Inventory, Module, weights};

/// A file of named tensors, read one tensor at a time.
///
/// It is safetensors, a file from `torch.save`, or a JSON index of such shards, whatever its
/// extension. Dictionaries nested in a PyTorch file give dotted names, as in
/// `state_dict.conv.weight`. A name also finds the tensor that PyTorch's wrappers have renamed, as
/// `conv.weight` finds `module._orig_mod.conv.weight`, if there is only one such.
pub struct WeightFile {
    path: PathBuf,
    sources: Arc<[Source]>,
    tensors: BTreeMap<String, Home>,
    /// The names that have a wrapper's part in them, by what is left without.
    wrapped: HashMap<String, Vec<String>>,
}

/// Which source holds a tensor, and under what name.
type Home = (usize, String);

impl WeightFile {
    /// Reads the names and shapes. No code in the file is ever run.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (sources, homes) = match Source::open(path)? {
            Opened::Json(index) => shards::open(path, index)?,
            Opened::Tensors(source) => {
                let homes = sorted_map(source.names().into_iter().map(|name| (name.clone(), 0)));
                (vec![source], homes)
            }
        };
        let tensors = homes
            .into_iter()
            .map(|(name, source)| (name.clone(), (source, name)));
        Ok(Self::new(path.into(), sources.into(), sorted_map(tensors)))
    }

    fn new(path: PathBuf, sources: Arc<[Source]>, tensors: BTreeMap<String, Home>) -> Self {
        let mut wrapped = HashMap::<_, Vec<_>>::new();
        for name in tensors.keys() {
            let bare = wrappers::bare(name);
            if bare != *name {
                wrapped.entry(bare).or_default().push(name.clone());
            }
        }
        Self {
            path,
            sources,
            tensors,
            wrapped,
        }
    }

    /// Only the tensors whose names start with `prefix`, named without it. With `"state_dict."`,
    /// that is the model in a typical PyTorch checkpoint.
    #[must_use]
    pub fn within(self, prefix: &str) -> Self {
        let is_exact = self.names().any(|name| name.starts_with(prefix));
        let (mut tensors, mut twins) = (BTreeMap::new(), Vec::new());
        for (name, home) in &self.tensors {
            let rest = match is_exact {
                true => name.strip_prefix(prefix),
                false => wrappers::after(name, prefix),
            };
            twins.extend(rest.filter(|&rest| tensors.insert(rest.into(), home.clone()).is_some()));
        }
        tensors.retain(|name: &String, _| !twins.contains(&name.as_str()));
        Self::new(self.path, self.sources, tensors)
    }

    /// Only the model that has the first of these `names` to be found, wherever a checkpoint keeps it:
    /// `{"model": state_dict, ..}` and `state_dict` give the same. Several such models are an error.
    pub fn model_with(self, names: &[&str]) -> Result<Self> {
        let prefixes_of = |name: &&str| {
            let prefix = |stored| Some(wrappers::bare(stored).strip_suffix(name)?.to_owned());
            let prefixes = self.names().filter_map(prefix);
            BTreeSet::from_iter(
                prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.')),
            )
        };
        let found = names
            .iter()
            .map(prefixes_of)
            .find(|found| !found.is_empty());
        match &Vec::from_iter(found.into_iter().flatten())[..] {
            [only] if !only.is_empty() => Ok(self.within(only)),
            several @ [first, ..] if !first.is_empty() => Err(Error::bad_file(
                &self.path,
                format_args!(
                    "holds several models, under {several:?}; save the one that you want by itself"
                ),
            )),
            _ => Ok(self),
        }
    }

    /// The file in which only the very names that it has find anything.
    pub(crate) fn exact(mut self) -> Self {
        self.wrapped.clear();
        self
    }

    /// The [`exact`](Self::exact) file, with a model's `names` given back to the tensors that
    /// wrappers renamed. The model may have a field called `module` of its own.
    pub(crate) fn unwrapped_for<'a>(&self, names: impl Iterator<Item = &'a str>) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        names.for_each(|name| alike.entry(wrappers::bare(name)).or_default().push(name));
        let (mut tensors, mut was_wrapped) = (self.tensors.clone(), false);
        for (bare, wanted) in &alike {
            let mut wanted = wanted.clone();
            let unwrapped = self.tensors.contains_key(bare).then_some(bare);
            let mut stored = Vec::from_iter(
                self.wrapped
                    .get(bare)
                    .into_iter()
                    .flatten()
                    .chain(unwrapped)
                    .map(String::as_str),
            );
            for names in [&mut stored, &mut wanted] {
                names.sort_unstable_by_key(|name| (name.len(), *name));
            }
            let pairs = || stored.iter().zip(wanted.iter());
            if stored.len() == wanted.len()
                && pairs().all(|(stored, name)| wrappers::wraps(stored, name))
            {
                was_wrapped |= pairs().any(|(stored, name)| stored != name);
                stored.iter().for_each(|name| drop(tensors.remove(*name)));
                tensors.extend(
                    pairs().map(|(stored, name)| (name.to_string(), self.tensors[*stored].clone())),
                );
            }
        }
        if was_wrapped && !alike.contains_key(wrappers::AVERAGED_COUNT) {
            tensors.remove(wrappers::AVERAGED_COUNT);
        }
        Self::new(self.path.clone(), self.sources.clone(), tensors).exact()
    }

    /// Where the file was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tensors' names as they were saved, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// The shape of the tensor called `name`, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        let (source, stored_name) = self.home(name)?;
        self.sources[*source].shape(stored_name)
    }

    /// A tensor's values in row-major order, converted to `f32`.
    pub fn read(&self, name: &str) -> Result<Vec<f32>> {
        let (source, name, shape) = self.find(name)?;
        let mut values = Vec::new();
        let count = shape
            .iter()
            .fold(1_usize, |count, &len| count.saturating_mul(len));
        values.try_reserve_exact(count).map_err(|_| no_room())?;
        source.decode(name, &Order::row_major(shape.len()), &mut |piece| {
            values.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(values)
    }

    /// Calls `build` without making its weights, and gives the model this file's, frozen. They stay in
    /// the file and in its type, and are read as they are needed, so the model may be of any size.
    ///
    /// That holds for safetensors of 16 and 32 bits; other tensors are read at once, as `f32`, and a
    /// convolution's weight is copied so that it lies channels-last. The file
    /// must fit as for [`Module::load_weights`]. A tensor that `build` makes has no values unless it is
    /// a parameter or a buffer.
    pub fn frozen<M: Module>(
        &self,
        device: &Device,
        build: impl FnOnce() -> Result<M>,
    ) -> Result<M> {
        let mut model = None;
        rehearse(device, || build().map(|built| model = Some(built)))?;
        let model = model.expect("it has been built");
        weights::load_frozen(&Inventory::of(&model), self)?;
        Ok(model)
    }

    pub(crate) fn in_place(&self, name: &str, device: &Device) -> Result<Option<RawTensor>> {
        let (source, name, _) = self.find(name)?;
        source.in_place(name, device)
    }

    /// As [`read`](Self::read), but a piece at a time, and lying as it does in the file.
    pub(crate) fn read_onto(
        &self,
        name: &str,
        device: &Device,
        allows_nan: bool,
    ) -> Result<RawTensor> {
        let (source, name, shape) = self.find(name)?;
        let order = source.order(name);
        RawTensor::from_pieces(device, shape, &order, |put| {
            source.decode(name, &order, &mut |values| match allows_nan
                || !values.iter().fold(false, |any, value| any | value.is_nan())
            {
                true => put(values),
                false => Err(Error::bad_file(
                    &self.path,
                    format_args!("{name} has values that are not finite"),
                )),
            })
        })
    }

    /// As [`read`](Self::read), but with every bit of the `i64` tensors that we write.
    pub(crate) fn read_whole_numbers(&self, name: &str) -> Result<Vec<i64>> {
        let (source, stored_name, _) = self.find(name)?;
        source.whole_numbers(stored_name).unwrap_or_else(|| {
            Ok(self
                .read(name)?
                .into_iter()
                .map(|value| value as i64)
                .collect())
        })
    }

    /// The text saved under `key`. Only safetensors files have any.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.sources.iter().find_map(|source| source.metadata(key))
    }

    /// Checks names, shapes, metadata and values against the checksum from [`WeightFile::write`].
    /// A file that has none passes.
    pub fn verify(&self) -> Result<()> {
        self.sources.iter().try_for_each(Source::verify)
    }

    /// Writes `f32` safetensors with a checksum, holding one tensor at a time.
    ///
    /// `entries` are names and shapes, and `fetch(i)` gives the row-major values of `entries[i]`.
    /// The same input gives the same bytes. As with [`write_atomically`](crate::write_atomically),
    /// any failure, even of `fetch`, leaves the old file as it was. `path` cannot be a pipe.
    pub fn write(
        path: &Path,
        entries: &[(String, Vec<usize>)],
        metadata: &BTreeMap<String, String>,
        mut fetch: impl FnMut(usize) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let none = Entries {
            shapes: &[],
            fetch: &mut |_, _| Ok(()),
        };
        let floats = Entries {
            shapes: entries,
            fetch: &mut |index, put| put(&fetch(index)?),
        };
        safetensors::write(path, none, floats, metadata)
    }

    fn home(&self, name: &str) -> Option<&Home> {
        self.tensors.get(name).or_else(|| {
            let alike = self.wrapped.get(&wrappers::bare(name))?.iter();
            match Vec::from_iter(alike.filter(|stored| wrappers::wraps(stored, name)))[..] {
                [stored] => self.tensors.get(stored),
                _ => None,
            }
        })
    }

    fn find(&self, name: &str) -> Result<(&Source, &str, &[usize])> {
        let ((source, stored_name), shape) =
            (self.home(name).zip(self.shape(name))).ok_or_else(|| {
                Error::bad_file(
                    &self.path,
                    format_args!("there is no tensor called {name:?}"),
                )
            })?;
        Ok((&self.sources[*source], stored_name, shape))
    }
}

impl fmt::Debug for WeightFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("WeightFile")
            .field(&self.path)
            .finish()
    }
}
