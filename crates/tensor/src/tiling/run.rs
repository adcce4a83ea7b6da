//! Reserving room for a cut, and taking its tiles through that room.

use std::sync::Arc;

use super::cut::Cut;
use super::{Cutter, Tile};
use crate::apply::are_empty;
use crate::launch::Launch;
use crate::layout::Few;
use crate::ledger::booked_size;
use crate::residency::{Contents, Value};
use crate::storage::Storage;
use crate::{Evictable, Layout, Result, Usage, lock};

/// New outputs stay in memory if they take at most one part in this many of the room.
const OUTPUT_PARTS: usize = 3;

/// The memory that tiles pass through.
#[derive(Default)]
pub(super) struct Buffers {
    /// One for each tensor that is not held whole.
    pub(super) tensors: Vec<Option<Storage>>,
    /// Where a sum is rounded to its output's type.
    rounded: Vec<Option<Storage>>,
    scratch: Option<Storage>,
}

struct Reserved {
    cut: Cut,
    buffers: Buffers,
    held: Few<Arc<Storage>>,
    outputs: Few<Contents>,
}

impl Cutter<'_, '_> {
    /// Runs the op, and gives its new outputs. All memory is reserved before anything is written.
    pub(crate) fn run(&self) -> Result<Few<Contents>> {
        let (device, job) = (self.device, self.job);
        if are_empty(&job.layouts[job.inputs..]) {
            return device.reserve_outputs(job.output_layouts());
        }
        // There will be no room to recompute one, so none may be dropped.
        job.operands.iter().try_for_each(|value| value.settle())?;
        let _alone = lock(&device.residency().tiling);
        let Reserved {
            cut,
            mut buffers,
            held,
            mut outputs,
        } = match Evictable::now() {
            Evictable::Anything => {
                device.within_room(|| self.floor(), |room| self.reserve(Some(room)))?
            }
            _ => self.reserve(None)?,
        };
        self.run_through(&cut, &mut buffers, held, &mut outputs)?;
        device.note_tiles(self.counts(&cut).iter().product());
        Ok(outputs)
    }

    fn reserve(&self, room: Option<usize>) -> Result<Reserved> {
        let (device, job) = (self.device, self.job);
        let is_output = |place: usize| place >= job.operands.len();
        let outputs = job
            .output_layouts()
            .iter()
            .map(|it| booked_size(it.dtype(), it.count()));
        let outputs = outputs.fold(0, usize::saturating_add);
        let rest = room.map(|room| room.saturating_sub(outputs));
        let mut keeps_outputs = room.is_none_or(|room| outputs <= room / OUTPUT_PARTS);
        let mut cut = self.choose(if keeps_outputs { rest } else { room }, &|place| {
            keeps_outputs && is_output(place)
        })?;
        let mut needs = self.needs(&cut)?;
        if keeps_outputs && rest.is_some_and(|rest| needs.bytes > rest) {
            cut = self.choose(room, &|_| false)?;
            (keeps_outputs, needs) = (false, self.needs(&cut)?);
        }

        let first = self.tile_number(&cut, 0);
        let is_whole = |place: usize| {
            let all = job
                .operands
                .get(place)
                .map_or(job.layouts[place].count(), |value| value.count);
            first.windows[place].count() == all
                && first.is_in_place(place, place >= job.inputs)
                && self.stays_put(&cut, place)
        };
        let whole = (0..job.operands.len()).filter(|&place| is_whole(place));
        let held = device.hold(&Few::from_iter(whole.map(|place| job.operands[place])))?;
        let mut buffers = Buffers::default();
        for (place, &count) in needs.counts.iter().enumerate() {
            let [wide, own] = [&first.layouts[place], &first.windows[place]].map(Layout::dtype);
            let reserve = |dtype| device.reserve(dtype, count, Usage::Scratch);
            buffers
                .tensors
                .push((!is_whole(place)).then(|| reserve(wide)).transpose()?);
            buffers
                .rounded
                .push((wide != own).then(|| reserve(own)).transpose()?);
        }
        buffers.scratch = device.scratch(needs.scratch)?;
        let outputs = (job.operands.len()..)
            .zip(job.output_layouts())
            .map(|(place, layout)| match keeps_outputs || is_whole(place) {
                true => device
                    .reserve(layout.dtype(), layout.count(), Usage::Activations)
                    .map(Contents::from),
                false => Contents::offloaded(device, layout),
            });
        Ok(Reserved {
            outputs: outputs.collect::<Result<_>>()?,
            cut,
            buffers,
            held,
        })
    }

    /// Whether every tile has the same window of this tensor.
    fn stays_put(&self, cut: &Cut, place: usize) -> bool {
        let mut indices = self.indices.list.iter().zip(self.counts(cut));
        indices.all(|(index, count)| count == 1 || index.axes.iter().all(|it| it.0 != place))
    }

    /// The later indices move first.
    fn tile_number(&self, cut: &Cut, mut number: usize) -> Tile {
        let indices = self
            .indices
            .list
            .iter()
            .zip(&cut.grains)
            .zip(self.counts(cut));
        let cores = indices.rev().map(|((index, &grains), count)| {
            let tile = number % count;
            number /= count;
            index.core(grains, tile)
        });
        let mut cores = Vec::from_iter(cores);
        cores.reverse();
        self.tile(cut, cores)
    }

