//! A file from `torch.save`. Its pickle is parsed as data, and nothing in it is called.

mod formats;
mod naming;
mod pickle;
mod place;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::sync::Mutex;

use plimsoll_tensor::{Order, lock};

use formats::{Contents, Extent};
use place::Place;
use view::View;

/// How much larger than its file a tensor may be. A broadcast view can claim any size.
const MAX_EXPANSION: u64 = 64 << 20;

/// The most characters quoted from a file, which may be damaged.
const MAX_QUOTED: usize = 90;

pub(super) struct Pytorch {
    /// Held open, so that a newer file saved under the same name is never mixed in.
    file: Mutex<File>,
    pub(super) tensors: BTreeMap<String, Place>,
    extents: HashMap<String, Extent>,
}

impl Pytorch {
    pub(super) fn open(file: File) -> io::Result<Self> {
        let Contents { places, extents } = formats::read(&file)?;
        let file_len = file.metadata()?.len();
        let mut stored = extents.values().filter(|extent| !extent.is_deflated);
        if stored.any(|extent| extent.start.saturating_add(extent.len) > file_len) {
            return Err(damaged("a storage ends after the file does"));
        }
        if places.is_empty() {
            return Err(io::Error::other("this PyTorch file holds no tensors"));
        }
        for (name, place) in places.iter().filter(|(_, place)| place.dtype.is_ok()) {
            let name = || shortened(name);
            let view = (extents.get(&place.storage))
                .and_then(|extent| View::new(place, extent))
                .ok_or_else(|| damaged(format_args!("tensor {} is outside its storage", name())))?;
            if view.byte_len() > file_len + MAX_EXPANSION {
                return Err(io::Error::other(format!(
                    "tensor {} has shape {:?}, which is far more than the file holds",
                    name(),
                    place.shape
                )));
            }
        }
        Ok(Self {
            file: Mutex::new(file),
            tensors: places,
            extents,
        })
    }

    /// The order of axes in which going through a tensor's elements goes forward in the file.
    pub(super) fn order(&self, name: &str) -> Order {
        Order::of_strides(&self.tensors[name].strides)
    }

    /// Hands a tensor's bytes to `take` in `order`, a whole number of elements at a time.
    pub(super) fn stream(
        &self,
        name: &str,
        order: &Order,
        take: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let place = &self.tensors[name];
        let view = (self.extents.get(&place.storage)).and_then(|extent| View::new(place, extent));
        view.ok_or(io::ErrorKind::InvalidData)?
            .stream(&lock(&self.file), order, take)
    }
}

fn damaged(cause: impl Display) -> io::Error {
    let cause: String = (cause.to_string().chars())
        .filter(|letter| !letter.is_control())
        .take(2 * MAX_QUOTED)
        .collect();
    io::Error::other(format!(
        "damaged, cut short or not a file of weights ({cause})"
    ))
}

fn shortened(name: &str) -> String {
    format!("{:?}", String::from_iter(name.chars().take(MAX_QUOTED)))
}
