//! Choosing the folder to offload to.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::{DeviceOptions, Error, Result, notice};

impl DeviceOptions {
    /// A file for data of your own that is too large for memory, in the folder to which the CPU
    /// [offloads](Self::offload_dir). It has no name, so the system removes it however the process ends.
    pub fn temporary_file(&self) -> Result<File> {
        file_in(&self.offload_dir.clone().unwrap_or_else(default_folder))
    }
}

pub(super) fn choose(chosen: Option<&Path>, is_dry_run: bool) -> Result<PathBuf> {
    let Some(folder) = chosen else {
        return Ok(default_folder());
    };
    if !is_dry_run {
        file_in(folder)?;
    }
    if is_in_memory(folder) {
        notice!(
            warn,
            "{} is held in memory, so offloading there frees none; choose a folder on a disk",
            folder.display()
        );
    }
    Ok(folder.into())
}

fn file_in(folder: &Path) -> Result<File> {
    (fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)))
        .map_err(|cause| Error::Input(format!("cannot offload to {}: {cause}", folder.display())))
}

fn default_folder() -> PathBuf {
    best_of([std::env::temp_dir(), "/var/tmp".into(), ".".into()])
}

/// The first that can be written, and if possible one on a disk.
fn best_of(mut folders: [PathBuf; 3]) -> PathBuf {
    folders.sort_by_cached_key(|folder| is_in_memory(folder));
    let writable = folders
        .iter()
        .find(|folder| tempfile::tempfile_in(folder).is_ok());
    writable.unwrap_or(&folders[0]).clone()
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_folder_that_cannot_be_written_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let [absent, usable] = [folder.path().join("absent"), folder.path().into()];
        // Not even root can make a file in /proc.
        assert_eq!(
            super::best_of(["/proc".into(), absent, usable]),
            folder.path()
        );
    }
}
