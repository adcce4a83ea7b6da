//! Streams safetensors files: the header's length, a JSON header, then each tensor's bytes.
//!
//! The `safetensors` crate checks the header. Its own reader and writer want the whole file at once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crc32fast::Hasher;
use plimsoll_tensor::{DType, Error, Result, Sink};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

use super::atomic::Output;
use super::checksum::{self, Checksum};
use super::sorted_map;

const METADATA_KEY: &str = "__metadata__";
const LENGTH_BYTES: u64 = 8;
/// A multiple of every element's size.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Safetensors {
    /// Held open, so that a newer file saved under the same name is never mixed in.
    file: Mutex<File>,
    data_start: u64,
    pub(super) tensors: BTreeMap<String, TensorInfo>,
    pub(super) metadata: BTreeMap<String, String>,
}

/// The header's length, if a file that begins with `start` is safetensors.
pub(super) fn header_len(start: &[u8]) -> Option<u64> {
    let (length, header) = start.split_first_chunk()?;
    let length = u64::from_le_bytes(*length);
    // Text and the other formats have no run of zeros here.
    (length <= u32::MAX.into() && header.starts_with(b"{")).then_some(length)
}

impl Safetensors {
    pub(super) fn open(mut file: File, header_len: u64) -> io::Result<Self> {
        let file_len = file.metadata()?.len();
        let data_start = LENGTH_BYTES + header_len;
        if data_start > file_len {
            return Err(io::Error::other("cut short within its header"));
        }
        file.seek(SeekFrom::Start(LENGTH_BYTES))?;
        let header: Metadata = serde_json::from_reader(BufReader::new((&file).take(header_len)))
            .map_err(|cause| io::Error::other(format!("damaged header ({cause})")))?;
        let expected = data_start.saturating_add(header.data_len() as u64);
        if file_len != expected {
            return Err(io::Error::other(format!(
                "cut short or damaged: it has {file_len} bytes and should have {expected}"
            )));
        }
        let tensors = header.tensors().into_iter();
        Ok(Self {
            file: Mutex::new(file),
            data_start,
            tensors: sorted_map(tensors.map(|(name, info)| (name, info.clone()))),
            metadata: sorted_map(header.metadata().clone().into_iter().flatten()),
        })
    }

    /// Hands a tensor's bytes to `take`, a whole number of elements at a time.
    pub(super) fn stream(
        &self,
        info: &TensorInfo,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (start, end) = info.data_offsets;
        let mut buffer = vec![0; CHUNK_BYTES.min(end - start)];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.data_start + start as u64))?;
        for offset in (start..end).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(end - offset)];
            file.read_exact(chunk)?;
            take(chunk)?;
        }
        Ok(())
    }

    /// Another handle on the file.
    pub(super) fn reopen(&self) -> io::Result<File> {
        plimsoll_tensor::lock(&self.file).try_clone()
    }

    /// Where a tensor's bytes start, and its type, if ops can read them as they are.
    pub(super) fn place_of(&self, name: &str) -> Option<(u64, DType)> {
        let info = &self.tensors[name];
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::BF16 => DType::Bf16,
            Dtype::F16 => DType::F16,
            _ => return None,
        };
        Some((self.data_start + info.data_offsets.0 as u64, dtype))
    }

    pub(super) fn verify(&self) -> io::Result<()> {
        let Some(written) = self.metadata.get(checksum::KEY) else {
            return Ok(());
        };
        let mut checksum = Checksum::default();
        for (name, info) in &self.tensors {
            let mut data = Hasher::new();
            self.stream(info, |bytes| {
                data.update(bytes);
                Ok(())
            })?;
            checksum.add(name, info.dtype, &info.shape, data);
        }
        if checksum.finish(&self.metadata) != *written {
            return Err(io::Error::other(
                "damaged: its contents do not match the checksum that it was saved with",
            ));
        }
        Ok(())
    }
}

type Shapes = [(String, Vec<usize>)];

/// Tensors of one type: their names and shapes, and what hands over the values of the one at an index.
pub(crate) struct Entries<'a, T> {
    pub(crate) shapes: &'a Shapes,
    pub(crate) fetch: &'a mut dyn FnMut(usize, &mut Sink<T>) -> Result<()>,
}

