//! A user's file in which frozen weights stay. It is only read, and evicting them writes nothing.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::file::OffloadFile;
use super::{Contents, Value};
use crate::{DType, Device, Error, Layout, RawTensor, Result, rehearsal};

/// An open file that tensors can stay in.
#[derive(Clone)]
pub struct SourceFile(Arc<OffloadFile>);

/// What a file was when it was opened.
pub(super) struct Stamp {
    path: PathBuf,
    facts: (u64, Option<SystemTime>),
}

impl SourceFile {
    /// `path` is for errors. Replacing the file there leaves this one as it is.
    pub fn new(file: File, path: &Path) -> io::Result<Self> {
        let (path, facts) = (path.into(), facts_of(&file)?);
        Ok(Self(Arc::new(OffloadFile::of_source(
            file,
            Stamp { path, facts },
        ))))
    }

    /// The row-major tensor whose bytes start at `offset`. Nothing is read until an op needs it.
    pub fn tensor(
        &self,
        offset: u64,
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Result<RawTensor> {
        let layout = Layout::row_major(dtype, shape)?;
        let value = match rehearsal::current() {
            Some(rehearsal) => rehearsal.value(device, &layout),
            None => {
                let place = (!device.is_dry_run()).then(|| (Arc::clone(&self.0), offset));
                let copy = device.residency().store.in_source(place);
                Value::new(device, &layout, Contents::Offloaded(copy), None)
            }
        };
        value.place().entry.book_in_source();
        Ok(RawTensor::new(value, layout))
    }
}

impl Stamp {
    /// Fails a read of a file that has been written over, since that would change weights in mid-run.
    pub(super) fn confirm(&self, file: &File, read: io::Result<()>) -> Result<()> {
        let cause = match (facts_of(file), read) {
            (Ok(facts), _) if facts != self.facts => {
                "was changed while the weights in it were in use".into()
            }
            (Err(cause), _) | (_, Err(cause)) => cause.to_string(),
            _ => return Ok(()),
        };
        Err(Error::bad_file(&self.path, cause))
    }
}

fn facts_of(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    file.metadata()
        .map(|facts| (facts.len(), facts.modified().ok()))
}
