//! Pictures that are labelled by the folder that they are in.

use std::fs;
use std::path::Path;

use plimsoll_tensor::{Error, Result};

use super::listing;
use crate::{Image, ImageFolder, PixelRange};

/// A folder that has a subfolder of pictures for each class. Classes are numbered in the order of
/// their names, as by torchvision's `ImageFolder`.
#[derive(Debug)]
pub struct ClassFolders {
    classes: Vec<String>,
    folders: Vec<ImageFolder>,
    /// The pictures in each class and all before it.
    ends: Vec<usize>,
}

impl ClassFolders {
    /// Opens each subfolder of `dir` as an [`ImageFolder`]. Hidden ones are passed over, and so are
    /// files beside them. It is an error if there is none, or if one has no pictures.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        let mut paths: Vec<_> = fs::read_dir(dir)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(|cause| {
                Error::bad_file(dir, format_args!("cannot open this folder: {cause}"))
            })?;
        // A link to nowhere stays, to be refused: leaving it out would renumber the classes.
        paths.retain(|path| !path.is_file() && !listing::has_stray_name(path));
        if paths.is_empty() {
            return Err(Error::bad_file(
                dir,
                "expected a folder of pictures for each class in here",
            ));
        }
        paths.sort_unstable();
        let names = paths.iter().filter_map(|path| path.file_name());
        let classes = names.map(|name| name.to_string_lossy().into()).collect();
        let folders = paths.iter().map(ImageFolder::open).collect::<Result<_>>()?;
        Ok(Self::of(classes, folders))
    }

    fn of(classes: Vec<String>, folders: Vec<ImageFolder>) -> Self {
        let ends = folders.iter().scan(0, |end, folder| {
            *end += folder.len();
            Some(*end)
        });
        Self {
            classes,
            ends: ends.collect(),
            folders,
        }
    }

    /// As [`ImageFolder::pixel_range`].
    #[must_use]
    pub fn pixel_range(self, range: Option<PixelRange>) -> Self {
        let folders = self
            .folders
            .into_iter()
            .map(|folder| folder.pixel_range(range));
        Self::of(self.classes, folders.collect())
    }

    /// The classes' names, in the order of their numbers.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The number of pictures, broken ones included.
    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Whether there are none, which can be so of a part.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Parts the pictures into those to train on, and one in `every` of each class to hold out.
    /// With an `every` of 0 none is held out.
    pub fn hold_out(self, every: usize) -> (Self, Self) {
        let parts = self.folders.into_iter().map(|folder| folder.part(every));
        let (kept, held_out) = parts.unzip();
        (
            Self::of(self.classes.clone(), kept),
            Self::of(self.classes, held_out),
        )
    }

    /// A picture, as [`ImageFolder::load_or_next`] gives it, and its class.
    pub fn load<T>(
        &self,
        index: usize,
        shrink: impl FnMut(Image) -> Result<T>,
    ) -> Result<(T, i64)> {
        let class = self.ends.partition_point(|&end| end <= index);
        let folder = self.folders.get(class).ok_or_else(|| {
            Error::Input(format!("there is no picture {index} among {}", self.len()))
        })?;
        let first = self.ends[class] - folder.len();
        Ok((folder.load_or_next(index - first, shrink)?, class as i64))
    }
}