/// The whole numbers go first, where they are aligned.
pub(crate) fn write<'a>(
    path: &Path,
    whole_numbers: Entries<'a, i64>,
    floats: Entries<'a, f32>,
    metadata: &BTreeMap<String, String>,
) -> Result<()> {
    let failed = |cause| Error::cannot_write(path, cause);
    // Hugging Face's libraries refuse a file that has metadata and does not say whose layout it has.
    let metadata = &mut metadata.clone();
    metadata.entry("format".into()).or_insert("pt".into());
    let layout = lay_out([
        (Dtype::I64, whole_numbers.shapes),
        (Dtype::F32, floats.shapes),
    ])
    .map_err(|cause| refused(path, &cause))?;
    let mut checksum = Checksum::default();
    if plimsoll_tensor::rank::leaves_writing_to_first() {
        return Ok(());
    }
    let output = Output::create(path).map_err(failed)?;
    let mut file = output.file();
    // The header is written again once the checksum is known. A pipe fails here, with nothing sent.
    let header_start = file.stream_position().map_err(failed)?;
    file.write_all(&header(&layout, metadata, &checksum))
        .map_err(failed)?;

    whole_numbers.write(path, file, Dtype::I64, i64::to_le_bytes, &mut checksum)?;
    floats.write(path, file, Dtype::F32, f32::to_le_bytes, &mut checksum)?;

    file.seek(SeekFrom::Start(header_start)).map_err(failed)?;
    file.write_all(&header(&layout, metadata, &checksum))
        .map_err(failed)?;
    output.commit().map_err(failed)
}

impl<'a, T: Copy> Entries<'a, T> {
    fn write<const N: usize>(
        self,
        path: &Path,
        mut file: &File,
        dtype: Dtype,
        to_bytes: impl Fn(T) -> [u8; N],
        checksum: &mut Checksum<'a>,
    ) -> Result<()> {
        for (index, (name, shape)) in self.shapes.iter().enumerate() {
            let (mut data, mut bytes, mut count) = (Hasher::new(), Vec::new(), 0);
            (self.fetch)(index, &mut |values| {
                count += values.len();
                values.chunks(CHUNK_BYTES / N).try_for_each(|chunk| {
                    bytes.clear();
                    bytes.extend(chunk.iter().map(|&value| to_bytes(value)));
                    data.update(bytes.as_flattened());
                    (file.write_all(bytes.as_flattened()))
                        .map_err(|cause| Error::cannot_write(path, cause))
                })
            })?;
            if count != shape.iter().product::<usize>() {
                let cause = format!("tensor {name:?} has shape {shape:?} but {count} values");
                return Err(refused(path, &cause));
            }
            checksum.add(name, dtype, shape, data);
        }
        Ok(())
    }
}

fn refused(path: &Path, cause: &str) -> Error {
    Error::Input(format!("cannot write {}: {cause}", path.display()))
}

fn lay_out(groups: [(Dtype, &Shapes); 2]) -> Result<BTreeMap<&str, TensorInfo>, String> {
    let entries = groups.into_iter().flat_map(|(dtype, shapes)| {
        shapes
            .iter()
            .map(move |(name, shape)| (name.as_str(), dtype, shape))
    });
    let mut layout = BTreeMap::new();
    let mut start = 0;
    for (name, dtype, shape) in entries {
        let end = (shape.iter())
            .try_fold(dtype.bitsize() / 8, |bytes, &size| bytes.checked_mul(size))
            .and_then(|bytes| bytes.checked_add(start))
            .ok_or_else(|| format!("tensor {name:?} of shape {shape:?} is too large"))?;
        let info = TensorInfo {
            dtype,
            shape: shape.to_vec(),
            data_offsets: (start, end),
        };
        if name == METADATA_KEY || layout.insert(name, info).is_some() {
            return Err(format!("the name {name:?} is already taken"));
        }
        start = end;
    }
    Ok(layout)
}

/// The header after its length, padded so that the data is aligned.
fn header(
    layout: &BTreeMap<&str, TensorInfo>,
    metadata: &BTreeMap<String, String>,
    checksum: &Checksum,
) -> Vec<u8> {
    let mut header = json!(layout);
    header[METADATA_KEY] = json!(metadata);
    header[METADATA_KEY][checksum::KEY] = checksum.finish(metadata).into();
    let mut text = header.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes(), text.as_slice()].concat()
}
