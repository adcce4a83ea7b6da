//! Where the pictures of each side come from, and how they are paired for training.

use std::path::Path;
use std::sync::Arc;

use plimsoll::data::{Dataset, Image, ImageFolder, Random};
use plimsoll::program::Provenance;
use plimsoll::{Error, Result};

use crate::args::{CommonArgs, DatasetMode, Direction};
use crate::demo::{self, Coat};
use crate::preprocess::Preprocess;

/// The pictures of one side, ready for the networks.
pub struct Side {
    source: Source,
    /// In aligned data, 0 for the left half of each picture and 1 for the right.
    half: Option<usize>,
    preprocess: Preprocess,
}

enum Source {
    /// The two sides of aligned data share theirs.
    Folder(Arc<ImageFolder>),
    /// Each phase has a key of its own, so test pictures are unseen.
    Drawn { coat: Coat, key: u64 },
}

impl Side {
    /// The folders `<phase>A` and `<phase>B`, or the halves of the pictures in `<phase>`, in the
    /// order of `--direction`.
    pub fn both(args: &CommonArgs, phase: &str, preprocess: [Preprocess; 2]) -> Result<[Self; 2]> {
        let is_aligned = match args.dataset_mode() {
            DatasetMode::Single => {
                return Err(Error::Input(
                    "--dataset-mode single is for `cyclegan test --model test`".into(),
                ));
            }
            mode => mode == DatasetMode::Aligned,
        };
        let sources = match &args.dataroot {
            Some(root) if is_aligned => {
                let folder = open_folder(args, &root.join(phase))?;
                [Arc::clone(&folder), folder].map(Source::Folder)
            }
            Some(root) => {
                let open = |letter| open_folder(args, &root.join(format!("{phase}{letter}")));
                [open("A")?, open("B")?].map(Source::Folder)
            }
            None => [
                drawn(Coat::Plain, phase, false),
                drawn(Coat::Striped, phase, !is_aligned),
            ],
        };
        let [a, b] = sources;
        let mut sides = [(a, 0), (b, 1)];
        if args.data.direction == Direction::BtoA {
            sides.reverse();
        }
        let side = |(source, half), preprocess| Self {
            source,
            half: is_aligned.then_some(half),
            preprocess,
        };
        let [first, second] = sides;
        Ok([side(first, preprocess[0]), side(second, preprocess[1])])
    }

    /// All that is under `--dataroot`, or else the first of [`both`](Self::both).
    pub fn single(args: &CommonArgs, phase: &str, preprocess: Preprocess) -> Result<Self> {
        if args.dataset_mode() != DatasetMode::Single {
            return Self::both(args, phase, [preprocess; 2]).map(|[first, _]| first);
        }
        let source = match &args.dataroot {
            Some(root) => Source::Folder(open_folder(args, root)?),
            None => drawn(Coat::Plain, phase, false),
        };
        Ok(Self {
            source,
            half: None,
            preprocess,
        })
    }

    pub fn len(&self) -> usize {
        match &self.source {
            Source::Folder(folder) => folder.len(),
            Source::Drawn { .. } => demo::PICTURES,
        }
    }

    pub fn folder(&self) -> Option<&ImageFolder> {
        match &self.source {
            Source::Folder(folder) => Some(folder),
            Source::Drawn { .. } => None,
        }
    }

    /// The file's name without its extension.
    pub fn stem(&self, index: usize) -> String {
        match &self.source {
            Source::Folder(folder) => folder
                .path(index)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            Source::Drawn { .. } => format!("drawn{index:03}"),
        }
    }

    /// The picture, or `None` if it is broken.
    pub fn picture(&self, index: usize, random: &mut Random) -> Result<Option<Image>> {
        match &self.source {
            Source::Folder(folder) => folder.load(index, |picture| self.prepare(picture, random)),
            Source::Drawn { .. } => self.picture_or_next(index, random).map(Some),
        }
    }

