//! What keeps one trainer the same on every rank.

use std::collections::BTreeMap;
use std::fmt;

use plimsoll_tensor::{
    Bucket, DType, Device, Error, Gradients, Nccl, Parameter, Rank, RawTensor, Result, Usage,
    accumulation, notice,
};

use super::digest::Digest;
use super::pool::{pool_losses, pool_statistics};
use super::rendezvous::{agree, compare};
use super::sum::{bucket_len, sum_tensors};
use super::watch::NcclDeadline;
use crate::attempt::Staged;
use crate::loss_scale::LossScale;
use crate::optim::Optimizers;
use crate::{Optimizer, OptimizerId};

/// The weights are compared before the first step, this many steps later, and from then on seldom.
const STEPS_TO_SECOND_CHECK: u64 = 2;
const STEPS_BETWEEN_CHECKS: u64 = 1000;
/// Starting NCCL takes long on a large cluster.
const TIMEOUTS_TO_START_NCCL: u64 = 10;

/// A trainer and its replicas on the other ranks.
pub(crate) struct ProcessGroup {
    device: Device,
    nccl: Option<Nccl>,
    next_check: Option<u64>,
}

impl ProcessGroup {
    /// A process that runs alone has none, and neither has a dry run.
    pub(crate) fn for_device(device: &Device) -> Result<Option<Self>> {
        super::join()?;
        let process_group = Self {
            device: device.clone(),
            nccl: None,
            next_check: None,
        };
        Ok((Rank::current().count > 1 && !device.is_dry_run()).then_some(process_group))
    }

    /// For when there are new weights to train.
    pub(crate) fn check_soon(&mut self) {
        self.next_check = None;
    }

    /// Waits for rank 0, which may still be writing the checkpoint.
    pub(crate) fn before_resuming(&mut self) -> Result<()> {
        self.check_soon();
        agree("resuming from a checkpoint", Ok(()))
    }

    /// When a check is due, gives every rank the seed, weights and optimizers' state of rank 0.
    pub(crate) fn align(
        &mut self,
        steps: u64,
        seed: &mut u64,
        optimizers: &mut Optimizers,
    ) -> Result<()> {
        if self.next_check.is_some_and(|due| steps < due) {
            return Ok(());
        }
        let (kind, precision) = (self.device.to_string(), self.device.precision());
        let sizes = Vec::from_iter(
            optimizers
                .values()
                .flat_map(Optimizer::parameters)
                .map(size_of),
        );
        let topic = &format!(
            "the start of step {} of {} weights in {precision} on {}",
            steps + 1,
            sizes.iter().sum::<usize>(),
            kind.split(':').next().unwrap_or_default()
        );
        let mut cells = plimsoll_tensor::ParameterCell::alive();
        cells.retain(|cell| *cell.cell().value().device() == self.device);
        let marks = cells
            .iter()
            .map(|cell| Ok((size_of(cell), cell.cell().checksum()?)));
        let marks = marks.collect::<Result<Vec<_>>>();
        let all = compare(topic, marks.map(|marks| (*seed, marks)))?;
        let digests = optimizers.values().map(Digest::of);
        let digests = compare(topic, digests.collect::<Result<Vec<_>>>())?;
        self.connect_cards(topic, bucket_len(&self.device, &sizes))?;

        let (first_seed, first) = &all[0];
        *seed = *first_seed;
        // A rank may have gone on to build a module of its own.
        let alike = all.iter().map(|(_, marks)| {
            let pairs = marks.iter().zip(first);
            pairs.take_while(|(own, first)| own.0 == first.0).count()
        });
        let alike = alike.min().unwrap_or(0);
        let (shared, own) = cells.split_at(alike);
        let is_unlike = (optimizers.values().flat_map(Optimizer::parameters)).any(|trained| {
            own.iter()
                .any(|cell| cell.cell().id() == trained.cell().id())
        });
        let unlike = Error::Input("the ranks must build the same modules in the same order".into());
        agree(topic, if is_unlike { Err(unlike) } else { Ok(()) })?;

        let differs =
            |&rank: &usize| all[rank].1[..alike] != first[..alike] || digests[rank] != digests[0];
        if let Some(rank) = (1..all.len()).find(differs) {
            if Rank::current().is_first() {
                notice!(
                    warn,
                    "before step {}, the weights or optimizers of rank {rank} differ from those of rank 0, which every rank now takes",
                    steps + 1
                );
            }
            let differs = |&at: &usize| all.iter().any(|(_, marks)| marks[at] != first[at]);
            let differing = Vec::from_iter((0..alike).filter(differs).map(|at| &shared[at]));
            self.copy_from_first(topic, &differing, optimizers, &digests[0])?;
        }
        let wait = self
            .next_check
            .map_or(STEPS_TO_SECOND_CHECK, |_| STEPS_BETWEEN_CHECKS);
        self.next_check = Some(steps + wait);
        Ok(())
    }

    /// Turns what this rank has staged into the whole batch's, and takes the lowest loss scale.
    pub(crate) fn combine(
        &self,
        topic: &str,
        staged: &mut Staged<()>,
        loss_scale: &mut Option<LossScale>,
        optimizers: &Optimizers,
    ) -> Result<()> {
        staged.losses = pool_losses(topic, std::mem::take(&mut staged.losses))?;
        if let Some(scale) = loss_scale {
            let factors = compare(topic, Ok(scale.factor))?.into_iter();
            *scale = factors.fold(*scale, LossScale::at_most);
        }
        self.sum_gradients(topic, &mut staged.gradients, optimizers)?;
        pool_statistics(topic, &staged.transaction)
    }

