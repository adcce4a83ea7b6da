//! Keeping what an earlier run made, where this one would overwrite it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use plimsoll_nn::write_atomically;
use plimsoll_tensor::{Rank, Result};
use tracing::info;

/// Holds the files until all have moved, so that a kill cannot split a run between two folders.
const UNFINISHED: &str = "earlier.part";

/// Moves those of `names` that exist into `earlier-1` within `folder`, or the next number that is free.
pub(crate) fn move_aside(what: &str, folder: &Path, names: &[impl AsRef<Path>]) -> io::Result<()> {
    let unfinished = folder.join(UNFINISHED);
    for name in names.iter().filter(|name| folder.join(name).exists()) {
        fs::create_dir_all(&unfinished)?;
        fs::rename(folder.join(name), unfinished.join(name))?;
    }
    if unfinished.exists() {
        let kept = next_place(folder);
        fs::rename(unfinished, &kept)?;
        info!("moved the earlier {what} to {}", kept.display());
    }
    Ok(())
}

pub(crate) fn next_place(folder: &Path) -> PathBuf {
    first_free(|number| folder.join(format!("earlier-{number}")))
}

/// The run that began the move has written nothing, so the earlier one is still the folder's own.
pub(crate) fn undo_unfinished_move(folder: &Path) -> io::Result<()> {
    let unfinished = folder.join(UNFINISHED);
    if !unfinished.is_dir() {
        return Ok(());
    }
    for entry in fs::read_dir(&unfinished)?.collect::<io::Result<Vec<_>>>()? {
        let home = folder.join(entry.file_name());
        if !home.exists() {
            fs::rename(entry.path(), home)?;
        }
    }
    // Whatever had no place to go back to stays for the next move.
    let _ = fs::remove_dir(unfinished);
    Ok(())
}

/// Where a file is until an unfinished move has been undone.
pub(crate) fn present_place(path: &Path) -> PathBuf {
    let moved = (path.with_file_name(UNFINISHED)).join(path.file_name().unwrap_or_default());
    if moved.exists() && !path.exists() {
        return moved;
    }
    path.into()
}

/// Copies `name.ext`, if it has any content, to `name.earlier-1.ext` or the next number that is
/// free. Unlike a move, this leaves no moment without a whole file at `path`.
pub(crate) fn keep_copy(path: &Path) -> Result<()> {
    if !Rank::current().is_first()
        || !crate::plain_file::is_plain(path)
        || !fs::metadata(path).is_ok_and(|found| found.len() > 0)
    {
        return Ok(());
    }
    let kept = first_free(|number| {
        let mut extension = OsString::from(format!("earlier-{number}"));
        extension.extend(path.extension().iter().flat_map(|own| [".".as_ref(), *own]));
        path.with_extension(extension)
    });
    write_atomically(&kept, |out| io::copy(&mut File::open(path)?, out).map(drop))?;
    info!("kept the earlier {} as {}", path.display(), kept.display());
    Ok(())
}

pub(crate) fn first_free(numbered: impl Fn(u64) -> PathBuf) -> PathBuf {
    let mut paths = (1..).map(numbered);
    paths.find(|path| !path.exists()).unwrap_or_default()
}
