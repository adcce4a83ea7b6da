//! One file on the disk that holds tensors, in whichever format.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ::safetensors::Dtype;
use plimsoll_tensor::{Device, Error, Order, RawTensor, Result, Sink, SourceFile};

use super::element;
use super::pytorch::Pytorch;
use super::safetensors::{self, Safetensors};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Source {
    path: PathBuf,
    format: Format,
    /// The handle that the tensors which stay in the file share.
    shared: OnceLock<SourceFile>,
}

enum Format {
    Safetensors(Safetensors),
    Pytorch(Pytorch),
}

pub(super) enum Opened {
    Tensors(Source),
    /// It may be an index of shards. The file is at the start of its text.
    Json(File),
}

impl Source {
    pub(super) fn open(path: &Path) -> Result<Opened> {
        let bad = |cause| Error::bad_file(path, cause);
        let facts = fs::metadata(path).map_err(bad)?;
        if !facts.is_file() {
            let kind = if facts.is_dir() { "folder" } else { "stream" };
            let cause = format_args!("this is a {kind}, not a file of weights");
            return Err(Error::bad_file(path, cause));
        }
        let mut file = File::open(path).map_err(bad)?;
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start).map_err(bad)?;
        let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start);

        let format = if let Some(header_len) = safetensors::header_len(&start) {
            Format::Safetensors(Safetensors::open(file, header_len).map_err(bad)?)
        } else if text.trim_ascii_start().starts_with(b"{") {
            let mark = (start.len() - text.len()) as u64;
            file.seek(io::SeekFrom::Start(mark)).map_err(bad)?;
            return Ok(Opened::Json(file));
        } else if let Some(cause) = not_weights(text) {
            return Err(Error::bad_file(path, cause));
        } else {
            Format::Pytorch(Pytorch::open(file).map_err(bad)?)
        };
        let path = path.to_owned();
        Ok(Opened::Tensors(Self {
            path,
            format,
            shared: OnceLock::new(),
        }))
    }

    pub(super) fn names(&self) -> Vec<&String> {
        match &self.format {
            Format::Safetensors(file) => file.tensors.keys().collect(),
            Format::Pytorch(file) => file.tensors.keys().collect(),
        }
    }

    pub(super) fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(match &self.format {
            Format::Safetensors(file) => &file.tensors.get(name)?.shape,
            Format::Pytorch(file) => &file.tensors.get(name)?.shape,
        })
    }

    /// How a tensor lies in the file.
    pub(super) fn order(&self, name: &str) -> Order {
        match &self.format {
            Format::Safetensors(file) => Order::row_major(file.tensors[name].shape.len()),
            Format::Pytorch(file) => file.order(name),
        }
    }

    /// Hands over the values in `order`, which is row-major or the tensor's own.
    pub(super) fn decode(&self, name: &str, order: &Order, put: &mut Sink<f32>) -> Result<()> {
        let dtype = match &self.format {
            Format::Safetensors(file) => Ok(file.tensors[name].dtype),
            Format::Pytorch(file) => file.tensors[name].dtype.clone(),
        };
        let decode = dtype
            .and_then(|dtype| element::decoder(dtype).ok_or_else(|| dtype.to_string()))
            .map_err(|dtype| {
                self.bad(format_args!(
                    "tensor {name:?} is of type {dtype}, which is not supported"
                ))
            })?;
        let mut values = Vec::new();
        let mut take = |bytes: &[u8]| {
            values.clear();
            decode(bytes, &mut values);
            put(&values).map_err(io::Error::other)
        };
        let read = match &self.format {
            Format::Safetensors(file) => file.stream(&file.tensors[name], take),
            Format::Pytorch(file) => file.stream(name, order, &mut take),
        };
        read.map_err(|cause| match cause.downcast() {
            Ok(error) => error,
            Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => no_room(),
            Err(cause) => self.bad(format_args!("damaged or cut short ({cause})")),
        })
    }

    /// A tensor that stays in the file, where the format and its type allow that.
    pub(super) fn in_place(&self, name: &str, device: &Device) -> Result<Option<RawTensor>> {
        let Format::Safetensors(file) = &self.format else {
            return Ok(None);
        };
        let Some((offset, dtype)) = file.place_of(name) else {
            return Ok(None);
        };
        let opened = file
            .reopen()
            .and_then(|file| SourceFile::new(file, &self.path))
            .map_err(|cause| self.bad(cause))?;
        let shared = self.shared.get_or_init(|| opened);
        shared
            .tensor(offset, dtype, &file.tensors[name].shape, device)
            .map(Some)
    }

    /// Every bit of a tensor, if it is one of the `i64` tensors that we write.
    pub(super) fn whole_numbers(&self, name: &str) -> Option<Result<Vec<i64>>> {
        let Format::Safetensors(file) = &self.format else {
            return None;
        };
        let info = Some(&file.tensors[name]).filter(|info| info.dtype == Dtype::I64)?;
        let mut values = Vec::new();
        let read = file.stream(info, |bytes| {
            values.extend(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes));
            Ok(())
        });
        Some(read.map(|()| values).map_err(|cause| self.bad(cause)))
    }

    pub(super) fn metadata(&self, key: &str) -> Option<&str> {
        match &self.format {
            Format::Safetensors(file) => file.metadata.get(key).map(String::as_str),
            Format::Pytorch(_) => None,
        }
    }

    pub(super) fn verify(&self) -> Result<()> {
        match &self.format {
            Format::Safetensors(file) => file.verify().map_err(|cause| self.bad(cause)),
            Format::Pytorch(_) => Ok(()),
        }
    }

    fn bad(&self, cause: impl Display) -> Error {
        Error::bad_file(&self.path, cause)
    }
}

pub(super) fn no_room() -> Error {
    plimsoll_alloc::OutOfMemory::system("the host has no room to read a tensor").into()
}

/// Names what is commonly found in place of weights, from a file's first bytes.
fn not_weights(start: &[u8]) -> Option<&'static str> {
    if start.is_empty() {
        Some("the file is empty")
    } else if start.starts_with(b"version https://git-lfs") {
        Some("this is a Git LFS pointer, not the weights; fetch them with `git lfs pull`")
    } else if start.trim_ascii_start().starts_with(b"<") {
        Some("this is a web page, not the weights; download the file itself")
    } else if start.starts_with(b"\x1f\x8b") {
        Some("this is compressed with gzip; unpack it")
    } else if start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff") {
        Some("this is UTF-16 text; an index of shards must be UTF-8")
    } else {
        None
    }
}
