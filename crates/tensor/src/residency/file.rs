//! The CPU's offload file. It has no name, so the system removes it however the process ends.
//!
//! Most file systems let one thread at a time write to a file, so it is really a few, which take
//! stripes in turn.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use plimsoll_cpu::Cpu;

use super::folder;
use crate::{Error, Result, lock};

const FILES: usize = 4;
const STRIPE: usize = 512 << 10;

pub(super) struct OffloadFile {
    folder: PathBuf,
    /// Each is made when it is first written.
    files: [Mutex<Option<File>>; FILES],
    extents: Mutex<Extents>,
}

/// Which bytes of the file are in use. Gaps merge, so the file stays near the size of its contents.
#[derive(Default)]
struct Extents {
    /// Lengths by offset.
    gaps: BTreeMap<u64, u64>,
    end: u64,
}

impl OffloadFile {
    pub(super) fn new(chosen: Option<&Path>, is_dry_run: bool) -> Result<Self> {
        Ok(Self {
            folder: folder::choose(chosen, is_dry_run)?,
            files: Default::default(),
            extents: Mutex::default(),
        })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The offset of `len` unused bytes: the first gap that holds them, or else the end.
    pub(super) fn take(&self, len: u64) -> u64 {
        let Extents { gaps, end } = &mut *lock(&self.extents);
        let Some((&offset, &gap)) = gaps.iter().find(|&(_, &gap)| gap >= len) else {
            return std::mem::replace(end, *end + len);
        };
        gaps.remove(&offset);
        gaps.extend((gap > len).then_some((offset + len, gap - len)));
        offset
    }

    pub(super) fn give_back(&self, offset: u64, len: u64) {
        let Extents { gaps, end } = &mut *lock(&self.extents);
        let stop = offset + len + gaps.remove(&(offset + len)).unwrap_or(0);
        let before = gaps
            .range(..offset)
            .next_back()
            .filter(|&(start, gap)| start + gap == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        if stop == *end {
            gaps.remove(&start);
            *end = start;
        } else {
            gaps.insert(start, stop - start);
        }
    }

    pub(super) fn write(&self, cpu: &Cpu, offset: u64, mut bytes: &[u8]) -> Result<()> {
        let len = bytes.len();
        let parts = stripes(offset, len)
            .map(|stripe| (stripe, bytes.split_off(..stripe.len).unwrap_or_default()));
        let written = cpu.in_parallel(parts, len, |(stripe, part)| {
            self.at(stripe, |file| file.write_all(part))
        });
        written.map_err(|cause| {
            let error = Error::Io(cause).context(format_args!("cannot offload to {}", self.folder.display()));
            error.advise("fix", "free some space there, choose another folder (--offload-dir), or raise the memory limit")
        })
    }

    pub(super) fn read(&self, cpu: &Cpu, offset: u64, mut bytes: &mut [u8]) -> Result<()> {
        let len = bytes.len();
        let parts = stripes(offset, len).map(|stripe| {
            (
                stripe,
                bytes.split_off_mut(..stripe.len).unwrap_or_default(),
            )
        });
        let read = cpu.in_parallel(parts, len, |(stripe, part)| {
            self.at(stripe, |file| file.read_exact(part))
        });
        read.map_err(|cause| {
            let folder = self.folder.display();
            Error::Io(cause).context(format_args!(
                "cannot read back what was offloaded to {folder}"
            ))
        })
    }

    /// Asks the system to bring these bytes into its cache. Only Linux is asked.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn read_ahead(&self, offset: u64, len: usize) {
        #[cfg(target_os = "linux")]
        for stripe in stripes(offset, len) {
            if let Some(file) = &*lock(&self.files[stripe.file]) {
                let len = std::num::NonZeroU64::new(stripe.len as u64);
                let _ = rustix::fs::fadvise(file, stripe.offset, len, rustix::fs::Advice::WillNeed);
            }
        }
    }

    fn at(
        &self,
        stripe: Stripe,
        transfer: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut slot = lock(&self.files[stripe.file]);
        let file = match &mut *slot {
            Some(file) => file,
            None => slot.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.seek(SeekFrom::Start(stripe.offset))?;
        transfer(file)
    }
}

/// Bytes that lie together in one of the files.
#[derive(Clone, Copy)]
struct Stripe {
    file: usize,
    offset: u64,
    len: usize,
}

/// Where the `len` bytes from `offset` lie, in order.
fn stripes(offset: u64, len: usize) -> impl Iterator<Item = Stripe> {
    let (end, size, files) = (offset + len as u64, STRIPE as u64, FILES as u64);
    (offset / size..end.div_ceil(size)).map(move |number| {
        let start = offset.max(number * size);
        Stripe {
            file: (number % files) as usize,
            offset: number / files * size + start % size,
            len: (end.min((number + 1) * size) - start) as usize,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::{Cpu, FILES, OffloadFile, STRIPE};
    use crate::random_bits;

    #[test]
    fn any_stretch_reads_back_as_written_across_stripes_and_threads() {
        let (file, cpu) = (OffloadFile::new(None, false).unwrap(), Cpu::new(3).unwrap());
        let whole = (2 * FILES + 1) * STRIPE;
        let mut expected = vec![0; whole];
        file.write(&cpu, 0, &expected).unwrap();
        for round in 0..12 {
            let [written, read] = [1, 3].map(|key| {
                let [a, b] = [key, key + 1].map(|key| random_bits(key, round) as usize % whole);
                a.min(b)..a.max(b)
            });
            for place in written.clone() {
                expected[place] = (place % 251) as u8 ^ round as u8;
            }
            file.write(&cpu, written.start as u64, &expected[written])
                .unwrap();
            let mut found = vec![0; read.len()];
            file.read(&cpu, read.start as u64, &mut found).unwrap();
            assert!(found == expected[read], "round {round}");
        }
        assert!(file.read(&cpu, whole as u64, &mut [0; 8]).is_err());
    }

    #[test]
    fn extents_of_changing_sizes_never_overlap_and_keep_the_file_small() {
        let (file, mut held) = (OffloadFile::new(None, true).unwrap(), Vec::new());
        for round in 0..4000 {
            let len = 1 + random_bits(1, round) % (1 + round / 4);
            let offset = file.take(len);
            assert!(
                held.iter()
                    .all(|&(start, taken)| offset + len <= start || start + taken <= offset)
            );
            assert!(
                offset + len <= 20 * 1000,
                "20 extents of at most 1,000 reach {offset}"
            );
            held.push((offset, len));
            if held.len() == 20 {
                let (offset, len) = held.swap_remove(random_bits(2, round) as usize % 20);
                file.give_back(offset, len);
            }
        }
        held.into_iter()
            .for_each(|(offset, len)| file.give_back(offset, len));
        assert_eq!(file.take(1 << 30), 0);
    }
}
