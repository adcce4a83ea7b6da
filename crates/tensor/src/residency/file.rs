//! The CPU's offload file. It has no name, so the system removes it however the process ends.
//!
//! Most file systems let one thread at a time write to a file, so it is really a few, which take
//! stripes in turn. A [source](super::source) is read in the same way, as one file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use plimsoll_cpu::Cpu;

use super::positioned::{read_exact_at, write_all_at};
use super::source::Stamp;
use super::{Runs, folder};
use crate::{Error, Result, lock};

const FILES: usize = 4;
const STRIPE: usize = 512 << 10;
/// The most bytes that are read at once for the short runs among them.
const CLUSTER: usize = 128 << 10;

pub(super) struct OffloadFile {
    folder: PathBuf,
    /// Each is made when it is first written.
    files: Box<[OnceLock<File>]>,
    source: Option<Stamp>,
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
            files: [const { OnceLock::new() }; FILES].into(),
            source: None,
            extents: Mutex::default(),
        })
    }

    pub(super) fn of_source(file: File, stamp: Stamp) -> Self {
        Self {
            folder: PathBuf::new(),
            files: [file.into()].into(),
            source: Some(stamp),
            extents: Mutex::default(),
        }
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

    /// Writes runs of a buffer to the value at `offset`.
    pub(super) fn write(&self, cpu: &Cpu, offset: u64, runs: &Runs, buffer: &[u8]) -> Result<()> {
        let written = cpu.in_parallel(pieces(offset, runs), runs.bytes(), |(numbers, piece)| {
            let at = offset + piece.start as u64;
            if numbers.len() == 1 {
                let [run, own] = runs.at(numbers.start);
                return self.write_at(at, &buffer[own][piece.start - run.start..][..piece.len()]);
            }
            let mut cluster = vec![0; piece.len()];
            // Whatever lies past the end of the file has yet to be written.
            self.read_at(at, &mut cluster, true)?;
            runs.scatter(numbers, (buffer, 0), (&mut cluster, piece.start));
            self.write_at(at, &cluster)
        });
        written.map_err(|cause| {
            let error = Error::Io(cause)
                .context(format_args!("cannot offload to {}", self.folder.display()));
            error.advise(
                "fix",
                format_args!(
                    "free some space there, choose another folder ({}), or raise the memory limit",
                    crate::Setting::OFFLOAD_DIR
                ),
            )
        })
    }

    /// Reads runs of the value at `offset`, side by side.
    pub(super) fn read(
        &self,
        cpu: &Cpu,
        offset: u64,
        runs: &Runs,
        mut to: &mut [u8],
    ) -> Result<()> {
        let parts = pieces(offset, runs).map(|(numbers, piece)| {
            let len = piece.len().min(numbers.len() * runs.len);
            (numbers, piece, to.split_off_mut(..len).unwrap_or_default())
        });
        let read = cpu.in_parallel(parts, runs.bytes(), |(numbers, piece, to)| {
            let at = offset + piece.start as u64;
            if piece.len() == to.len() {
                return self.read_at(at, to, false);
            }
            let mut cluster = vec![0; piece.len()];
            self.read_at(at, &mut cluster, false)?;
            runs.gather(numbers, (&cluster, piece.start), to);
            Ok(())
        });
        if let Some(stamp) = &self.source {
            return stamp.confirm(self.file(0)?, read);
        }
        read.map_err(|cause| {
            let folder = self.folder.display();
            Error::Io(cause).context(format_args!(
                "cannot read back what was offloaded to {folder}"
            ))
        })
    }

    /// Asks the system to bring these runs into its cache. That walks every page, so it is not asked
    /// if it has both ends already.
    #[cfg(target_os = "linux")]
    pub(super) fn read_ahead(&self, offset: u64, runs: &Runs) {
        use rustix::fs::{Advice, fadvise};
        use rustix::io::{ReadWriteFlags, preadv2};

        let opened = |stripe: Stripe| Some((self.files[stripe.file].get()?, stripe));
        let is_cached = |at: usize| {
            self.stripes(offset + at as u64, 1)
                .filter_map(opened)
                .all(|(file, stripe)| {
                    let byte = &mut [0];
                    preadv2(
                        file,
                        &mut [io::IoSliceMut::new(byte)],
                        stripe.offset,
                        ReadWriteFlags::NOWAIT,
                    )
                    .is_ok()
                })
        };
        let span = runs.in_value(0..runs.count());
        if span.is_empty() || (is_cached(span.start) && is_cached(span.end - 1)) {
            return;
        }
        for (_, piece) in pieces(offset, runs).filter(|(_, piece)| piece.len() >= CLUSTER / 4) {
            for (file, stripe) in self
                .stripes(offset + piece.start as u64, piece.len())
                .filter_map(opened)
            {
                let _ = fadvise(
                    file,
                    stripe.offset,
                    std::num::NonZeroU64::new(stripe.len as u64),
                    Advice::WillNeed,
                );
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn read_ahead(&self, _: u64, _: &Runs) {}

    fn write_at(&self, offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        self.stripes(offset, bytes.len()).try_for_each(|stripe| {
            let part = bytes.split_off(..stripe.len).unwrap_or_default();
            write_all_at(self.file(stripe.file)?, part, stripe.offset)
        })
    }

    fn read_at(&self, offset: u64, mut bytes: &mut [u8], may_end: bool) -> io::Result<()> {
        self.stripes(offset, bytes.len()).try_for_each(|stripe| {
            let part = bytes.split_off_mut(..stripe.len).unwrap_or_default();
            match read_exact_at(self.file(stripe.file)?, part, stripe.offset) {
                Err(error) if may_end && error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                outcome => outcome,
            }
        })
    }

    /// Where the `len` bytes from `offset` lie, in order.
    fn stripes(&self, offset: u64, len: usize) -> impl Iterator<Item = Stripe> + use<> {
        let (end, size, files) = (offset + len as u64, STRIPE as u64, self.files.len() as u64);
        (offset / size..end.div_ceil(size)).map(move |number| {
            let start = offset.max(number * size);
            Stripe {
                file: (number % files) as usize,
                offset: number / files * size + start % size,
                len: (end.min((number + 1) * size) - start) as usize,
            }
        })
    }

    fn file(&self, number: usize) -> io::Result<&File> {
        let slot = &self.files[number];
        if let Some(file) = slot.get() {
            return Ok(file);
        }
        let file = tempfile::tempfile_in(&self.folder)?;
        Ok(slot.get_or_init(|| file))
    }
}

/// What is moved at once: the numbers of some runs and their bytes of the value, or one run's bytes in a stripe.
fn pieces(offset: u64, runs: &Runs) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    runs.clusters(CLUSTER).flat_map(move |numbers| {
        let Range { mut start, end } = runs.in_value(numbers.clone());
        std::iter::from_fn(move || {
            let rest = STRIPE - ((offset + start as u64) % STRIPE as u64) as usize;
            let piece = start..if numbers.len() == 1 {
                end.min(start + rest)
            } else {
                end
            };
            start = piece.end;
            (!piece.is_empty()).then(|| (numbers.clone(), piece))
        })
    })
}

/// Bytes that lie together in one of the files.
#[derive(Clone, Copy)]
struct Stripe {
    file: usize,
    offset: u64,
    len: usize,
}

#[cfg(test)]
mod tests {
    use super::{Cpu, FILES, OffloadFile, Runs, STRIPE};
    use crate::random_bits;

    #[test]
    fn any_stretch_reads_back_as_written_across_stripes_and_threads() {
        let (file, cpu) = (OffloadFile::new(None, false).unwrap(), Cpu::new(3).unwrap());
        let whole = (2 * FILES + 1) * STRIPE;
        let mut expected = vec![0; whole];
        file.write(&cpu, 0, &Runs::one(0..whole), &expected)
            .unwrap();
        for round in 0..12 {
            let [written, read] = [1, 3].map(|key| {
                let [a, b] = [key, key + 1].map(|key| random_bits(key, round) as usize % whole);
                a.min(b)..a.max(b)
            });
            for place in written.clone() {
                expected[place] = (place % 251) as u8 ^ round as u8;
            }
            file.write(&cpu, 0, &Runs::one(written.clone()), &expected[written])
                .unwrap();
            let mut found = vec![0; read.len()];
            file.read(&cpu, 0, &Runs::one(read.clone()), &mut found)
                .unwrap();
            assert!(found == expected[read], "round {round}");
        }
        assert!(
            file.read(&cpu, whole as u64, &Runs::one(0..8), &mut [0; 8])
                .is_err()
        );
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
