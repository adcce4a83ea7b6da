//! The elements of a value that is being made or updated, and copying windows of them.

use std::sync::Arc;

use super::offload::Offloaded;
use crate::launch::Launch;
use crate::ops::CopyWindow;
use crate::storage::Storage;
use crate::{Device, Layout, Result};

/// Elements that nothing else can reach just now.
pub(crate) enum Contents {
    InMemory(Arc<Storage>),
    /// Boxed, since every op moves a few of these.
    Offloaded(Box<Offloaded>),
}

impl From<Storage> for Contents {
    fn from(storage: Storage) -> Self {
        Self::InMemory(Arc::new(storage))
    }
}

impl Contents {
    /// Room off the device for a dense tensor, holding stale values.
    pub(crate) fn offloaded(device: &Device, layout: &Layout) -> Result<Self> {
        let bytes = layout.count() * layout.dtype().size();
        device.residency().store.check_room(device, bytes)?;
        device.announce_eviction();
        device
            .residency()
            .store
            .take(device, bytes)
            .map(Self::Offloaded)
    }

    pub(crate) fn storage(&mut self) -> Option<&mut Storage> {
        match self {
            Self::InMemory(storage) => Some(Arc::get_mut(storage).expect("nothing else holds it")),
            Self::Offloaded(_) => None,
        }
    }

    /// Copies a window to the `place` in a buffer, which is dense in the window's order.
    pub(crate) fn read(
        &mut self,
        window: &Layout,
        buffer: &mut Storage,
        place: &Layout,
    ) -> Result<()> {
        match self {
            Self::InMemory(storage) => buffer.copy_from(place, storage, window),
            Self::Offloaded(copy) => copy.read(window, buffer, place),
        }
    }

    /// Sets a window from the `place` in a buffer, which has the window's order.
    pub(crate) fn write(
        &mut self,
        window: &Layout,
        buffer: &Storage,
        place: &Layout,
    ) -> Result<()> {
        match self {
            Self::Offloaded(copy) => copy.write(window, buffer, place),
            _ => self
                .storage()
                .expect("it is in memory")
                .copy_from(window, buffer, place),
        }
    }
}

impl Storage {
    /// Sets a window from one of the same shape in other storage.
    pub(crate) fn copy_from(
        &mut self,
        window: &Layout,
        from: &Self,
        theirs: &Layout,
    ) -> Result<()> {
        let launch = Launch {
            op: &CopyWindow,
            layouts: &[theirs.clone(), window.at_start()],
            places: &[theirs.clone(), window.clone()],
            updated: 1,
            threads: None,
        };
        from.device.launch(launch, &[from], &mut [self], None)
    }
}