    fn picture_or_next(&self, index: usize, random: &mut Random) -> Result<Image> {
        match &self.source {
            Source::Folder(folder) => {
                folder.load_or_next(index, |picture| self.prepare(picture, random))
            }
            Source::Drawn { coat, key } => {
                let picture = demo::draw(*coat, self.preprocess.load_size(), key + index as u64)?;
                self.preprocess.apply(picture, random)
            }
        }
    }

    fn prepare(&self, picture: Image, random: &mut Random) -> Result<Image> {
        let (width, height) = (picture.width() / 2, picture.height());
        match self.half {
            Some(half) => self
                .preprocess
                .apply(picture.crop(half * width, 0, width, height)?, random),
            None => self.preprocess.apply(picture, random),
        }
    }

    /// Says how many pictures could not be read, if any, once for each folder.
    pub fn count_skipped<'a>(sides: impl IntoIterator<Item = &'a Self>) {
        let mut folders = Vec::from_iter(sides.into_iter().filter_map(|side| match &side.source {
            Source::Folder(folder) => Some(folder).filter(|folder| folder.skipped() > 0),
            Source::Drawn { .. } => None,
        }));
        folders.dedup_by(|first, second| Arc::ptr_eq(first, second));
        for folder in folders {
            let (skipped, root) = (folder.skipped(), folder.root().display());
            tracing::warn!(
                "skipped {skipped} of the {} pictures in {root}",
                folder.len()
            );
        }
    }
}

fn open_folder(args: &CommonArgs, path: &Path) -> Result<Arc<ImageFolder>> {
    let mut folder = ImageFolder::open(path)?.pixel_range(args.data.pixel_range);
    folder.truncate(args.data.max_dataset_size.map_or(usize::MAX, usize::from));
    Ok(Arc::new(folder))
}

fn drawn(coat: Coat, phase: &str, has_other_scenes: bool) -> Source {
    let key = (2 * u64::from(phase != "train") + u64::from(has_other_scenes)) << 32;
    Source::Drawn { coat, key }
}

/// An epoch is the larger side. Unless they are aligned, A wraps round, and B is drawn at random
/// unless `is_serial`.
pub struct BothSides {
    pub sides: [Side; 2],
    pub is_serial: bool,
}

impl BothSides {
    pub fn provenance(&self) -> Provenance {
        let kinds = (self.sides.each_ref()).map(|side| match (&side.source, side.half) {
            (Source::Drawn { coat, .. }, _) => format!("the demonstration's {coat:?} animals"),
            (Source::Folder(_), None) => "whole pictures".into(),
            (Source::Folder(_), Some(half)) => format!("{} halves", ["left", "right"][half]),
        });
        let mut data = Provenance::default().labels("sides", &kinds);
        for (name, side) in ["side A", "side B"].into_iter().zip(&self.sides) {
            if let Some(folder) = side.folder() {
                data = data.pictures(name, folder);
            }
        }
        data
    }
}

impl Dataset for BothSides {
    type Sample = (Image, Image);

    fn len(&self) -> usize {
        self.sides[0].len().max(self.sides[1].len())
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Self::Sample> {
        let [a, b] = &self.sides;
        // The halves of a pair get the same random numbers, and so the same crop and flip.
        match (&a.source, a.half) {
            (Source::Folder(folder), Some(_)) => folder.load_or_next(index, |both| {
                Ok((
                    a.prepare(both.clone(), &mut random.clone())?,
                    b.prepare(both, random)?,
                ))
            }),
            (Source::Drawn { .. }, Some(_)) => Ok((
                a.picture_or_next(index, &mut random.clone())?,
                b.picture_or_next(index, random)?,
            )),
            (_, None) => {
                let partner = if self.is_serial {
                    index % b.len()
                } else {
                    random.below(b.len())
                };
                Ok((
                    a.picture_or_next(index % a.len(), random)?,
                    b.picture_or_next(partner, random)?,
                ))
            }
        }
    }
}
