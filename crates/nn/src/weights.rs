//! Moving tensors between a device and a file, one at a time, so that neither side holds two models.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use plimsoll_autograd::{Parameter, Tensor};
use plimsoll_tensor::{Device, Error, RawTensor, Result};

use crate::WeightFile;

/// What loading a weight file left over.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The file's tensors for which the model has no parameter.
    pub unused: Vec<String>,
}

/// Tensor-level access to weight files, which checkpoints share.
pub trait TensorFile {
    /// Writes named tensors. Values that are not finite are refused, so they never replace good ones.
    fn write_tensors(
        path: &Path,
        tensors: &[(String, RawTensor)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()>;

    /// Checks that the file has each of these names, in this shape.
    fn check_holds(&self, wanted: &[(String, Vec<usize>)]) -> Result<()>;

    /// Reads one tensor onto a device.
    fn tensor(&self, name: &str, device: &Device) -> Result<Tensor>;
}

impl TensorFile for WeightFile {
    fn write_tensors(
        path: &Path,
        tensors: &[(String, RawTensor)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()> {
        let entries: Vec<_> = tensors
            .iter()
            .map(|(name, tensor)| (name.clone(), tensor.shape().to_vec()))
            .collect();
        Self::write(path, &entries, metadata, |index| {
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
}

pub(crate) fn save(parameters: &[(String, Parameter)], path: &Path) -> Result<()> {
    let tensors: Vec<_> = parameters
        .iter()
        .map(|(name, parameter)| (name.clone(), parameter.value()))
        .collect();
    WeightFile::write_tensors(path, &tensors, &BTreeMap::new())
}

pub(crate) fn load(parameters: &[(String, Parameter)], file: &WeightFile) -> Result<LoadReport> {
    file.verify()?;
    let wanted: Vec<_> = parameters
        .iter()
        .map(|(name, parameter)| (name.clone(), parameter.shape()))
        .collect();
    file.check_holds(&wanted)?;
    for (name, parameter) in parameters {
        let device = parameter.value().device().clone();
        parameter.set(&file.tensor(name, &device)?)?;
    }
    let used: HashSet<_> = parameters.iter().map(|(name, _)| name.as_str()).collect();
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
