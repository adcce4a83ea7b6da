//! Replaces a file wholly or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use plimsoll_tensor::{Error, Rank, Result, rank};
use same_file::Handle;
use tempfile::NamedTempFile;

const DRAFT_PREFIX: &str = ".plimsoll-";
const DRAFT_SUFFIX: &str = ".draft";

/// Writes a file so that a failure or a crash leaves the old one as it was.
///
/// The folder is created if it is missing, and a link is written through. Pipes and devices, such
/// as `/dev/stdout`, are written directly and never replaced. Of several [ranks](Rank) that have joined, only the
/// first writes.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut write = Some(write);
    write_draft(path, &mut |out| {
        write.take().map_or(Ok(()), |write| write(out))
    })
}

/// Not generic, so that it is compiled once.
fn write_draft(path: &Path, write: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    if rank::leaves_writing_to_first() {
        return Ok(());
    }
    let mut attempt = || {
        let output = Output::create(path)?;
        let mut buffered = BufWriter::new(output.file());
        write(&mut buffered)?;
        buffered.into_inner()?;
        output.commit()
    };
    attempt().map_err(|cause| Error::cannot_write(path, cause))
}

/// Fails if a file could not be written at `path`, and leaves any that is there as it is. Call it
/// before work whose result would be lost. The folder is created if it is missing.
pub fn check_writable(path: &Path) -> Result<()> {
    if Rank::current().is_first() {
        Output::create(path).map_err(|cause| Error::cannot_write(path, cause))?;
    }
    Ok(())
}

/// A file being written. Dropping it before [`Output::commit`] leaves the target alone.
pub(super) enum Output {
    Draft {
        draft: NamedTempFile,
        target: PathBuf,
    },
    Direct(Handle),
}

impl Output {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(old) if old.is_file() => {
                if let Some(stream) = redirected_stream(path) {
                    return Ok(Self::Direct(stream));
                }
                let output = Self::draft(fs::canonicalize(path)?)?;
                // Some file systems keep no permissions, which is no reason to lose the file.
                let _ = output.file().set_permissions(old.permissions());
                Ok(output)
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Self::draft(std::path::absolute(path)?)
            }
            _ => Handle::from_file(File::options().write(true).open(path)?).map(Self::Direct),
        }
    }

    fn draft(target: PathBuf) -> io::Result<Self> {
        let folder = target.parent().ok_or(io::ErrorKind::InvalidFilename)?;
        fs::create_dir_all(folder)?;
        remove_abandoned_drafts(folder);
        loop {
            let draft = tempfile::Builder::new()
                .prefix(DRAFT_PREFIX)
                .suffix(DRAFT_SUFFIX)
                .make_in(folder, |path| File::create_new(path))?;
            // The lock tells other writers that this draft is alive. Where locks do not work they
            // cannot take it either, and so remove nothing.
            let _ = draft.as_file().lock();
            // Another writer may have removed it in the moment before it was locked.
            if draft.path().try_exists()? {
                return Ok(Self::Draft { draft, target });
            }
        }
    }

    pub(super) fn file(&self) -> &File {
        match self {
            Self::Draft { draft, .. } => draft.as_file(),
            Self::Direct(handle) => handle.as_file(),
        }
    }

    pub(super) fn commit(self) -> io::Result<()> {
        let Self::Draft { mut draft, target } = self else {
            return Ok(());
        };
        sync(draft.as_file())?;
        // Unlike `persist`, this replaces a file that is open for reading on Windows too.
        fs::rename(draft.path(), &target)?;
        draft.disable_cleanup(true);
        // Makes the new name outlast a power cut, on systems that can open a folder.
        if let Some(Ok(folder)) = target.parent().map(File::open) {
            let _ = sync(&folder);
        }
        Ok(())
    }
}

/// On macOS `sync_all` asks the drive to empty its cache, which SMB, WebDAV and ZFS each refuse
/// with another code. They get a plain `fsync`, and a file system without even that gets none.
#[cfg(unix)]
fn sync(file: &File) -> io::Result<()> {
    use rustix::io::Errno;

    let refusals = [Errno::NOTSUP, Errno::INVAL, Errno::NOTTY];
    let is_refusal = |cause: &io::Error| {
        Errno::from_io_error(cause).is_some_and(|code| refusals.contains(&code))
    };
    match file.sync_all() {
        Err(cause) if is_refusal(&cause) => match rustix::fs::fsync(file) {
            Err(code) if !refusals.contains(&code) => Err(code.into()),
            _ => Ok(()),
        },
        outcome => outcome,
    }
}

#[cfg(not(unix))]
fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Standard output or error, if it is redirected to `path`, as `/dev/stdout` is under `> log`.
fn redirected_stream(path: &Path) -> Option<Handle> {
    let target = Handle::from_path(path).ok()?;
    [Handle::stdout(), Handle::stderr()]
        .into_iter()
        .flatten()
        .find(|stream| *stream == target)
}

/// Removes the drafts of killed processes, whose locks ended with them.
fn remove_abandoned_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if name.starts_with(DRAFT_PREFIX)
            && name.ends_with(DRAFT_SUFFIX)
            && let Ok(draft) = File::options().write(true).open(entry.path())
            && draft.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