    /// A parameter that any rank's losses reach gets a gradient on all.
    fn sum_gradients(
        &self,
        topic: &str,
        gradients: &mut BTreeMap<OptimizerId, Gradients>,
        optimizers: &Optimizers,
    ) -> Result<()> {
        let reached_of = |(id, optimizer): (_, &Optimizer)| {
            let own: &Gradients = gradients.get(id)?;
            let places = optimizer
                .parameters()
                .map(|parameter| own.get(parameter).is_some());
            Some(String::from_iter(
                places.map(|is| if is { '1' } else { '0' }),
            ))
        };
        let all = compare(topic, Ok(Vec::from_iter(optimizers.iter().map(reached_of))))?;

        let mut summed = Vec::new();
        for (number, (&id, optimizer)) in optimizers.iter().enumerate() {
            let reached = Vec::from_iter(all.iter().filter_map(|rank| rank.get(number)?.as_ref()));
            if reached.is_empty() {
                continue;
            }
            let own = gradients.entry(id).or_default();
            for (place, parameter) in optimizer.parameters().enumerate() {
                if reached
                    .iter()
                    .any(|places| places.as_bytes().get(place) == Some(&b'1'))
                {
                    summed.push((id, parameter, accumulation::remove(own, parameter)));
                }
            }
        }
        let tensors = summed.iter_mut().map(|(_, parameter, own)| {
            let weight = parameter.cell().value();
            let gradient = own.take().map_or_else(|| weight.zeros_like(), Ok)?;
            (gradient.to_device(&self.device)?).kept_as(Usage::Gradients, &weight.layout().order())
        });
        let mut tensors = agree(topic, tensors.collect::<Result<Vec<_>>>())?;
        self.sum(topic, &mut Vec::from_iter(&mut tensors), true)?;
        for ((id, parameter, _), tensor) in summed.into_iter().zip(tensors) {
            accumulation::insert(gradients.entry(id).or_default(), parameter, tensor);
        }
        Ok(())
    }

    fn copy_from_first(
        &self,
        topic: &str,
        cells: &[&Parameter],
        optimizers: &mut Optimizers,
        digests: &[Digest],
    ) -> Result<()> {
        let pairs = digests.iter().zip(optimizers.values_mut());
        let states = pairs.map(|(digest, optimizer)| digest.impose_on(optimizer));
        let states = agree(topic, states.collect::<Result<Vec<_>>>())?;
        let mut weights = Vec::from_iter(cells.iter().map(|it| it.cell().lock_value()));
        let dtypes = Vec::from_iter(weights.iter().map(|weight| weight.dtype()));
        // Sums are in `f32`, which holds a frozen weight of 16 bits exactly.
        let convert = |weight: &mut RawTensor, dtype| {
            *weight = weight.to_dtype(dtype)?;
            weight.book_as(Usage::Weights);
            Ok(())
        };
        agree(
            topic,
            weights
                .iter_mut()
                .try_for_each(|weight| convert(weight, DType::F32)),
        )?;
        let mut tensors = Vec::from_iter(weights.iter_mut().map(|weight| &mut **weight));
        tensors.extend(states.into_iter().flatten());
        tensors.retain(|tensor| *tensor.device() == self.device && tensor.dtype() == DType::F32);
        self.sum(topic, &mut tensors, Rank::current().is_first())?;
        let mut pairs = weights.iter_mut().zip(dtypes);
        agree(
            topic,
            pairs.try_for_each(|(weight, dtype)| convert(weight, dtype)),
        )
    }

    fn sum(&self, topic: &str, tensors: &mut [&mut RawTensor], adds: bool) -> Result<()> {
        sum_tensors(topic, (&self.device, self.nccl.as_ref()), tensors, adds)
    }

    /// Starts NCCL, and has it take its buffers for sums of up to `len` before activations fill the card.
    fn connect_cards(&mut self, topic: &str, len: usize) -> Result<()> {
        if self.nccl.is_some() {
            return Ok(());
        }
        let Some(mut nccl) = agree(topic, Bucket::load_nccl(&self.device))? else {
            return Ok(());
        };
        let rank = Rank::current();
        let id = if rank.is_first() {
            nccl.new_id()
        } else {
            Ok(Vec::new())
        };
        let id = super::rendezvous::rendezvous(topic, id.map_err(Error::from))?.swap_remove(0);
        self.device.allocator().release_cache();
        let deadline = NcclDeadline::after(TIMEOUTS_TO_START_NCCL);
        let joined = nccl.join(&id, rank.number, rank.count).map_err(Error::from);
        let mut outcome = joined
            .inspect_err(|error| deadline.tell(error))
            .and_then(|()| {
                let mut bucket = Bucket::reserve(&self.device, len)?;
                bucket.clear()?;
                self.device.synchronize().map(|()| bucket)
            });
        // The size of a sum decides its algorithm, and each algorithm connects at its first use.
        for len in [len.div_ceil(1024), len.div_ceil(32), len] {
            let mut bucket = agree(topic, outcome)?;
            let summed = bucket
                .sum_with(&nccl, len)
                .inspect_err(|error| deadline.tell(error));
            outcome = summed.map(|()| bucket);
        }
        agree(topic, outcome)?;
        self.nccl = Some(nccl);
        Ok(())
    }
}

impl fmt::Debug for ProcessGroup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Rank::current().fmt(out)
    }
}

fn size_of(cell: &Parameter) -> usize {
    cell.cell().value().layout().count()
}
