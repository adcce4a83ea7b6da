//! Annotated people together with their pictures.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, PoisonError};

use plimsoll::data::{Image, PixelRange};
use plimsoll::program::Provenance;
use plimsoll::{Error, Result};
use tracing::{info, warn};

use crate::annotations::{Annotations, Person, Skipped, locate};
use crate::demo;
use crate::skeleton::Skeleton;

/// How many missing or broken pictures are named before the rest are only counted.
const NAMED_FAULTS: usize = 3;

pub struct People {
    /// The annotation file, for messages.
    path: PathBuf,
    annotations: Annotations,
    pictures: Pictures,
    unreadable: Mutex<BTreeSet<usize>>,
    size_warning: Once,
}

enum Pictures {
    Folder(PathBuf, Option<PixelRange>),
    Drawn { first_key: usize },
}

impl People {
    /// People whose picture is missing are named, counted and left out.
    pub fn open(path: &Path, images: &Path, range: Option<PixelRange>) -> Result<Self> {
        if !images.is_dir() {
            return Err(Error::bad_file(
                images,
                "there is no such folder of pictures",
            ));
        }
        let mut annotations = Annotations::read(path)?;
        locate(&mut annotations.people, images);
        let is_missing = |person: &mut Person| !images.join(&person.image).is_file();
        let missing: Vec<_> = annotations.people.extract_if(.., is_missing).collect();
        let describe = |person: &Person| {
            format!(
                "{}: {} is missing",
                person.entry,
                images.join(&person.image).display()
            )
        };
        if annotations.people.is_empty() {
            let first = describe(&missing[0]);
            return Err(Error::bad_file(
                path,
                format_args!("{first}, and so is every other picture; is --images right?"),
            ));
        }
        for person in missing.iter().take(NAMED_FAULTS) {
            warn!("{}: {}", path.display(), describe(person));
        }
        annotations.skipped.missing_images = missing.len();
        let people = Self::new(path, annotations, Pictures::Folder(images.into(), range));
        people.describe();
        people.check_crops()?;
        Ok(people)
    }

    pub fn drawn(keys: Range<usize>, side: usize) -> Self {
        let pictures = Pictures::Drawn {
            first_key: keys.start,
        };
        let annotations = Annotations {
            skeleton: Skeleton::mpii(),
            people: keys.map(|key| demo::person(key, side)).collect(),
            bystanders: Vec::new(),
            skipped: Skipped::default(),
        };
        Self::new(Path::new("the demonstration"), annotations, pictures)
    }

    /// Puts the joints in the order of `wanted`, which are those of the file `other`.
    pub fn with_joints_of(mut self, wanted: &Skeleton, other: &Path) -> Result<Self> {
        self.check_joints(wanted.len(), other)?;
        let names = self.skeleton().names();
        if names == wanted.names() {
            return Ok(self);
        }
        let place = |name| names.iter().position(|other| other == name);
        let order: Option<Vec<_>> = wanted.names().iter().map(place).collect();
        let Some(order) = order else {
            self.warn_if_named_unlike(wanted, other);
            return Ok(self);
        };
        for person in &mut self.annotations.people {
            person.joints = order.iter().map(|&place| person.joints[place]).collect();
        }
        self.annotations.skeleton = wanted.clone();
        Ok(self)
    }

    pub fn warn_if_named_unlike(&self, skeleton: &Skeleton, other: &Path) {
        if self.skeleton().names() != skeleton.names() {
            let [path, other] = [self.path(), other].map(Path::display);
            warn!("{path} and {other} list different joints, which are matched by position");
        }
    }

