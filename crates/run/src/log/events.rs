//! TensorBoard's event files: `Event` messages of its `event.proto`, each in a checksummed record.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use plimsoll_data::Image;
use plimsoll_tensor::{Error, Result};
use quick_protobuf::Writer;

const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".plimsoll";

// The numbers of the fields, named as message and field.
const EVENT_WALL_TIME: u32 = 1;
const EVENT_STEP: u32 = 2;
const EVENT_FILE_VERSION: u32 = 3;
const EVENT_SUMMARY: u32 = 5;
const EVENT_SESSION_LOG: u32 = 7;
const SESSION_LOG_STATUS: u32 = 1;
const SUMMARY_VALUE: u32 = 1;
const VALUE_TAG: u32 = 1;
const VALUE_SIMPLE_VALUE: u32 = 2;
const VALUE_IMAGE: u32 = 4;
const IMAGE_HEIGHT: u32 = 1;
const IMAGE_WIDTH: u32 = 2;
const IMAGE_COLORSPACE: u32 = 3;
const IMAGE_ENCODED: u32 = 4;

const STATUS_START: u64 = 1;

#[derive(Debug)]
pub(super) struct Events {
    path: PathBuf,
    file: File,
}

impl Events {
    /// Starts a file of its own, since a killed run's may end in half a record.
    pub(super) fn create(folder: &Path, steps: u64, time: f64) -> Result<Self> {
        let unwritable = |cause| Error::cannot_write(folder, cause);
        // TensorBoard reads the files in the order of their names, and a clock can go back.
        let number = Self::files_in(folder).map_err(unwritable)?.len() + 1;
        let path = folder.join(format!("{PREFIX}{number:06}.{time:.0}{SUFFIX}"));
        let file = File::create_new(&path).map_err(unwritable)?;
        let mut events = Self { path, file };
        events.write(event(0, time).bytes(EVENT_FILE_VERSION, b"brain.Event:2"))?;
        // This makes TensorBoard forget what earlier files hold from that step on.
        let start = Message::default().integer(SESSION_LOG_STATUS, STATUS_START);
        events.write(event(steps.saturating_add(1), time).bytes(EVENT_SESSION_LOG, &start.0))?;
        Ok(events)
    }

    /// The names of the event files that we wrote.
    pub(super) fn files_in(folder: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(folder)?.flatten();
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        Ok(Vec::from_iter(names.filter(|name| {
            name.starts_with(PREFIX) && name.ends_with(SUFFIX)
        })))
    }

    pub(super) fn scalars(&mut self, step: u64, time: f64, values: &[(&str, f64)]) -> Result<()> {
        let summary = values
            .iter()
            .fold(Message::default(), |summary, &(name, value)| {
                summary.bytes(
                    SUMMARY_VALUE,
                    &tagged(name).float(VALUE_SIMPLE_VALUE, value as f32).0,
                )
            });
        self.write(event(step, time).bytes(EVENT_SUMMARY, &summary.0))
    }

    pub(super) fn picture(
        &mut self,
        name: &str,
        step: u64,
        time: f64,
        picture: &Image,
    ) -> Result<()> {
        let image = Message::default()
            .integer(IMAGE_HEIGHT, picture.height() as u64)
            .integer(IMAGE_WIDTH, picture.width() as u64)
            .integer(IMAGE_COLORSPACE, picture.channels() as u64)
            .bytes(IMAGE_ENCODED, &picture.to_png()?);
        let value = tagged(name).bytes(VALUE_IMAGE, &image.0);
        let summary = Message::default().bytes(SUMMARY_VALUE, &value.0);
        self.write(event(step, time).bytes(EVENT_SUMMARY, &summary.0))
    }

    fn write(&mut self, Message(event): Message) -> Result<()> {
        let length = (event.len() as u64).to_le_bytes();
        let record = [&length[..], &checksum(&length), &event, &checksum(&event)].concat();
        (self.file.write_all(&record)).map_err(|cause| Error::cannot_write(&self.path, cause))
    }
}

/// CRC-32C, masked as the record format asks.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let rotated = crc32c::crc32c(bytes).rotate_right(15);
    rotated.wrapping_add(0xa282_ead8).to_le_bytes()
}

fn event(step: u64, time: f64) -> Message {
    let event = Message::default().double(EVENT_WALL_TIME, time);
    match step {
        0 => event,
        _ => event.integer(EVENT_STEP, step.min(i64::MAX as u64)),
    }
}

fn tagged(name: &str) -> Message {
    Message::default().bytes(VALUE_TAG, name.as_bytes())
}

/// An encoded protocol buffer. A field's key is its number above three bits of wire type.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn integer(self, field: u32, value: u64) -> Self {
        self.with(field << 3, |out| out.write_uint64(value))
    }

    fn double(self, field: u32, value: f64) -> Self {
        self.with(field << 3 | 1, |out| out.write_double(value))
    }

    fn bytes(self, field: u32, value: &[u8]) -> Self {
        self.with(field << 3 | 2, |out| out.write_bytes(value))
    }

    fn float(self, field: u32, value: f32) -> Self {
        self.with(field << 3 | 5, |out| out.write_float(value))
    }

    fn with(
        mut self,
        key: u32,
        write: impl FnMut(&mut Writer<&mut Vec<u8>>) -> quick_protobuf::Result<()>,
    ) -> Self {
        (Writer::new(&mut self.0).write_with_tag(key, write)).expect("a vector takes any write");
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `tools/check_tensorboard.py` writes the fixture with TensorBoard's own encoder.
    #[test]
    fn the_bytes_are_those_that_tensorboard_writes() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut events = Events::create(folder.path(), 299, 1000.5)?;
        events.scalars(300, 1001.5, &[("loss", 0.25), ("größe/Δ", -3.0)])?;
        assert_eq!(fs::read(&events.path)?, include_bytes!("events.fixture"));
        Ok(())
    }
}
