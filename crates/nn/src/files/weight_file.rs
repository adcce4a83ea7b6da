//! One view of safetensors and PyTorch files.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ::safetensors::Dtype;
use plimsoll_tensor::{Device, Error, Order, RawTensor, Result, Sink};

use super::safetensors::{self, CHUNK_BYTES, Entries, Safetensors};
use super::storages::{Storages, View};
use super::{element, pytorch};

/// A file of named tensors, read one tensor at a time.
///
/// It is safetensors, or PyTorch's zip or legacy format, whatever its extension. Dictionaries
/// nested in a PyTorch file give dotted names, as in `state_dict.conv.weight`.
pub struct WeightFile {
    path: PathBuf,
    index: Index,
    /// What is left off the front of each name.
    prefix: String,
}

enum Index {
    Safetensors(Safetensors),
    Pytorch(BTreeMap<String, pytorch_reader::Tensor>, Storages),
}

impl WeightFile {
    /// Reads the names and shapes. No code in the file is ever run.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bad = |cause| Error::bad_file(path, cause);
        let facts = fs::metadata(path).map_err(bad)?;
        if !facts.is_file() {
            let kind = if facts.is_dir() { "folder" } else { "stream" };
            let cause = format_args!("this is a {kind}, not a file of weights");
            return Err(Error::bad_file(path, cause));
        }
        let file = File::open(path).map_err(bad)?;
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start).map_err(bad)?;

        let index = if let Some(header_len) = safetensors::header_len(&start) {
            Index::Safetensors(Safetensors::open(file, header_len).map_err(bad)?)
        } else if let Some(cause) = failed_download(&start) {
            return Err(Error::bad_file(path, cause));
        } else {
            Index::Pytorch(pytorch::index(path, facts.len())?, Storages::new(file))
        };
        let path = path.to_owned();
        Ok(Self {
            path,
            index,
            prefix: String::new(),
        })
    }

    /// Only the tensors whose names start with `prefix`, named without it. With
    /// `"state_dict.module."`, that is the model in a typical PyTorch checkpoint.
    #[must_use]
    pub fn within(mut self, prefix: &str) -> Self {
        self.prefix += prefix;
        self
    }

    /// Where the file was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tensors' names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let names: Vec<&String> = match &self.index {
            Index::Safetensors(file) => file.tensors.keys().collect(),
            Index::Pytorch(tensors, _) => tensors.keys().collect(),
        };
        names
            .into_iter()
            .filter_map(|name| name.strip_prefix(&self.prefix))
    }

    /// The shape of the tensor called `name`, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        let name = &self.stored_name(name);
        Some(match &self.index {
            Index::Safetensors(file) => &file.tensors.get(name)?.shape,
            Index::Pytorch(tensors, _) => tensors.get(name)?.shape(),
        })
    }

    /// A tensor's values in row-major order, converted to `f32`.
    pub fn read(&self, name: &str) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        values
            .try_reserve_exact(self.known_shape(name)?.iter().product())
            .map_err(|_| {
                plimsoll_alloc::OutOfMemory::system("the host has no room to read a tensor")
            })?;
        self.decode(name, None, &mut |piece| {
            values.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(values)
    }

    /// As [`read`](Self::read), but a piece at a time, and lying as it does in the file.
    pub(crate) fn read_onto(&self, name: &str, device: &Device) -> Result<RawTensor> {
        let (shape, stored_name) = (self.known_shape(name)?, &self.stored_name(name));
        let view = match &self.index {
            Index::Safetensors(_) => None,
            Index::Pytorch(tensors, storages) => storages.view_of(&tensors[stored_name]),
        };
        let order = view
            .as_ref()
            .map_or_else(|| Order::row_major(shape.len()), View::order);
        RawTensor::from_pieces(device, shape, &order, |put| self.decode(name, view, put))
    }

    fn known_shape(&self, name: &str) -> Result<&[usize]> {
        (self.shape(name))
            .ok_or_else(|| self.bad(format_args!("there is no tensor called {name:?}")))
    }

    /// Hands over the values in the order of the `view`, or else row-major.
    fn decode(&self, name: &str, view: Option<View>, put: &mut Sink<f32>) -> Result<()> {
        let name = &self.stored_name(name);
        let dtype = match &self.index {
            Index::Safetensors(file) => file.tensors[name].dtype,
            Index::Pytorch(tensors, _) => pytorch::dtype(&tensors[name]),
        };
        let Some(decode) = element::decoder(dtype) else {
            return Err(self.bad(format_args!(
                "tensor {name:?} is of type {dtype}, which is not supported"
            )));
        };
        let mut values = Vec::new();
        let mut take = |bytes: &[u8]| {
            values.clear();
            decode(bytes, &mut values);
            put(&values).map_err(io::Error::other)
        };
        let read = match (&self.index, view) {
            (Index::Safetensors(file), _) => file.stream(&file.tensors[name], take),
            (_, Some(view)) => view.stream(&mut take),
            (Index::Pytorch(tensors, _), None) => (tensors[name].read())
                .and_then(|bytes| bytes.chunks(CHUNK_BYTES).try_for_each(take)),
        };
        read.map_err(|cause| {
            (cause.downcast())
                .unwrap_or_else(|cause| self.bad(format_args!("damaged or cut short ({cause})")))
        })
    }

    /// As [`read`](Self::read), but with every bit of the `i64` tensors that we write.
    pub(crate) fn read_whole_numbers(&self, name: &str) -> Result<Vec<i64>> {
        if let Index::Safetensors(file) = &self.index
            && let Some(info) = file.tensors.get(&self.stored_name(name))
            && info.dtype == Dtype::I64
        {
            let mut values = Vec::new();
            let read = file.stream(info, |bytes| {
                values.extend(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes));
                Ok(())
            });
            return read.map(|()| values).map_err(|cause| self.bad(cause));
        }
        Ok(Vec::from_iter(
            self.read(name)?.into_iter().map(|value| value as i64),
        ))
    }

    /// The text saved under `key`. Only safetensors files have any.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        match &self.index {
            Index::Safetensors(file) => file.metadata.get(key).map(String::as_str),
            Index::Pytorch(..) => None,
        }
    }

    /// Checks names, shapes, metadata and values against the checksum from [`WeightFile::write`].
    /// A file that has none passes.
    pub fn verify(&self) -> Result<()> {
        match &self.index {
            Index::Safetensors(file) => file.verify().map_err(|cause| self.bad(cause)),
            Index::Pytorch(..) => Ok(()),
        }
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

    fn stored_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn bad(&self, cause: impl fmt::Display) -> Error {
        Error::bad_file(&self.path, cause)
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

/// Names what is commonly found in place of weights, from a file's first bytes.
fn failed_download(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
    if start.is_empty() {
        Some("the file is empty")
    } else if text.starts_with(b"version https://git-lfs") {
        Some("this is a Git LFS pointer, not the weights; fetch them with `git lfs pull`")
    } else if text.trim_ascii_start().starts_with(b"<") {
        Some("this is a web page, not the weights; download the file itself")
    } else {
        None
    }
}
