//! Streams the tensors of a file from `torch.save`, in its zip or its legacy format.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::{Mutex, OnceLock};

use crc32fast::Hasher;
use plimsoll_tensor::{Order, lock};
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{Pickle, Place};
use super::safetensors::CHUNK_BYTES;

/// The legacy format's magic number, version and description of the system.
const OPENING_PICKLES: usize = 3;

pub(super) struct Storages {
    file: Mutex<File>,
    /// Read when the first tensor is. A file that is laid out in another way has none.
    contents: OnceLock<Option<Contents>>,
}

struct Contents {
    places: HashMap<String, Place>,
    extents: HashMap<String, Extent>,
}

/// A storage's bytes in the file.
struct Extent {
    start: u64,
    len: u64,
    crc32: Option<u32>,
}

/// A tensor whose bytes have been found.
pub(super) struct View<'a> {
    file: &'a Mutex<File>,
    place: &'a Place,
    extent: &'a Extent,
    element_size: usize,
}

impl Storages {
    pub(super) fn new(file: File) -> Self {
        Self {
            file: Mutex::new(file),
            contents: OnceLock::new(),
        }
    }

    /// `None` for a tensor that can only be read whole, as one that was compressed.
    pub(super) fn view_of(&self, tensor: &pytorch_reader::Tensor) -> Option<View<'_>> {
        let contents = self.contents.get_or_init(|| {
            let file = lock(&self.file);
            let mut input = BufReader::new(&*file);
            input.rewind().ok()?;
            match input.fill_buf().ok()?.starts_with(b"PK") {
                true => Contents::of_zip(&file),
                false => Contents::of_legacy(input),
            }
        });
        let Contents { places, extents } = contents.as_ref()?;
        let place = places.get(&tensor.name)?;
        let (extent, element_size) = (extents.get(&place.storage)?, tensor.dtype().size());
        let mut axes = place.shape.iter().zip(&place.strides);
        let last = axes.try_fold(place.offset, |last, (len, &stride)| {
            last.checked_add(len.checked_sub(1)?.checked_mul(stride)?)
        })?;
        let is_sound = place.shape == tensor.shape()
            && place.strides.len() == place.shape.len()
            && (last as u64) < extent.len / element_size as u64;
        is_sound.then_some(View {
            file: &self.file,
            place,
            extent,
            element_size,
        })
    }
}

impl Contents {
    fn of_zip(file: &File) -> Option<Self> {
        let mut archive = ZipArchive::new(file).ok()?;
        let names = archive.file_names().flatten();
        let roots = names.filter_map(|name| name.strip_suffix("data.pkl").map(String::from));
        let root = roots.min_by_key(String::len)?;
        let mut stored = |name: &str| {
            let index = archive.index_for_name(&format!("{root}{name}"))?;
            let entry = archive.by_index_raw(index).ok()?;
            (entry.compression() == CompressionMethod::Stored).then_some(Extent {
                start: entry.data_start()?,
                len: entry.size().min(entry.compressed_size()),
                // PyTorch writes 0 where it was told to compute none.
                crc32: Some(entry.crc32()).filter(|&crc32| crc32 != 0),
            })
        };
        let start = stored("data.pkl")?.start;
        let mut input = BufReader::new(file);
        input.seek(SeekFrom::Start(start)).ok()?;
        let pickle = Pickle::read(&mut input)?;
        let extent = |key: &String| Some((key.clone(), stored(&format!("data/{key}"))?));
        Some(Self {
            extents: pickle.storages.keys().filter_map(extent).collect(),
            places: pickle.places(),
        })
    }

    /// After the pickles each storage follows its count of elements, in the order of the last one.
    fn of_legacy(mut input: BufReader<&File>) -> Option<Self> {
        (0..OPENING_PICKLES).try_for_each(|_| Pickle::read(&mut input).map(drop))?;
        let (pickle, keys) = (Pickle::read(&mut input)?, Pickle::read(&mut input)?);
        let mut extents = HashMap::new();
        for key in keys.texts()? {
            let (&(count, size), mut written) = (pickle.storages.get(key)?, [0; 8]);
            input.read_exact(&mut written).ok()?;
            (u64::from_le_bytes(written) == count as u64).then_some(())?;
            let (start, len) = (
                input.stream_position().ok()?,
                count.checked_mul(size)? as u64,
            );
            input.seek_relative(len.try_into().ok()?).ok()?;
            extents.insert(
                key.into(),
                Extent {
                    start,
                    len,
                    crc32: None,
                },
            );
        }
        Some(Self {
            places: pickle.places(),
            extents,
        })
    }
}

impl View<'_> {
    /// The order of axes in which going through the elements goes forward in the file.
    pub(super) fn order(&self) -> Order {
        Order::of_strides(&self.place.strides)
    }

    /// Hands the bytes to `take` in that order, a whole number of elements at a time.
    pub(super) fn stream(&self, take: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let Place {
            offset,
            shape,
            strides,
            ..
        } = self.place;
        let order = self.order();
        let axes = order.axes().iter().copied().filter(|&axis| shape[axis] > 1);
        let mut axes = Vec::from_iter(axes.map(|axis| (shape[axis], strides[axis])));
        let mut run = 1;
        while let Some((len, _)) = axes.pop_if(|(_, stride)| *stride == run) {
            run *= len;
        }
        let (file, run_bytes) = (lock(self.file), run * self.element_size);
        let mut input = BufReader::new(&*file);
        input.seek(SeekFrom::Start(self.extent.start))?;
        let (mut chunk, mut crc32, mut position) = (Vec::new(), Hasher::new(), 0);
        for number in 0..axes.iter().map(|(len, _)| len).product() {
            let (start, _) = axes
                .iter()
                .rfold((*offset, number), |(start, rest), (len, stride)| {
                    (start + rest % len * stride, rest / len)
                });
            input.seek_relative((start as i64 - position as i64) * self.element_size as i64)?;
            position = start + run;
            for done in (0..run_bytes).step_by(CHUNK_BYTES) {
                let filled = chunk.len();
                chunk.resize(filled + CHUNK_BYTES.min(run_bytes - done), 0);
                input.read_exact(&mut chunk[filled..])?;
                crc32.update(&chunk[filled..]);
                if chunk.len() >= CHUNK_BYTES {
                    take(&chunk)?;
                    chunk.clear();
                }
            }
        }
        let is_whole = axes.is_empty() && run_bytes as u64 == self.extent.len;
        if is_whole
            && self
                .extent
                .crc32
                .is_some_and(|written| written != crc32.finalize())
        {
            return Err(io::Error::other("a tensor does not match its checksum"));
        }
        take(&chunk)
    }
}

#[cfg(test)]
mod tests {
    use super::{File, Storages};

    /// One that is not found still loads, so only this would notice.
    #[test]
    fn every_tensor_that_pytorch_saved_is_found() {
        for name in [
            "tensors_zip",
            "tensors_legacy",
            "calls_print_zip",
            "calls_print_legacy",
            "whole_model_zip",
        ] {
            let path = format!("tests/files/fixtures/{name}.pth");
            let storages = Storages::new(File::open(&path).unwrap());
            let reader = pytorch_reader::PytorchReader::new(&path).unwrap();
            assert!(!reader.is_empty());
            for tensor in reader.tensors().values() {
                let is_found = storages.view_of(tensor).is_some();
                assert!(is_found || tensor.byte_len() == 0, "{tensor:?} in {path}");
            }
        }
    }
}
