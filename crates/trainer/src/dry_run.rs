//! The memory that a step needs, found by running its closure without computing.

use std::fmt;

use plimsoll_alloc::{Cause, OutOfMemory};
use plimsoll_data::Batch;
use plimsoll_tensor::follow::Follower;
use plimsoll_tensor::{
    Demand, Device, Error, LargestOp, Memory, MicroBatchScope, Result, Setting, Usage, more_room,
    notice, size,
};

use crate::attempt::{Attempt, Task, Work};
use crate::examine::Examiner;
use crate::ranks::{book_bucket, measure_bucket};
use crate::recovery::activations_worth_evicting;
use crate::split::{held_of, share_of};
use crate::{Step, Trainer, TrainerOptions};

const LAYERS_SHOWN: usize = 8;
/// The second micro-batch is the first to hold the gradients' totals throughout.
const TELLING_MICRO_BATCHES: usize = 2;

/// The memory that a step needs. It prints as a short table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DryRun {
    /// The samples that run together when memory is no object.
    pub micro_batch: usize,
    /// The most bytes that are then live, the model and its optimizers included.
    pub peak_bytes: usize,
    /// That peak by kind of use.
    pub by_kind: Vec<(Usage, usize)>,
    /// The activations in it, by the path of the layer that made them, largest first.
    pub by_layer: Vec<(String, usize)>,
    /// The device's limit.
    pub limit_bytes: usize,
    /// The most samples that fit together under that limit, or `None` if the fewest that may run
    /// together need eviction.
    pub largest_micro_batch: Option<usize>,
    /// The micro-batch at which halving gives way to eviction: 1, unless the samples are coupled.
    pub evicting_micro_batch: usize,
    /// What couples the samples, if anything does.
    pub coupling: Option<String>,
    /// The ops of one micro-batch that are too large for the limit, and so run in tiles.
    pub tiled_ops: usize,
    /// The most that a step could need to offload at once. Recomputing spares some of it.
    pub offload_bytes: usize,
    /// The op whose smallest tile needs the most, with the fewest samples that may run together.
    pub largest_op: LargestOp,
    /// The smallest limit that works: that tile, in whole pages.
    pub smallest_limit_bytes: usize,
    /// Whether that is more than the device could give an op just now, and than is free at all.
    is_past_limit: bool,
    is_past_free: bool,
    /// Where the weights and gradients do not fit, the micro-batch below which halving saves nothing.
    streaming_micro_batch: Option<usize>,
    /// Why what does not fit could not be offloaded either.
    overflow: Option<String>,
}

impl Trainer {
    /// Finds the memory that [`step`](Self::step) would need, and changes nothing.
    ///
    /// `body` runs a few times, and no op in it computes or takes memory; their results read as
    /// zeros. For a model that is too large to build, open the device with
    /// [`dry_run`](plimsoll_tensor::DeviceOptions::dry_run).
    pub fn dry_run<B: Batch>(
        &self,
        batch: &B,
        body: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<()>,
    ) -> Result<DryRun> {
        self.measure(batch, Work::Training, &body)
    }

    /// As [`dry_run`](Self::dry_run), for [`infer`](Self::infer).
    pub fn dry_run_inference<B: Batch, T>(
        &self,
        batch: &B,
        body: impl Fn(&B::Piece) -> Result<T>,
    ) -> Result<DryRun> {
        self.measure(batch, Work::Inference, &|_, piece| body(piece))
    }

    /// Refuses a step for which there is clearly too little room to offload, before it fills the disk.
    /// This takes a [dry run](Self::dry_run), and leaves any other error to the step itself.
    pub fn check_room<B: Batch>(
        &self,
        batch: &B,
        body: impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<()>,
    ) -> Result<()> {
        (self.dry_run(batch, body)).map_or(Ok(()), |needs| needs.check_room(&self.device))
    }

    /// A later op may be larger than the one that failed, so the whole step is measured.
    pub(crate) fn add_smallest_limit<B: Batch, T>(
        &self,
        error: Error,
        batch: &B,
        work: Work,
        body: &impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<T>,
    ) -> Error {
        match error
            .is_for_want_of_room()
            .then(|| self.measure(batch, work, body))
        {
            Some(Ok(needs)) => needs.explain(error),
            _ => error,
        }
    }

