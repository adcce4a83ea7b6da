//! Streams one tensor out of its storage.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};

use crc32fast::Hasher;
use flate2::read::DeflateDecoder;
use plimsoll_tensor::Order;

use super::formats::Extent;
use super::place::Place;
use crate::files::safetensors::CHUNK_BYTES;

type Take<'a> = dyn FnMut(&[u8]) -> io::Result<()> + 'a;

/// A tensor that lies within its storage.
pub(super) struct View<'a> {
    place: &'a Place,
    extent: &'a Extent,
    element_size: usize,
    /// The bytes from its first element to its last.
    span: u64,
}

impl<'a> View<'a> {
    pub(super) fn new(place: &'a Place, extent: &'a Extent) -> Option<Self> {
        let element_size = place.dtype.as_ref().ok()?.bitsize() / 8;
        let mut span = 0;
        if !place.shape.contains(&0) {
            let mut axes = place.shape.iter().zip(&place.strides);
            let count = axes.try_fold(1_usize, |count, (len, &stride)| {
                count.checked_add((len - 1).checked_mul(stride)?)
            })?;
            let end = count.checked_add(place.offset)?.checked_mul(element_size)?;
            (end as u64 <= extent.len).then_some(())?;
            span = (count * element_size) as u64;
        }
        // An empty tensor's other lengths must multiply too.
        (place.shape.iter()).try_fold(element_size, |bytes, &len| bytes.checked_mul(len.max(1)))?;
        Some(Self {
            place,
            extent,
            element_size,
            span,
        })
    }

    pub(super) fn byte_len(&self) -> u64 {
        (self.place.shape.iter().product::<usize>() * self.element_size) as u64
    }

    pub(super) fn stream(&self, mut file: &File, order: &Order, take: &mut Take) -> io::Result<()> {
        if self.span == 0 {
            return Ok(());
        }
        let Place {
            offset,
            shape,
            strides,
            ..
        } = self.place;
        let axes = order.axes().iter().filter(|&&axis| shape[axis] > 1);
        let axes = Vec::from_iter(axes.map(|&axis| (shape[axis], strides[axis])));
        let before = (offset * self.element_size) as u64;
        let mut input: Box<dyn Read> = if self.extent.is_deflated {
            file.seek(SeekFrom::Start(self.extent.start))?;
            let mut input = DeflateDecoder::new(file);
            io::copy(&mut (&mut input).take(before), &mut io::sink())?;
            Box::new(input)
        } else {
            file.seek(SeekFrom::Start(self.extent.start + before))?;
            if axes.is_sorted_by(|outer, inner| outer.1 >= inner.1) {
                let crc32 = self.gather(BufReader::new(file), axes, take)?;
                return crc32.map_or(Ok(()), |crc32| self.check(crc32));
            }
            Box::new(file)
        };
        // Jumping about is slow in a file, and impossible in a compressed one.
        let mut bytes = Vec::new();
        (&mut input).take(self.span).read_to_end(&mut bytes)?;
        self.check(crc32fast::hash(&bytes))?;
        self.gather(Cursor::new(bytes), axes, take).map(drop)
    }

    /// `input` is at the first element, and `axes` are lengths and strides. Gives the span's CRC-32
    /// if it was read straight through.
    fn gather(
        &self,
        mut input: impl Read + Seek,
        mut axes: Vec<(usize, usize)>,
        take: &mut Take,
    ) -> io::Result<Option<u32>> {
        let mut run = 1;
        while let Some((len, _)) = axes.pop_if(|(_, stride)| *stride == run) {
            run *= len;
        }
        let run_bytes = run * self.element_size;
        let (mut chunk, mut crc32, mut position) = (Vec::new(), Hasher::new(), 0);
        for number in 0..axes.iter().map(|(len, _)| len).product() {
            let (start, _) = axes
                .iter()
                .rfold((0, number), |(start, rest), (len, stride)| {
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
        take(&chunk)?;
        Ok(axes.is_empty().then(|| crc32.finalize()))
    }

    /// Only a span that is the whole storage has a checksum.
    fn check(&self, crc32: u32) -> io::Result<()> {
        match self.extent.crc32 {
            Some(written) if self.span == self.extent.len && written != crc32 => {
                Err(io::Error::other("a tensor does not match its checksum"))
            }
            _ => Ok(()),
        }
    }
}
