//! Where the pictures of each side come from, and how they are paired for training.

use std::path::Path;

use plimsoll::Result;
use plimsoll::data::{Dataset, Image, ImageFolder, Random};

use crate::args::{CommonArgs, Direction};
use crate::demo::{self, Coat};
use crate::preprocess::Preprocess;

/// The pictures of one side, ready for the networks.
pub struct Side {
    source: Source,
    preprocess: Preprocess,
}

enum Source {
    Folder(ImageFolder),
    /// Each phase has a key of its own, so test pictures are unseen.
    Drawn {
        coat: Coat,
        key: u64,
    },
}

impl Side {
    /// The folders `<phase>A` and `<phase>B`, in the order of `--direction`.
    pub fn both(args: &CommonArgs, phase: &str, preprocess: [Preprocess; 2]) -> Result<[Self; 2]> {
        let mut sides = [("A", Coat::Plain), ("B", Coat::Striped)];
        if args.data.direction == Direction::BtoA {
            sides.reverse();
        }
        let [first, second] = [0, 1].map(|place| {
            let (letter, coat) = sides[place];
            let folder = args
                .dataroot
                .as_ref()
                .map(|root| root.join(format!("{phase}{letter}")));
            Self::open(args, folder.as_deref(), phase, coat, preprocess[place])
        });
        Ok([first?, second?])
    }

    /// All that is under `--dataroot`.
    pub fn single(args: &CommonArgs, phase: &str, preprocess: Preprocess) -> Result<Self> {
        Self::open(
            args,
            args.dataroot.as_deref(),
            phase,
            Coat::Plain,
            preprocess,
        )
    }

    fn open(
        args: &CommonArgs,
        folder: Option<&Path>,
        phase: &str,
        coat: Coat,
        preprocess: Preprocess,
    ) -> Result<Self> {
        let source = match folder {
            Some(folder) => {
                let mut folder = ImageFolder::open(folder)?;
                folder.truncate(args.data.max_dataset_size.map_or(usize::MAX, usize::from));
                Source::Folder(folder)
            }
            None => Source::Drawn {
                coat,
                key: (2 * u64::from(phase != "train") + coat as u64) << 32,
            },
        };
        Ok(Self { source, preprocess })
    }

    pub fn len(&self) -> usize {
        match &self.source {
            Source::Folder(folder) => folder.len(),
            Source::Drawn { .. } => demo::PICTURES,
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
            Source::Folder(folder) => {
                folder.load(index, |picture| self.preprocess.apply(picture, random))
            }
            Source::Drawn { .. } => self.picture_or_next(index, random).map(Some),
        }
    }

    fn picture_or_next(&self, index: usize, random: &mut Random) -> Result<Image> {
        let mut prepare = |picture| self.preprocess.apply(picture, random);
        match &self.source {
            Source::Folder(folder) => folder.load_or_next(index, prepare),
            Source::Drawn { coat, key } => prepare(demo::draw(
                *coat,
                self.preprocess.load_size(),
                key + index as u64,
            )?),
        }
    }

    /// Says how many pictures could not be read, if any.
    pub fn count_skipped(&self) {
        if let Source::Folder(folder) = &self.source
            && folder.skipped() > 0
        {
            let (skipped, root) = (folder.skipped(), folder.root().display());
            tracing::warn!(
                "skipped {skipped} of the {} pictures in {root}",
                folder.len()
            );
        }
    }
}

/// An epoch is the larger side. A wraps round; B is drawn at random unless `is_serial`.
pub struct Unaligned {
    pub sides: [Side; 2],
    pub is_serial: bool,
}

impl Dataset for Unaligned {
    type Sample = (Image, Image);

    fn len(&self) -> usize {
        self.sides[0].len().max(self.sides[1].len())
    }

    fn sample(&self, index: usize, random: &mut Random) -> Result<Self::Sample> {
        let [a, b] = &self.sides;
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
