//! The CPU's offload file. It has no name, so the system removes it however the process ends.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::{Error, Result, lock, notice};

pub(super) struct OffloadFile {
    folder: PathBuf,
    /// Made at the first write, unless the user chose the folder.
    file: Mutex<Option<File>>,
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
        let Some(folder) = chosen else {
            let folders = [std::env::temp_dir(), "/var/tmp".into(), ".".into()];
            let on_disk = folders
                .iter()
                .find(|folder| folder.is_dir() && !is_in_memory(folder));
            return Ok(Self {
                folder: on_disk.unwrap_or(&folders[0]).clone(),
                file: Mutex::default(),
                extents: Mutex::default(),
            });
        };
        let create = || fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        let file = (!is_dry_run).then(create).transpose();
        let file = file.map_err(|cause| {
            Error::Input(format!("cannot offload to {}: {cause}", folder.display()))
        })?;
        if is_in_memory(folder) {
            notice!(
                warn,
                "{} is held in memory, so offloading there frees none; choose a folder on a disk",
                folder.display()
            );
        }
        Ok(Self {
            folder: folder.into(),
            file: Mutex::new(file),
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

    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.at(offset, |file| file.write_all(bytes)).map_err(|cause| {
            let error = Error::Io(cause).context(format_args!("cannot offload to {}", self.folder.display()));
            error.advise("fix", "free some space there, choose another folder (--offload-dir), or raise the memory limit")
        })
    }

    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let context = || {
            format!(
                "cannot read back what was offloaded to {}",
                self.folder.display()
            )
        };
        self.at(offset, |file| file.read_exact(bytes))
            .map_err(|cause| Error::Io(cause).context(context()))
    }

    /// Asks the system to bring these bytes into its cache. Only Linux is asked.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(super) fn read_ahead(&self, offset: u64, len: u64) {
        #[cfg(target_os = "linux")]
        if let Some(file) = &*lock(&self.file) {
            // One request reads no more than the disk's own window.
            const WINDOW: u64 = 1 << 20;
            for start in (0..len).step_by(WINDOW as usize) {
                let stretch = std::num::NonZeroU64::new(WINDOW.min(len - start));
                let _ = rustix::fs::fadvise(
                    file,
                    offset + start,
                    stretch,
                    rustix::fs::Advice::WillNeed,
                );
            }
        }
    }

    fn at(
        &self,
        offset: u64,
        transfer: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut slot = lock(&self.file);
        let file = match &mut *slot {
            Some(file) => file,
            None => slot.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.seek(SeekFrom::Start(offset))?;
        transfer(file)
    }
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58F6];
    rustix::fs::statfs(folder).is_ok_and(|system| TMPFS_AND_RAMFS.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::OffloadFile;
    use crate::random_bits;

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
