//! Moving tensors between a device and a file, one at a time, so that neither side holds two models.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use plimsoll_autograd::{Counter, Tensor};
use plimsoll_tensor::{Device, Error, RawTensor, Result};

use crate::files::safetensors;
use crate::{Walk, WeightFile};

/// What loading a weight file left over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The file's tensors for which the model has no parameter or buffer.
    pub unused: Vec<String>,
}

/// Tensor-level access to weight files, which checkpoints share.
pub trait TensorFile {
    /// Writes named tensors and counts. Values that are not finite are refused, so they never
    /// replace good ones.
    fn write_tensors(
        path: &Path,
        tensors: &[(String, RawTensor)],
        counters: &[(String, Counter)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()>;

    /// Checks that the file has each of these names, in this shape.
    fn check_holds(&self, wanted: &[(String, Vec<usize>)]) -> Result<()>;

    /// Reads one tensor onto a device.
    fn tensor(&self, name: &str, device: &Device) -> Result<Tensor>;

    /// Reads a count. As in PyTorch, one that the file lacks is 0.
    fn count(&self, name: &str) -> Result<u64>;
}

impl TensorFile for WeightFile {
    fn write_tensors(
        path: &Path,
        tensors: &[(String, RawTensor)],
        counters: &[(String, Counter)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()> {
        let entries: Vec<_> = tensors
            .iter()
            .map(|(name, tensor)| (name.clone(), tensor.shape().to_vec()))
            .collect();
        let counts: Vec<_> = counters
            .iter()
            .map(|(name, counter)| (name.as_str(), counter.get()))
            .collect();
        safetensors::write(path, &counts, &entries, metadata, |index| {
            let (name, tensor) = &tensors[index];
            let values = tensor.to_vec::<f32>()?;
            if !values.iter().all(|value| value.is_finite()) {
                return Err(Error::NonFinite(format!(
                    "{name} holds values that are not finite, so {} was left as it was",
                    path.display()
                )));
            }
            Ok(values)
        })
    }

    fn check_holds(&self, wanted: &[(String, Vec<usize>)]) -> Result<()> {
        let problems: Vec<_> = wanted
            .iter()
            .filter_map(|(name, shape)| match self.shape(name) {
                None => Some(format!("{name} is missing")),
                Some(stored) if stored == shape => None,
                Some(stored) => Some(format!(
                    "{name} is {stored:?} where the model has {shape:?}"
                )),
            })
            .collect();
        if problems.is_empty() {
            return Ok(());
        }
        Err(Error::bad_file(
            self.path(),
            format_args!("does not fit this model: {}", some_of(&problems)),
        ))
    }

    fn tensor(&self, name: &str, device: &Device) -> Result<Tensor> {
        let values = self.read(name)?;
        Tensor::from_slice(&values, self.shape(name).unwrap_or_default(), device)
    }

    fn count(&self, name: &str) -> Result<u64> {
        let values = self.shape(name).map(|_| self.read(name)).transpose()?;
        Ok(values
            .iter()
            .flatten()
            .next()
            .map_or(0, |&count| count as u64))
    }
}

pub(crate) fn save(model: &Walk, path: &Path, metadata: &BTreeMap<String, String>) -> Result<()> {
    let tensors: Vec<_> = model
        .cells()
        .map(|(name, cell)| (name.clone(), cell.value()))
        .collect();
    WeightFile::write_tensors(path, &tensors, &model.counters, metadata)
}

pub(crate) fn load(model: &Walk, file: &WeightFile) -> Result<LoadReport> {
    file.verify()?;
    let wanted: Vec<_> = model
        .cells()
        .map(|(name, cell)| (name.clone(), cell.shape()))
        .collect();
    file.check_holds(&wanted)?;
    for (name, cell) in model.cells() {
        let device = cell.value().device().clone();
        cell.set(&file.tensor(name, &device)?)?;
    }
    for (name, counter) in &model.counters {
        counter.set(file.count(name)?);
    }
    let counters = model.counters.iter().map(|(name, _)| name.as_str());
    let used: HashSet<_> = wanted
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(counters)
        .collect();
    Ok(LoadReport {
        unused: file
            .names()
            .filter(|name| !used.contains(name))
            .map(String::from)
            .collect(),
    })
}

/// The first few of a list that may be long, for a one-line message.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 4;
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{}, and {} more", shown.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}
