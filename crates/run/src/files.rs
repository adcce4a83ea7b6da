//! What a run reads and writes, checked before it starts.

use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_data::is_picture;
use plimsoll_nn::check_writable;
use plimsoll_tensor::{Error, Rank, Result};

use crate::RunArgs;
use crate::claims::Claims;
use crate::plain_file::{check_holds_no_weights, is_plain};

impl RunArgs {
    /// Names files that the program reads. [`run`](Self::run) refuses an output that is one of them.
    #[must_use]
    pub fn reading(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        (self.files.inputs).extend(files.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// Names files that the program writes, as with [`Run::save`](super::Run::save). Before any work,
    /// [`run`](Self::run) checks that each can be written, and is no input, no other output and no
    /// other run's.
    #[must_use]
    pub fn writing(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        (self.files.outputs).extend(files.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// Names folders that the program writes in. [`run`](Self::run) creates each, and refuses one
    /// that another run is writing in.
    #[must_use]
    pub fn writing_in(mut self, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        (self.files.folders).extend(folders.into_iter().map(|path| path.as_ref().into()));
        self
    }

    /// A dry run writes only its reports, so it checks only those and claims nothing.
    pub(crate) fn claim_outputs(&self) -> Result<Claims> {
        let mut claims = Claims::default();
        if !Rank::current().is_first() {
            return Ok(claims);
        }
        let is_real = |_: &&PathBuf| !self.dry_run;
        for folder in (self.files.folders.iter().chain(&self.log_dir)).filter(is_real) {
            if fs::metadata(folder).is_ok_and(|found| !found.is_dir()) {
                return Err(Error::bad_file(folder, "is not a folder"));
            }
            claims.folder(folder)?;
        }
        let inputs = self.files.inputs.iter();
        let inputs = Vec::from_iter(inputs.filter_map(|path| path.canonicalize().ok()));
        let mut outputs = Vec::new();
        for path in self.files.outputs.iter().filter(is_real) {
            if let Some(target) = check_output(path, &inputs, &mut outputs)? {
                claims.file(&target)?;
            }
        }
        for path in self.summary.iter().chain(&self.trace) {
            check_output(path, &inputs, &mut outputs)?;
            check_holds_no_weights(path)?;
        }
        Ok(claims)
    }
}

/// Adds the file that would be replaced to `outputs`, and returns it. A pipe or a device has none.
fn check_output(
    path: &Path,
    inputs: &[PathBuf],
    outputs: &mut Vec<PathBuf>,
) -> Result<Option<PathBuf>> {
    if !is_plain(path) {
        return Ok(None);
    }
    let refuse = |cause| Err(Error::bad_file(path, cause));
    if (path.canonicalize()).is_ok_and(|target| inputs.contains(&target)) {
        return refuse("is an input, so it cannot be an output too");
    }
    // Pictures are read by the folder, and no output that is named here is one.
    if path.is_file() && is_picture(path) {
        return refuse("is a picture, which this output would replace");
    }
    check_writable(path)?;
    let target = path.canonicalize().or_else(|_| {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path).canonicalize();
        folder.map(|folder| folder.join(path.file_name().unwrap_or_default()))
    });
    let target = target.map_err(|cause| Error::cannot_write(path, cause))?;
    if outputs.contains(&target) {
        return refuse("is named for two outputs");
    }
    outputs.push(target.clone());
    Ok(Some(target))
}