    /// `held` has the operands that lack a buffer.
    pub(super) fn run_through(
        &self,
        cut: &Cut,
        buffers: &mut Buffers,
        mut held: Few<Arc<Storage>>,
        outputs: &mut [Contents],
    ) -> Result<()> {
        self.job
            .operands
            .iter()
            .try_for_each(|value| value.arrive().map(drop))?;
        let (inputs, targets) = self.job.operands.split_at(self.job.inputs);
        let mut loans = targets
            .iter()
            .map(|value| value.lend())
            .collect::<Result<Few<_>>>()?;
        held.truncate(
            buffers.tensors[..inputs.len()]
                .iter()
                .filter(|it| it.is_none())
                .count(),
        );
        let mut written =
            Few::from_iter(loans.iter_mut().map(|loan| loan.contents()).chain(outputs));
        // The window that each buffer has.
        let mut loaded = vec![None; self.job.layouts.len()];
        let mut tiles = (0..self.counts(cut).iter().product())
            .map(|number| self.tile_number(cut, number))
            .peekable();
        while let Some(tile) = tiles.next() {
            let next = tiles.peek();
            let moves = |place: usize| next.is_none_or(|next| !next.has_window_of(&tile, place));
            let direct = self.load(&tile, inputs, &mut written, buffers, &mut loaded)?;
            for (place, value) in inputs.iter().enumerate().filter(|(place, _)| moves(*place)) {
                next.inspect(|next| value.read_ahead(&next.windows[place]));
            }
            self.launch(cut, &tile, &direct, &mut written, buffers, &loaded)?;
            for (place, contents) in (inputs.len()..).zip(&mut written) {
                if moves(place) && loaded[place].take().is_some() {
                    buffers.store(place, tile.written(place), contents)?;
                }
            }
        }
        Ok(())
    }

    /// Fills the buffers, and gives the inputs that can be read where they lie instead.
    fn load(
        &self,
        tile: &Tile,
        inputs: &[&Arc<Value>],
        written: &mut [&mut Contents],
        buffers: &mut Buffers,
        loaded: &mut [Option<Layout>],
    ) -> Result<Few<Option<Arc<Storage>>>> {
        let mut direct = Few::new();
        for (place, window) in tile.windows.iter().enumerate() {
            let is_in_place = tile.is_in_place(place, place >= inputs.len());
            let is_direct = match inputs.get(place) {
                Some(value) => {
                    direct.push(value.storage().filter(|_| is_in_place));
                    direct[place].is_some()
                }
                None => is_in_place && written[place - inputs.len()].storage().is_some(),
            };
            if is_direct || loaded[place].as_ref() == Some(window) {
                loaded[place].take_if(|_| is_direct);
                continue;
            }
            let (buffer, packed) = (buffers.of(place), window.packed(window.dtype()));
            match inputs.get(place) {
                Some(value) => value.read(window, buffer, &packed)?,
                None if place < self.job.operands.len() => {
                    written[place - inputs.len()].read(window, buffer, &packed)?
                }
                None => {}
            }
            loaded[place] = Some(window.clone());
        }
        Ok(direct)
    }

    fn launch(
        &self,
        cut: &Cut,
        tile: &Tile,
        direct: &[Option<Arc<Storage>>],
        written: &mut [&mut Contents],
        buffers: &mut Buffers,
        loaded: &[Option<Layout>],
    ) -> Result<()> {
        let job = self.job;
        let places = (0..).zip(loaded).map(|(place, loaded)| match loaded {
            Some(_) => tile.layouts[place].clone(),
            None => tile.windows[place].clone(),
        });
        let (of_inputs, of_written) = buffers.tensors.split_at_mut(job.inputs);
        let inputs = (direct.iter().zip(&*of_inputs))
            .filter_map(|(own, buffer)| own.as_deref().or(buffer.as_ref()));
        let written = written
            .iter_mut()
            .zip(of_written)
            .zip(&loaded[job.inputs..]);
        let written = written.filter_map(|((own, buffer), loaded)| match loaded {
            Some(_) => buffer.as_mut(),
            None => own.storage(),
        });
        let own = job.op.on_tile(tile);
        let launch = Launch {
            op: own.as_deref().unwrap_or(&*job.op),
            layouts: &tile.layouts,
            places: &Few::from_iter(places),
            updated: job.operands.len() - job.inputs,
            threads: Some(cut.effort.threads),
        };
        self.device
            .launch_or_evict(launch, inputs, written, buffers.scratch.as_mut())
    }
}

impl Buffers {
    fn of(&mut self, place: usize) -> &mut Storage {
        self.tensors[place]
            .as_mut()
            .expect("a tensor without a buffer is held")
    }

    fn store(&mut self, place: usize, [own, window]: [Layout; 2], to: &mut Contents) -> Result<()> {
        let buffer = self.tensors[place].as_ref().expect("it was loaded");
        let Some(rounded) = self.rounded.get_mut(place).and_then(Option::as_mut) else {
            return to.write(&window, buffer, &own);
        };
        let packed = window.packed(window.dtype());
        rounded.copy_from(&packed, buffer, &own)?;
        to.write(&window, rounded, &packed)
    }
}
