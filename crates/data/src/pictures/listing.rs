//! Finds the pictures under a folder.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Result, notice};
use walkdir::{DirEntry, WalkDir};

use crate::pictures::decode::is_picture;

/// What archivers, file servers and Windows leave behind, beside names that begin with a dot.
const STRAYS: [&str; 5] = [
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "Thumbs.db",
];

/// Depth first, with each folder in the byte order of its names. Beside each path is whether it is
/// a link to nowhere.
pub(crate) fn pictures_under(root: &Path) -> Result<Vec<(PathBuf, bool)>> {
    fs::read_dir(root)
        .map_err(|cause| Error::bad_file(root, format_args!("cannot open this folder: {cause}")))?;
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
    let mut pictures = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_stray(entry)) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_picture(entry.path()) => {
                pictures.push((entry.into_path(), false));
            }
            Ok(_) => {}
            // A link back to an enclosing folder has no cause, and hides nothing.
            Err(error) => {
                if let (Some(path), Some(cause)) = (error.path(), error.io_error())
                    && !has_stray_name(path)
                {
                    if is_picture(path) {
                        let is_dead_link = cause.kind() == ErrorKind::NotFound && path.is_symlink();
                        if is_dead_link {
                            notice!(warn, "skipping {}: a link to nowhere", path.display());
                        }
                        pictures.push((path.to_owned(), is_dead_link));
                    } else {
                        notice!(warn, "passing over {}: {cause}", path.display());
                    }
                }
            }
        }
    }
    Ok(pictures)
}

fn is_stray(entry: &DirEntry) -> bool {
    entry.depth() > 0 && has_stray_name(entry.path())
}

pub(crate) fn has_stray_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        name.as_encoded_bytes().starts_with(b".")
            || STRAYS.iter().any(|stray| name.eq_ignore_ascii_case(stray))
    })
}