    fn measure<B: Batch, T>(
        &self,
        batch: &B,
        work: Work,
        body: &impl Fn(&Step<'_, B::Piece>, &B::Piece) -> Result<T>,
    ) -> Result<DryRun> {
        let portion = match work {
            Work::Inference => held_of(batch)?,
            Work::Training | Work::Evaluation => share_of(batch)?,
        };
        let (device, samples) = (&self.device, portion.samples());
        let optimizers = (work == Work::Training).then_some(&self.optimizers);
        let task = Task {
            name: "a dry run",
            work,
            device,
            portion,
            random_key: self.random_key(0),
        };
        let (examiner, policy) = (Examiner::new(task, batch, body), self.training.policy());
        let mode = without_computing(device, || examiner.final_mode(policy))??;
        let rehearse = |size, micro_batches| {
            let split = mode.split(samples, size);
            let with = |follower: Option<&Follower>| {
                let attempt = Attempt {
                    follower,
                    is_lockstep: mode.is_lockstep(),
                    optimizers,
                    loss_scale: self.loss_scale.map_or(1.0, |scale| scale.factor),
                    ..Attempt::new(task, batch, split)
                };
                plimsoll_tensor::measure(device, || {
                    let _staged = attempt.run_first(micro_batches, body)?;
                    optimizers.map_or(Ok(()), |optimizers| book_bucket(device, optimizers))
                })
            };
            // Following adds next to nothing, so a closure that cannot be followed is measured without.
            let follower = without_computing(device, || examiner.examine(&mode, split))?
                .ok()
                .flatten();
            follower
                .and_then(|follower| with(Some(&follower)).ok())
                .map_or_else(|| with(None), Ok)
        };

        let sizes = policy.sizes(&mode, samples);
        let micro_batch = mode.split(samples, sizes.largest).micro_batch;
        let whole = rehearse(micro_batch, TELLING_MICRO_BATCHES)?;
        // Samples may differ in size, so each one counts for the floor.
        let mut fewest = sizes.smallest;
        let mut largest_op = loop {
            match rehearse(fewest, samples) {
                // Batch norm takes no lone value.
                Err(_) if fewest < sizes.floor => fewest += 1,
                demand => break demand?.largest_op,
            }
        };
        for optimizer in optimizers.iter().flat_map(|optimizers| optimizers.values()) {
            optimizer.measure(&mut largest_op)?;
        }
        optimizers.inspect(|optimizers| measure_bucket(device, optimizers, &mut largest_op));

        let limit_bytes = device.allocator().limit();
        let fits = |demand: &Demand| Memory(device).limit_for(peak(demand)) <= limit_bytes;
        let (mut fitting, mut too_many) = if fits(&whole) {
            (micro_batch, micro_batch + 1)
        } else {
            (fewest - 1, micro_batch)
        };
        while too_many > fitting + 1 {
            let middle = fitting.midpoint(too_many);
            *(if fits(&rehearse(middle, TELLING_MICRO_BATCHES)?) {
                &mut fitting
            } else {
                &mut too_many
            }) = middle;
        }
        // The micro-batch that a step runs, and what it then needs beyond the limit.
        let evicting = match fitting >= fewest {
            true => None,
            false if fewest == micro_batch => Some(whole.clone()),
            false => Some(rehearse(fewest, TELLING_MICRO_BATCHES)?),
        };
        let overflow = evicting
            .as_ref()
            .and_then(|demand| overflow(device, demand));
        let (mut running, mut streaming) = (fewest, None);
        if let Some(most) = activations_worth_evicting(device, work) {
            let mut demand = whole.clone();
            running = micro_batch;
            while running > sizes.floor && activations(&demand) > most {
                running = running.div_ceil(2).max(sizes.floor);
                demand = rehearse(running, TELLING_MICRO_BATCHES)?;
            }
            streaming = Some(demand);
        }
        let streaming_micro_batch = streaming.is_some().then_some(running);
        let evicting = streaming.as_ref().or(evicting.as_ref());
        let micro_batches = TELLING_MICRO_BATCHES.min(samples.div_ceil(running));
        let smallest_limit_bytes = Memory(device).limit_for(largest_op.bytes);
        let [is_past_limit, is_past_free] = Memory(device)
            .most_for_an_op()?
            .map(|most| smallest_limit_bytes > most);
        Ok(DryRun {
            is_past_limit,
            is_past_free,
            overflow,
            tiled_ops: evicting.map_or(0, |demand| demand.tiled_ops / micro_batches),
            offload_bytes: evicting.map_or(0, |demand| beyond_limit(device, demand)),
            streaming_micro_batch,
            micro_batch,
            peak_bytes: peak(&whole),
            by_kind: whole.by_kind,
            by_layer: whole.by_layer,
            limit_bytes,
            largest_micro_batch: (fitting >= fewest)
                .then(|| mode.split(samples, fitting).micro_batch),
            evicting_micro_batch: sizes.floor,
            coupling: mode.coupling().map(ToString::to_string),
            smallest_limit_bytes,
            largest_op,
        })
    }
}

/// An examiner otherwise computes the closure's constants.
fn without_computing<T>(device: &Device, work: impl FnOnce() -> T) -> Result<T> {
    let mut found = None;
    plimsoll_tensor::rehearse(device, || {
        found = Some(work());
        Ok(())
    })?;
    Ok(found.expect("the rehearsal has run"))
}

fn peak(demand: &Demand) -> usize {
    demand
        .by_kind
        .iter()
        .fold(0, |total, &(_, bytes)| total.saturating_add(bytes))
}

fn beyond_limit(device: &Device, demand: &Demand) -> usize {
    (peak(demand).saturating_sub(demand.in_sources)).saturating_sub(device.allocator().limit())
}

fn activations(demand: &Demand) -> usize {
    let kind = demand
        .by_kind
        .iter()
        .find(|kind| kind.0 == Usage::Activations);
    kind.map_or(0, |kind| kind.1)
}

/// Only where there is no doubt: recomputing spares some activations their place, but a value's
/// inputs must stay, so not most of them, and none that tiles made.
fn overflow(device: &Device, demand: &Demand) -> Option<String> {
    let (place, room) = Memory(device).offload_room()?;
    let beyond_limit = beyond_limit(device, demand);
    let spared = activations(demand) as f64 * (1.0 - demand.tiled_fraction) * 2.0 / 3.0;
    (beyond_limit.saturating_sub(spared as usize) > room).then(|| {
        let [peak, beyond_limit, room] = [peak(demand), beyond_limit, room].map(size);
        format!("a step needs {peak}, so it would offload up to {beyond_limit} to {place}, which has room for {room}")
    })
}

impl DryRun {
    /// Refuses a step that clearly has too little room to offload, and warns of one that may.
    fn check_room(&self, device: &Device) -> Result<()> {
        self.check_offloading()?;
        if let Some((place, room)) = Memory(device)
            .offload_room()
            .filter(|(_, room)| self.offload_bytes > *room)
        {
            notice!(
                warn,
                "a step may offload up to {} to {place}, which has room for {}; {} tells how much it takes",
                size(self.offload_bytes),
                size(room),
                Setting::DRY_RUN
            );
        }
        Ok(())
    }

