//! Locks that keep two runs from writing to one place. The system ends them with the process.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Rank, Result};
use same_file::Handle;
use tracing::warn;

use crate::earlier;

const LOCK: &str = ".plimsoll.lock";

/// The lock files that a run holds. Of several ranks, the first holds them for all.
#[derive(Default)]
pub(crate) struct Claims(BTreeMap<PathBuf, Handle>);

impl Claims {
    /// Creates the folder if it is missing.
    pub(crate) fn folder(&mut self, folder: &Path) -> Result<()> {
        if self.take(folder, folder, LOCK.as_ref())? {
            earlier::undo_unfinished_move(folder)
                .map_err(|cause| Error::cannot_write(folder, cause))?;
        }
        Ok(())
    }

    /// `path` has no links, so that every name for the file leads to one lock.
    pub(crate) fn file(&mut self, path: &Path) -> Result<()> {
        let name = path.file_name().unwrap_or_default();
        let name = [".".as_ref(), name, OsStr::new(LOCK)].join(OsStr::new(""));
        self.take(path, path.parent().unwrap_or(path), &name)
            .map(drop)
    }

    /// Whether the lock is new to this run.
    fn take(&mut self, claimed: &Path, folder: &Path, name: &OsStr) -> Result<bool> {
        if !Rank::current().is_first() {
            return Ok(false);
        }
        let unwritable = |cause| Error::cannot_write(claimed, cause);
        // A new folder cannot be made by a path that ends in a dot.
        let folder = PathBuf::from_iter(Path::new(".").join(folder).components());
        let path = (fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()))
            .map_err(unwritable)?
            .join(name);
        if self.0.contains_key(&path) {
            return Ok(false);
        }
        let lock = lock(&path).map_err(unwritable)?.ok_or_else(|| {
            Error::bad_file(
                claimed,
                "another run is writing here; wait for it, or choose another place",
            )
        })?;
        self.0.insert(path, lock);
        Ok(true)
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        for path in self.0.keys() {
            // One that stays behind, as after a kill, stops no one.
            let _ = fs::remove_file(path);
        }
    }
}

/// `None` if another run holds it.
fn lock(path: &Path) -> io::Result<Option<Handle>> {
    loop {
        let file = open_to_lock(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => warn!(
                "cannot lock {}, so a second run there will not be refused: {cause}",
                path.display()
            ),
        }
        // A run that was ending may have removed it in the moment before it was locked.
        let locked = Handle::from_file(file)?;
        match Handle::from_path(path) {
            Ok(named) if named == locked => return Ok(Some(locked)),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
}

/// NFS locks only a file that is open for writing, but one that another user's run left may not be writable.
fn open_to_lock(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let opened = options.write(true).create(true).truncate(false).open(path);
    opened.or_else(|cause| File::open(path).map_err(|_| cause))
}
