//! MNIST, and sets such as Fashion-MNIST that copy its form. An IDX file has a type, the lengths of the axes, and then a byte for each element.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use plimsoll_tensor::{Error, Result};

use crate::Image;

type Digit = (Image, i64);

const SIDE: usize = 28;
const MAX_DIGITS: usize = 1_000_000;

/// The files of a set, each with its number of axes.
const KINDS: [(&str, u8); 2] = [("images", 3), ("labels", 1)];

/// The grey pictures of 28×28 to train on and to hold out, each with its class. A folder with only one of MNIST's two sets has the last
/// fifth of it held out.
pub fn read(folder: impl AsRef<Path>) -> Result<[Vec<(Image, i64)>; 2]> {
    let folder = folder.as_ref();
    match [read_set(folder, "train")?, read_set(folder, "t10k")?] {
        [Some(training), Some(test)] => Ok([training, test]),
        [Some(mut only), None] | [None, Some(mut only)] => {
            let held_out = only.split_off(only.len() - only.len().div_ceil(5));
            Ok([only, held_out])
        }
        [None, None] => Err(Error::bad_file(
            folder,
            "expected a folder with train-images-idx3-ubyte or t10k-images-idx3-ubyte, gzipped or not",
        )),
    }
}

/// Those that [`read`] reads.
pub fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let sets = ["train", "t10k"].map(|set| KINDS.map(|file| find(folder.as_ref(), set, file)));
    sets.into_iter().flatten().flatten().collect()
}

fn read_set(folder: &Path, set: &str) -> Result<Option<Vec<Digit>>> {
    let (pictures, labels) = match KINDS.map(|file| find(folder, set, file)) {
        [Some(pictures), Some(labels)] => (pictures, labels),
        [None, None] => return Ok(None),
        [Some(lone), None] => return Err(Error::bad_file(&lone, "its file of labels is missing")),
        [None, Some(lone)] => return Err(Error::bad_file(&lone, "its file of images is missing")),
    };
    let read = |path: &Path, item: &[usize]| {
        read_idx(path, item).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof => Error::bad_file(path, "the file is cut short"),
            _ => Error::bad_file(path, cause),
        })
    };
    let (pixels, digits) = (read(&pictures, &[SIDE, SIDE])?, read(&labels, &[])?);
    let pictures = pixels.chunks(SIDE * SIDE);
    if pictures.len() != digits.len() {
        let cause = format!(
            "it has {} labels for {} images",
            digits.len(),
            pictures.len()
        );
        return Err(Error::bad_file(&labels, cause));
    }
    if let Some(label) = digits.iter().find(|&&label| label > 9) {
        return Err(Error::bad_file(
            &labels,
            format!("the label {label} is not a digit"),
        ));
    }
    let digit = |(pixels, digit): (&[u8], u8)| {
        Ok((
            Image::from_pixels(SIDE, SIDE, 1, pixels.into())?,
            digit.into(),
        ))
    };
    pictures
        .zip(digits)
        .map(digit)
        .collect::<Result<_>>()
        .map(Some)
}

/// Some archivers unpack these files under names with a dot before `idx`.
fn find(folder: &Path, set: &str, (kind, axes): (&str, u8)) -> Option<PathBuf> {
    let spellings = [('-', ""), ('.', ""), ('-', ".gz"), ('.', ".gz")];
    let paths =
        spellings.map(|(mark, end)| folder.join(format!("{set}-{kind}{mark}idx{axes}-ubyte{end}")));
    paths.into_iter().find(|path| path.is_file())
}

/// The bytes of a list of items, each of this shape.
fn read_idx(path: &Path, item: &[usize]) -> io::Result<Vec<u8>> {
    let refuse = |cause: String| Err(io::Error::other(cause));
    let mut file = BufReader::new(File::open(path)?);
    // The name is no guide, since browsers unpack a download and leave it its `.gz`.
    let mut file: Box<dyn Read> = match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut number = || {
        let mut bytes = [0; 4];
        file.read_exact(&mut bytes)
            .map(|()| u32::from_be_bytes(bytes) as usize)
    };
    if number()? != 0x801 + item.len() {
        return refuse(format!(
            "this is not an IDX file of bytes with {} axes",
            1 + item.len()
        ));
    }
    let count = number()?;
    let shape = item
        .iter()
        .map(|_| number())
        .collect::<io::Result<Vec<_>>>()?;
    if shape != item {
        return refuse(format!(
            "its images are {shape:?}, where MNIST's are {item:?}"
        ));
    }
    if count > MAX_DIGITS {
        return refuse(format!(
            "it claims {count} items, past the limit of {MAX_DIGITS}"
        ));
    }
    // Asking for one byte more reaches the end, where gzip has its checksum.
    let (len, mut bytes) = (count * item.iter().product::<usize>(), Vec::new());
    match file.take(len as u64 + 1).read_to_end(&mut bytes)? {
        found if found < len => Err(ErrorKind::UnexpectedEof.into()),
        found if found > len => refuse(format!("it goes on past its {count} items")),
        _ => Ok(bytes),
    }
}