    fn check_offloading(&self) -> Result<()> {
        let Some(overflow) = &self.overflow else {
            return Ok(());
        };
        let error = Error::from(OutOfMemory::system("offloading cannot make up for it"));
        Err(error.context(overflow).advise("fix", more_room()))
    }

    /// An out-of-memory error if the device's limit is below the smallest that works, or if there is
    /// clearly too little room to offload the rest.
    pub fn check(&self) -> Result<()> {
        if !self.is_past_limit {
            return self.check_offloading();
        }
        let error = Error::from(OutOfMemory::system("one op needs more than the limit"));
        Err(self.explain(error.context(format_args!(
            "this does not fit in {}",
            size(self.limit_bytes)
        ))))
    }

    /// Adds the limit that would do to an error.
    #[must_use]
    pub fn explain(&self, error: Error) -> Error {
        let Self {
            largest_op,
            smallest_limit_bytes,
            ..
        } = self;
        let limit = as_flag(*smallest_limit_bytes);
        let cause = format!(
            "{largest_op} works on {} at once, however it is tiled",
            size(largest_op.bytes)
        );
        let is_refused =
            error.out_of_memory().map(OutOfMemory::cause) == Some(Cause::SourceRefused);
        let remedy = match &self.overflow {
            Some(overflow) => format!("it needs a limit of {limit}, but {overflow}"),
            None if is_refused || self.is_past_free => {
                format!("close other programs until {limit} is free")
            }
            None => format!("{} {limit} would do", Setting::MEMORY_LIMIT),
        };
        error.advise("fix", format_args!("{cause}; {remedy}"))
    }
}

/// Rounded up, so that the printed limit works as it is.
fn as_flag(bytes: usize) -> String {
    match bytes {
        ..0x100_0000 => format!("{}KiB", bytes.div_ceil(1 << 10)),
        _ => format!("{}MiB", bytes.div_ceil(1 << 20)),
    }
}

impl fmt::Display for DryRun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "a step of {} at a time needs {} with nothing evicted",
            self.micro_batch,
            size(self.peak_bytes)
        )?;
        let mut row = |name: &dyn fmt::Display, bytes| {
            writeln!(out, "  {:>10}  {name}", size(bytes).to_string())
        };
        for (kind, bytes) in self.by_kind.iter().filter(|&&(_, bytes)| bytes > 0) {
            row(kind, *bytes)?;
        }
        let (shown, rest) = self
            .by_layer
            .split_at(self.by_layer.len().min(LAYERS_SHOWN));
        for (layer, bytes) in shown {
            row(
                &format_args!("  of the activations, from layer {layer}"),
                *bytes,
            )?;
        }
        if !rest.is_empty() {
            row(
                &format_args!("  from {} more layers", rest.len()),
                rest.iter()
                    .fold(0_usize, |sum, (_, bytes)| sum.saturating_add(*bytes)),
            )?;
        }
        write!(out, "under the limit of {}, ", size(self.limit_bytes))?;
        let (floor, streaming) = (
            self.evicting_micro_batch,
            self.streaming_micro_batch.unwrap_or(0),
        );
        match self.largest_micro_batch {
            Some(samples) if samples >= floor => {
                writeln!(out, "the largest micro-batch that fits is {samples}")?
            }
            _ if self.is_past_limit || self.overflow.is_some() => match floor {
                1 => writeln!(out, "not even one sample fits")?,
                _ => writeln!(out, "the step does not fit")?,
            },
            _ if streaming > floor => writeln!(
                out,
                "the model does not fit, so up to {streaming} run together by recomputing and offloading"
            )?,
            _ if floor == 1 => writeln!(out, "one sample fits by recomputing and offloading")?,
            _ => writeln!(
                out,
                "{}, so the step recomputes and offloads to keep {floor} together",
                self.coupling
                    .as_deref()
                    .unwrap_or("its samples are coupled")
            )?,
        }
        if self.tiled_ops > 0 {
            writeln!(
                out,
                "{} ops are too large for it, and run in tiles",
                self.tiled_ops
            )?;
        }
        let (limit, op) = (as_flag(self.smallest_limit_bytes), &self.largest_op);
        write!(
            out,
            "the smallest limit that works is {limit}: {op} works on {} at once, however it is tiled",
            size(op.bytes)
        )
    }
}

/// Calls `build` with a new trainer, after rehearsing it for the dry run that `needs` makes. That
/// refuses a model that could not even be offloaded, and explains a shortage while building.
pub fn build_measured<T>(
    device: &Device,
    options: TrainerOptions,
    build: impl Fn(&Device, Trainer) -> Result<T>,
    needs: impl FnOnce(&T) -> Result<DryRun>,
) -> Result<T> {
    let mut measured = None;
    let measure = || {
        let trainer = Trainer::alone(device, &options);
        measured = Some(needs(&build(device, trainer)?)?);
        Ok(())
    };
    // The real model draws the random numbers that it would have, and meets any error again.
    let apart = MicroBatchScope {
        key: 0,
        samples: 0..1,
    };
    let _ = apart.run(|| plimsoll_tensor::rehearse(device, measure));
    // A dry run prints its report first.
    if let Some(needs) = measured.as_ref().filter(|_| !device.is_dry_run()) {
        needs.check_room(device)?;
    }
    build(device, Trainer::new(device, options)?).map_err(|error| match measured {
        Some(needs) if error.out_of_memory().is_some() => needs.explain(error),
        _ => error,
    })
}
