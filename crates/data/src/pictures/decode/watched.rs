//! A file that remembers a failed read, which a decoder would blame on the picture.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

pub(super) struct Watched<'a> {
    pub(super) file: File,
    pub(super) failure: &'a Cell<Option<io::Error>>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map_err(|cause| {
            let kind = cause.kind();
            if kind != ErrorKind::Interrupted {
                self.failure.set(Some(cause));
            }
            kind.into()
        })
    }
}

impl Seek for Watched<'_> {
    /// This fails for the place that a damaged file names, and not for the disk.
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.file.seek(place)
    }
}
