//! MPII as the reference's HDF5 files.

use std::path::Path;

use hdf5_reader::{Dataset, Datatype, Hdf5File, OpenOptions};

use super::json::Gather;
use super::mpii::{People, SCALE_UNIT};
use super::{Annotations, Fault, Person, within_limit};

pub const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// In one data set, which is a million people. A damaged or compressed file can claim any size.
const MOST_BYTES: usize = 256 << 20;

pub fn read(path: &Path) -> Result<Annotations, Fault> {
    let options = OpenOptions::default().with_max_chunk_bytes(MOST_BYTES);
    let file = Hdf5File::open_with_options(path, options)
        .map_err(|cause| format!("damaged or cut short ({cause})"))?;
    let part = open(&file, "part")?;
    let &[count, joints @ 1..=u64::MAX, 2] = part.shape() else {
        return Err(format!("part is {:?}, not [people, joints, 2]", part.shape()).into());
    };
    let shaped = |name, shape: &[u64]| -> Result<Dataset, Fault> {
        let dataset = open(&file, name)?;
        match dataset.shape() {
            found if found == shape => Ok(dataset),
            found => Err(format!("{name} is {found:?}, but part calls for {shape:?}").into()),
        }
    };
    let images = shaped("imgname", &[count])?.read_strings()?;
    let centres = numbers(&shaped("center", &[count, 2])?)?;
    let scales = numbers(&shaped("scale", &[count])?)?;
    let heads = match file.dataset("normalize") {
        Ok(_) => Some(numbers(&shaped("normalize", &[count])?)?),
        Err(_) => None,
    };
    let points = numbers(&part)?;

    let mut people = People::default();
    let poses = points
        .as_chunks()
        .0
        .chunks(within_limit(usize::try_from(joints)?)?);
    for (place, (pose, image)) in poses.zip(images).enumerate() {
        people.keep_if_labelled(Person {
            instance: None,
            entry: format!("{} ({image})", People::name(place)),
            image,
            image_size: None,
            centre: centres.as_chunks().0[place],
            side: SCALE_UNIT * scales[place],
            joints: pose
                .iter()
                .map(|&[x, y]| (x > 0.0).then_some([x, y]))
                .collect(),
            head_size: heads.as_ref().map(|heads| heads[place]),
        });
    }
    people.annotations()
}

fn open(file: &Hdf5File, name: &str) -> Result<Dataset, Fault> {
    let dataset = (file.dataset(name))
        .map_err(|cause| format!("cannot read the data set {name} ({cause})"))?;
    match dataset.raw_byte_len()? {
        0..=MOST_BYTES => Ok(dataset),
        bytes => Err(format!("{name} claims {bytes} bytes, and the limit is {MOST_BYTES}").into()),
    }
}

fn numbers(dataset: &Dataset) -> Result<Vec<f32>, Fault> {
    fn convert<const N: usize>(bytes: &[u8], number: fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(number).collect()
    }
    let bytes = &dataset.read_native_bytes()?;
    Ok(match dataset.dtype() {
        Datatype::FloatingPoint { size: 8, .. } => {
            convert(bytes, |bytes| f64::from_ne_bytes(bytes) as f32)
        }
        Datatype::FloatingPoint { size: 4, .. } => convert(bytes, f32::from_ne_bytes),
        Datatype::FixedPoint { size: 8, .. } => {
            convert(bytes, |bytes| i64::from_ne_bytes(bytes) as f32)
        }
        Datatype::FixedPoint { size: 4, .. } => {
            convert(bytes, |bytes| i32::from_ne_bytes(bytes) as f32)
        }
        _ => {
            return Err(
                format!("{} does not hold numbers of 32 or 64 bits", dataset.name()).into(),
            );
        }
    })
}
