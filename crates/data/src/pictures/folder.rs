//! A folder of pictures, some of which may be broken.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll_tensor::{Error, Result, notice};

use super::{decode, listing};
use crate::{Image, PixelRange};

/// The pictures under a folder. Only their paths are kept in memory.
#[derive(Debug)]
pub struct ImageFolder {
    root: PathBuf,
    pictures: Vec<Picture>,
    range: Option<PixelRange>,
}

#[derive(Debug)]
struct Picture {
    path: Box<Path>,
    skipped: AtomicBool,
}

impl ImageFolder {
    /// Lists the pictures in `dir` and its subfolders, in the same order on every system.
    ///
    /// A file counts if its extension or its content is a picture's. Links are followed. Hidden
    /// files and folders are passed over. It is an error if no picture is found.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let root = dir.as_ref().to_owned();
        let paths = listing::pictures_under(&root)?;
        if paths.is_empty() {
            return Err(Error::bad_file(&root, "no pictures in this folder"));
        }
        let picture = |(path, is_dead_link): (PathBuf, bool)| Picture {
            path: path.into(),
            skipped: AtomicBool::new(is_dead_link),
        };
        let pictures = paths.into_iter().map(picture).collect();
        Ok(Self {
            root,
            pictures,
            range: None,
        })
    }

    /// Says which values are black and white in pictures of more than 8 bits. By default they are 0 and
    /// the type's largest, or 1 for floats, and a picture that loses most of its levels so is named.
    #[must_use]
    pub fn pixel_range(self, range: Option<PixelRange>) -> Self {
        Self { range, ..self }
    }

    /// Keeps only the first `len` pictures.
    pub fn truncate(&mut self, len: usize) {
        self.pictures.truncate(len);
    }

    /// The number of pictures, broken ones included.
    pub fn len(&self) -> usize {
        self.pictures.len()
    }

    /// Whether it was truncated to nothing.
    pub fn is_empty(&self) -> bool {
        self.pictures.is_empty()
    }

    /// The path of a picture, which begins with [`root`](Self::root).
    ///
    /// # Panics
    ///
    /// If `index` is out of range.
    pub fn path(&self, index: usize) -> &Path {
        &self.pictures[index].path
    }

    /// Whether a picture is known to be broken. At first only links to nowhere are.
    ///
    /// # Panics
    ///
    /// If `index` is out of range.
    pub fn is_skipped(&self, index: usize) -> bool {
        self.pictures[index].skipped.load(Relaxed)
    }

    /// The folder that was opened.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Decodes a picture, as [`Image::open_listed`] does, and passes it through `shrink`.
    ///
    /// Until `shrink` returns, the picture counts against a budget of 48 MiB for the whole process.
    /// Other threads wait for room, and a picture that is larger goes alone.
    ///
    /// A broken picture, or one of a rare kind, gives `None` and is named in one warning. Running
    /// out of memory and a file that stays unreadable are errors, so they never change which pictures a run sees.
    pub fn load<T>(
        &self,
        index: usize,
        shrink: impl FnOnce(Image) -> Result<T>,
    ) -> Result<Option<T>> {
        let Picture { path, skipped } = self.picture(index)?;
        if skipped.load(Relaxed) {
            return Ok(None);
        }
        match decode::decode_listed(path, self.range) {
            Ok((image, _reservation)) => match shrink(image) {
                Ok(sample) => Ok(Some(sample)),
                Err(error) => Err(error.context(path.display())),
            },
            Err(Error::Input(path_and_cause)) => {
                if !skipped.swap(true, Relaxed) {
                    notice!(warn, "skipping {path_and_cause}");
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Like [`load`](Self::load), but the next readable picture stands in for one that is skipped.
    pub fn load_or_next<T>(
        &self,
        index: usize,
        mut shrink: impl FnMut(Image) -> Result<T>,
    ) -> Result<T> {
        self.picture(index)?;
        for next in (index..self.len()).chain(0..index) {
            if let Some(sample) = self.load(next, &mut shrink)? {
                return Ok(sample);
            }
        }
        let cause = format_args!(
            "no picture in this folder can be read ({} tried)",
            self.len()
        );
        Err(Error::bad_file(&self.root, cause))
    }

    /// How many different pictures have been skipped so far.
    pub fn skipped(&self) -> usize {
        let pictures = self.pictures.iter();
        pictures
            .filter(|picture| picture.skipped.load(Relaxed))
            .count()
    }

    /// All but one picture in `every`, and those.
    pub(crate) fn part(mut self, every: usize) -> (Self, Self) {
        let mut seen = 0_usize;
        let is_taken = |_: &mut Picture| {
            seen += 1;
            seen.is_multiple_of(every)
        };
        let taken = Self {
            root: self.root.clone(),
            pictures: self.pictures.extract_if(.., is_taken).collect(),
            range: self.range,
        };
        (self, taken)
    }

    fn picture(&self, index: usize) -> Result<&Picture> {
        self.pictures.get(index).ok_or_else(|| {
            let cause = format_args!("there is no picture {index} among {}", self.len());
            Error::bad_file(&self.root, cause)
        })
    }
}
