//! Moving tensors between a device and a file, a piece at a time.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use plimsoll_tensor::{Counter, DType, Device, Error, RawTensor, Result, Tensor};

use crate::files::safetensors::{self, Entries};
use crate::{Inventory, LoadReport, WeightFile, some_of};

/// Tensor-level access to weight files, which checkpoints share.
pub trait TensorFile: Sized {
    /// Opens a file in which no wrapper's name is seen through, as a checkpoint's names are ours.
    fn open_exact(path: &Path) -> Result<Self>;

    /// Writes named tensors and counts. What is `learnt` must be finite, so that a run which has
    /// diverged never replaces a good file. What is only `kept` may hold infinities, as a mask does.
    fn write_tensors(
        path: &Path,
        learnt: &[(String, RawTensor)],
        kept: &[(String, RawTensor)],
        counters: &[(String, Counter)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()>;

    /// Checks that the file has each of these names, in this shape.
    fn check_holds(&self, wanted: &[(String, Vec<usize>)]) -> Result<()>;

    /// Reads one tensor onto a device, as `i64`.
    fn whole_numbers(&self, name: &str, device: &Device) -> Result<Tensor>;

    /// Reads a count. As in PyTorch, one that the file lacks is 0.
    fn count(&self, name: &str) -> Result<u64>;
}

impl WeightFile {
    /// Reads one tensor onto a device, as `f32`.
    pub fn tensor(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.read_onto(name, device, true).map(Tensor::from_raw)
    }
}

impl TensorFile for WeightFile {
    fn open_exact(path: &Path) -> Result<Self> {
        Self::open(path).map(Self::exact)
    }

    fn write_tensors(
        path: &Path,
        learnt: &[(String, RawTensor)],
        kept: &[(String, RawTensor)],
        counters: &[(String, Counter)],
        metadata: &BTreeMap<String, String>,
    ) -> Result<()> {
        write(path, [learnt, kept], counters, metadata, &|_, tensor| {
            Ok(tensor.clone())
        })
    }

    fn check_holds(&self, wanted: &[(String, Vec<usize>)]) -> Result<()> {
        let report = LoadReport::compare(self, wanted);
        if report.is_complete() {
            return Ok(());
        }
        Err(misfit(self, &report))
    }

    fn whole_numbers(&self, name: &str, device: &Device) -> Result<Tensor> {
        Tensor::from_slice(
            &self.read_whole_numbers(name)?,
            self.shape(name).unwrap_or_default(),
            device,
        )
    }

    fn count(&self, name: &str) -> Result<u64> {
        let values = self
            .shape(name)
            .map(|_| self.read_whole_numbers(name))
            .transpose()?;
        Ok(values
            .iter()
            .flatten()
            .next()
            .map_or(0, |count| count.cast_unsigned()))
    }
}

/// Gives the tensor to write in the place of a named one, when its turn has come.
pub(crate) type Finish<'a> = &'a dyn Fn(&str, &RawTensor) -> Result<RawTensor>;

fn write(
    path: &Path,
    [learnt, kept]: [&[(String, RawTensor)]; 2],
    counters: &[(String, Counter)],
    metadata: &BTreeMap<String, String>,
    finish: Finish<'_>,
) -> Result<()> {
    let (whole, kept): (Vec<_>, Vec<_>) = kept
        .iter()
        .partition(|(_, tensor)| tensor.dtype() == DType::I64);
    let floats = Vec::from_iter(learnt.iter().chain(kept));
    let shape_of = |(name, tensor): &&(String, RawTensor)| (name.clone(), tensor.shape().to_vec());
    let scalars = counters.iter().map(|(name, _)| (name.clone(), Vec::new()));
    let whole_numbers = Entries {
        shapes: &Vec::from_iter(scalars.chain(whole.iter().map(shape_of))),
        fetch: &mut |index, put| match index.checked_sub(counters.len()) {
            None => put(&[counters[index].1.get().cast_signed()]),
            Some(index) => whole[index].1.in_pieces(put),
        },
    };
    let floats = Entries {
        shapes: &Vec::from_iter(floats.iter().map(shape_of)),
        fetch: &mut |index, put| {
            let ((name, tensor), is_learnt) = (floats[index], index < learnt.len());
            finish(name, tensor)?.in_pieces(&mut |values: &[f32]| {
                if values
                    .iter()
                    .any(|value| value.is_nan() || (is_learnt && value.is_infinite()))
                {
                    return Err(Error::NonFinite(format!(
                        "{name} holds values that are not finite, so {} was left as it was",
                        path.display()
                    )));
                }
                put(values)
            })
        },
    };
    safetensors::write(path, whole_numbers, floats, metadata)
}

pub(crate) fn save(
    model: &Inventory,
    path: &Path,
    metadata: &BTreeMap<String, String>,
    finish: Finish<'_>,
) -> Result<()> {
    let [parameters, buffers] = [&model.parameters, &model.buffers].map(|cells| {
        Vec::from_iter(
            cells
                .iter()
                .map(|(name, cell)| (name.clone(), cell.cell().value())),
        )
    });
    write(
        path,
        [&parameters, &buffers],
        &model.counters,
        metadata,
        finish,
    )
}

pub(crate) fn load(model: &Inventory, file: &WeightFile) -> Result<LoadReport> {
    load_if(model, file, false, |report| fits(file, report))
}

pub(crate) fn load_frozen(model: &Inventory, file: &WeightFile) -> Result<LoadReport> {
    model.freeze()?;
    load_if(model, file, true, |report| fits(file, report))
}

fn fits(file: &WeightFile, report: &LoadReport) -> bool {
    report.is_complete() && strays(file, report).is_empty()
}

/// The file's unused tensors, but for those in which PyTorch's models keep nothing that was learnt.
fn strays(file: &WeightFile, report: &LoadReport) -> Vec<String> {
    const HARMLESS: [&str; 3] = ["position_ids", "inv_freq", "masked_bias"];
    let is_causal_mask = |name: &str| {
        name.ends_with("attn.bias") && file.shape(name).is_some_and(|shape| shape.len() == 4)
    };
    let is_harmless = |name: &str| {
        name.rsplit('.')
            .next()
            .is_some_and(|last| HARMLESS.contains(&last))
            || is_causal_mask(name)
    };
    report
        .unused
        .iter()
        .filter(|name| !is_harmless(name))
        .cloned()
        .collect()
}

pub(crate) fn load_matching(model: &Inventory, file: &WeightFile) -> Result<LoadReport> {
    load_if(model, file, false, |report| !report.loaded.is_empty())
}

fn load_if(
    model: &Inventory,
    file: &WeightFile,
    leaves_in_file: bool,
    will_do: impl Fn(&LoadReport) -> bool,
) -> Result<LoadReport> {
    file.verify()?;
    let names = model.cells().map(|(name, _)| name);
    let names = names.chain(model.counters.iter().map(|(name, _)| name));
    let file = &file.unwrapped_for(names.map(String::as_str));
    // A tied parameter needs only one of its names, as safetensors files keep only one.
    let in_file = model.cells().filter(|(name, _)| file.shape(name).is_some());
    let present: HashSet<_> = in_file.map(|(_, cell)| cell.cell().id()).collect();
    let wanted: Vec<_> = (model.cells())
        .filter(|(name, cell)| file.shape(name).is_some() || !present.contains(&cell.cell().id()))
        .map(|(name, cell)| (name.clone(), cell.shape()))
        .collect();
    let mut report = LoadReport::compare(file, &wanted);
    let counters: HashSet<_> = model.counters.iter().map(|(name, _)| name).collect();
    report.unused.retain(|name| !counters.contains(name));
    if !will_do(&report) {
        return Err(misfit(file, &report));
    }
    let fitting: HashSet<_> = report.loaded.iter().collect();
    for (name, cell) in model.cells().filter(|(name, _)| fitting.contains(name)) {
        let device = cell.cell().value().device().clone();
        match (leaves_in_file && cell.is_frozen())
            .then(|| file.in_place(name, &device))
            .transpose()?
            .flatten()
        {
            Some(value) => cell.cell().hold(&value)?,
            None => cell.set(&Tensor::from_raw(file.read_onto(name, &device, false)?))?,
        }
        cell.cell().mark_from_file();
    }
    for (name, counter) in &model.counters {
        if report.is_complete() || file.shape(name).is_some() {
            counter.set(file.count(name)?);
        }
    }
    Ok(report)
}

fn misfit(file: &WeightFile, report: &LoadReport) -> Error {
    if report.is_complete() {
        let strays = some_of(&strays(file, report));
        let problem = format!("does not fit this model, which has no place for {strays}");
        return Error::bad_file(file.path(), problem);
    }
    let missing = report
        .missing
        .iter()
        .map(|name| format!("{name} is missing"));
    let problems: Vec<_> = missing
        .chain(report.misshapen.iter().map(ToString::to_string))
        .collect();
    // They show a prefix or a spelling that differs.
    let others = match report.missing.is_empty() || report.unused.is_empty() {
        true => String::new(),
        false => format!("; it also holds {}", some_of(&report.unused)),
    };
    Error::bad_file(
        file.path(),
        format_args!("does not fit this model: {}{others}", some_of(&problems)),
    )
}

/// A file's weights, which in a checkpoint lie beside the optimizers' state.
pub(crate) fn open(path: &Path) -> Result<WeightFile> {
    let file = WeightFile::open(path)?;
    Ok(match file.metadata("plimsoll_checkpoint") {
        Some(_) => file.within("model."),
        None => file,
    })
}