    pub fn check_joints(&self, wanted: usize, other: &Path) -> Result<()> {
        let (first, found) = (&self.all()[0].entry, self.skeleton().len());
        if found == wanted {
            return Ok(());
        }
        let other = other.display();
        Err(self.bad(format_args!(
            "{first} and the rest have {found} joints, but {other} has {wanted}"
        )))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn skeleton(&self) -> &Skeleton {
        &self.annotations.skeleton
    }

    pub fn provenance(&self) -> Provenance {
        let bytes = |person: &Person| {
            let joints = person
                .joints
                .iter()
                .map(|joint| joint.unwrap_or([f32::MIN; 2]));
            let numbers = joints.chain([person.centre]).flatten().chain([person.side]);
            Vec::from_iter(
                person
                    .image
                    .bytes()
                    .chain(numbers.flat_map(f32::to_le_bytes)),
            )
        };
        Provenance::default()
            .labels("joints", self.skeleton().names())
            .samples("the list of people", self.all().iter().map(bytes))
    }

    pub fn bystanders(&self) -> &[Person] {
        &self.annotations.bystanders
    }

    /// There is at least one.
    pub fn all(&self) -> &[Person] {
        &self.annotations.people
    }

    pub fn len(&self) -> usize {
        self.all().len()
    }

    /// The person's whole picture, or `None` if it is broken.
    pub fn picture(&self, index: usize) -> Result<Option<Image>> {
        let person = &self.all()[index];
        let (path, range) = match &self.pictures {
            Pictures::Folder(folder, range) => (folder.join(&person.image), *range),
            Pictures::Drawn { first_key } => {
                return demo::picture(person, first_key + index).map(Some);
            }
        };
        match Image::open_listed(path, range) {
            Ok(picture) => {
                self.check_size(person, &picture);
                Ok(Some(picture))
            }
            Err(Error::Input(cause)) => {
                let mut unreadable = self
                    .unreadable
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                if unreadable.insert(index) && unreadable.len() <= NAMED_FAULTS {
                    warn!(
                        "{}: {} is skipped: {cause}",
                        self.path.display(),
                        person.entry
                    );
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// This person, or else the next whose picture can be read.
    pub fn this_or_next(&self, index: usize) -> Result<(&Person, Image)> {
        for index in (index..self.len()).chain(0..index) {
            if let Some(picture) = self.picture(index)? {
                return Ok((&self.all()[index], picture));
            }
        }
        Err(self.bad("none of its pictures could be read"))
    }

    /// Broken pictures are counted as they are met.
    pub fn skipped(&self) -> Skipped {
        let unreadable = self
            .unreadable
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        Skipped {
            unreadable_images: unreadable.len(),
            ..self.annotations.skipped
        }
    }

    /// Says again how many people have been left out, if broken pictures have added to them.
    pub fn count_unreadable(&self) {
        if self.skipped().unreadable_images > 0 {
            self.describe();
        }
    }

    pub fn bad(&self, cause: impl std::fmt::Display) -> Error {
        Error::bad_file(&self.path, cause)
    }

    fn new(path: &Path, annotations: Annotations, pictures: Pictures) -> Self {
        Self {
            path: path.into(),
            annotations,
            pictures,
            unreadable: Mutex::default(),
            size_warning: Once::new(),
        }
    }

    fn describe(&self) {
        let skipped = self.skipped();
        let reasons = [
            (skipped.unlabelled, "with no labelled joint"),
            (skipped.crowds, "marked as a crowd"),
            (skipped.missing_images, "whose picture is missing"),
            (skipped.unreadable_images, "whose picture cannot be read"),
        ];
        let reasons: String = (reasons.iter().filter(|(count, _)| *count > 0))
            .map(|(count, reason)| format!("; skipped {count} {reason}"))
            .collect();
        let (people, skeleton) = (self.len() - skipped.unreadable_images, self.skeleton());
        info!(
            "{}: {people} people with {} joints and {} left-right pairs{reasons}",
            self.path.display(),
            skeleton.len(),
            skeleton.pairs().len()
        );
    }

    /// A person with no joint in the crop has empty targets, which are all too easily learnt.
    fn check_crops(&self) -> Result<()> {
        let empty: Vec<_> = self
            .all()
            .iter()
            .filter(|person| !person.has_joint_in_crop())
            .collect();
        let Some(first) = empty.first().map(|person| &person.entry) else {
            return Ok(());
        };
        if empty.len() == self.len() {
            return Err(self.bad(format_args!(
                "{first} has no joint in its crop, nor has anyone; boxes and joints must be in pixels"
            )));
        }
        let (path, count) = (self.path.display(), empty.len());
        warn!("{path}: people with no joint in their crop: {count}, of whom the first is {first}");
        Ok(())
    }

    /// Resized pictures, or labels made before a photo was turned upright, would train in silence.
    fn check_size(&self, person: &Person, picture: &Image) {
        let found = [picture.width(), picture.height()];
        if let Some([width, height]) = person
            .image_size
            .filter(|&size| size != found && size != [0; 2])
        {
            self.size_warning.call_once(|| {
                warn!(
                    "{}: {} was labelled at {width}×{height}, but {} is {}×{}, so the joints may be misplaced",
                    self.path.display(), person.entry, person.image, found[0], found[1]
                );
            });
        }
    }
}
