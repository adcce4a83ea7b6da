//! Streams safetensors files: the header's length, a JSON header, then each tensor's bytes.
//!
//! The `safetensors` crate checks the header. Its own reader and writer want the whole file at once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crc32fast::Hasher;
use plimsoll_tensor::{Error, Result};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

use super::atomic::Output;
use super::checksum::{self, Checksum};

const METADATA_KEY: &str = "__metadata__";
const LENGTH_BYTES: u64 = 8;
/// A multiple of every element's size.
const CHUNK_BYTES: usize = 64 << 10;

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
            tensors: tensors.map(|(name, info)| (name, info.clone())).collect(),
            metadata: header.metadata().clone().into_iter().flatten().collect(),
        })
    }

    /// Hands a tensor's bytes to `take`, a whole number of elements at a time.
    pub(super) fn stream(&self, info: &TensorInfo, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let (start, end) = info.data_offsets;
        let mut buffer = vec![0; CHUNK_BYTES.min(end - start)];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.data_start + start as u64))?;
        for offset in (start..end).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(end - offset)];
            file.read_exact(chunk)?;
            take(chunk);
        }
        Ok(())
    }

    pub(super) fn verify(&self) -> io::Result<()> {
        let Some(written) = self.metadata.get(checksum::KEY) else {
            return Ok(());
        };
        let mut checksum = Checksum::default();
        for (name, info) in &self.tensors {
            let mut data = Hasher::new();
            self.stream(info, |bytes| data.update(bytes))?;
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

/// `counts` become 64-bit scalars. They go first, where they are aligned.
pub(crate) fn write(
    path: &Path,
    counts: &[(&str, u64)],
    entries: &[(String, Vec<usize>)],
    metadata: &BTreeMap<String, String>,
    mut fetch: impl FnMut(usize) -> Result<Vec<f32>>,
) -> Result<()> {
    let failed = |cause| Error::cannot_write(path, cause);
    let refused = |cause| Error::Input(format!("cannot write {}: {cause}", path.display()));
    let layout = lay_out(counts, entries).map_err(refused)?;
    let mut checksum = Checksum::default();
    if plimsoll_tensor::Rank::leaves_writing_to_first() {
        return Ok(());
    }
    let output = Output::create(path).map_err(failed)?;
    let mut file = output.file();
    // The header is written again once the checksum is known. A pipe fails here, with nothing sent.
    let header_start = file.stream_position().map_err(failed)?;
    file.write_all(&header(&layout, metadata, &checksum))
        .map_err(failed)?;

    for (name, count) in counts {
        let (bytes, mut data) = (count.to_le_bytes(), Hasher::new());
        data.update(&bytes);
        file.write_all(&bytes).map_err(failed)?;
        checksum.add(name, Dtype::I64, &[], data);
    }
    for (index, (name, shape)) in entries.iter().enumerate() {
        let values = fetch(index)?;
        if values.len() != shape.iter().product::<usize>() {
            let count = values.len();
            return Err(refused(format!(
                "tensor {name:?} has shape {shape:?} but {count} values"
            )));
        }
        let data = write_values(file, &values).map_err(failed)?;
        checksum.add(name, Dtype::F32, shape, data);
    }

    file.seek(SeekFrom::Start(header_start)).map_err(failed)?;
    file.write_all(&header(&layout, metadata, &checksum))
        .map_err(failed)?;
    output.commit().map_err(failed)
}

fn lay_out<'a>(
    counts: &[(&'a str, u64)],
    entries: &'a [(String, Vec<usize>)],
) -> Result<BTreeMap<&'a str, TensorInfo>, String> {
    let counts = counts.iter().map(|&(name, _)| (name, Dtype::I64, &[][..]));
    let entries = entries
        .iter()
        .map(|(name, shape)| (name.as_str(), Dtype::F32, &shape[..]));
    let mut layout = BTreeMap::new();
    let mut start = 0;
    for (name, dtype, shape) in counts.chain(entries) {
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

fn write_values(mut file: &File, values: &[f32]) -> io::Result<Hasher> {
    let mut data = Hasher::new();
    let mut bytes = Vec::new();
    for chunk in values.chunks(CHUNK_BYTES / size_of::<f32>()) {
        bytes.clear();
        bytes.extend(chunk.iter().flat_map(|value| value.to_le_bytes()));
        data.update(&bytes);
        file.write_all(&bytes)?;
    }
    Ok(data)
}
