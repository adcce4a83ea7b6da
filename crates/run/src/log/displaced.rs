//! A fresh run's log displaces an earlier run's at its first step, but that run's checkpoint stays until
//! the first save. If it is resumed after all, its curves come back.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::{Log, TABLE};
use crate::earlier;

/// Holds the name of the folder that the curves move into.
const NOTE: &str = ".displaced";

/// A note from another run that never saved still holds.
pub(crate) fn expect(folder: &Path) -> io::Result<()> {
    if folder.join(NOTE).exists() || !folder.join(TABLE).exists() {
        return Ok(());
    }
    let next = earlier::next_place(folder);
    fs::write(
        folder.join(NOTE),
        next.file_name().unwrap_or_default().as_encoded_bytes(),
    )
}

pub(crate) fn reinstate(folder: &Path) -> io::Result<()> {
    let kept = fs::read_to_string(folder.join(NOTE)).map(|name| folder.join(name));
    if let Some(kept) = kept
        .ok()
        .filter(|kept| kept != folder && kept.join(TABLE).exists())
    {
        Log::move_aside(folder)?;
        let mut names = Log::files_in(&kept)?;
        // The table goes last, so that a kill before then is made good.
        names.sort_unstable_by_key(|name| name == TABLE);
        for name in names.iter().filter(|name| kept.join(name).exists()) {
            fs::rename(kept.join(name), folder.join(name))?;
        }
        // It stays if the user has put something there.
        let _ = fs::remove_dir(kept);
    }
    forget(folder)
}

pub(crate) fn forget(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(NOTE)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
