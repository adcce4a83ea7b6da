//! Summing tensors over the ranks, a bucket at a time. Every rank gets the same bits.

use std::ops::{AddAssign, Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use plimsoll_tensor::{
    Bucket, Device, LargestOp, Memory, Nccl, Order, Rank, RawTensor, Result, Usage,
};

use super::rendezvous::agree;
use super::watch::NcclDeadline;
use super::world::World;
use crate::optim::Optimizers;

/// The most elements in a bucket. The CPU's stays in its caches, and a GPU's hides a sum's latency.
const MOST_ON_CPU: usize = 1 << 18;
const MOST_ON_GPU: usize = 1 << 23;
/// A bucket is no larger than the largest tensor, unless that would take more buckets than this.
const FEW_BUCKETS: usize = 16;

/// A stretch of one of the tensors, and its place in the bucket.
struct Part {
    tensor: usize,
    stretch: Range<usize>,
    at: usize,
}

/// The elements of the bucket for tensors of these sizes. It divides evenly among the ranks.
pub(super) fn bucket_len(device: &Device, sizes: &[usize]) -> usize {
    let most = if Memory(device).is_gpu() {
        MOST_ON_GPU
    } else {
        MOST_ON_CPU
    };
    let even = sizes.iter().sum::<usize>() / FEW_BUCKETS;
    let len = sizes.iter().copied().fold(even, usize::max).clamp(1, most);
    len.next_multiple_of(Rank::current().count)
}

/// With several ranks: the elements of the gradients' bucket.
fn len_to_sum(device: &Device, optimizers: &Optimizers) -> Option<usize> {
    (Rank::current().count > 1).then(|| {
        let parameters = optimizers
            .values()
            .flat_map(|optimizer| optimizer.parameters());
        let trained = parameters.filter(|parameter| !parameter.is_frozen());
        let sizes =
            Vec::from_iter(trained.map(|parameter| parameter.cell().value().layout().count()));
        bucket_len(device, &sizes)
    })
}

/// A dry run sums nothing, so it takes the bucket's memory for a moment instead.
pub(crate) fn book_bucket(device: &Device, optimizers: &Optimizers) -> Result<()> {
    if let Some(len) = len_to_sum(device, optimizers) {
        let room = Bucket::room_for(device, len);
        RawTensor::full(device, &[room], &Order::row_major(1), 0.0)?.book_as(Usage::Scratch);
    }
    Ok(())
}

/// Notes the most memory that summing needs at once.
pub(crate) fn measure_bucket(device: &Device, optimizers: &Optimizers, largest: &mut LargestOp) {
    if let Some(len) = len_to_sum(device, optimizers) {
        largest.compare(Bucket::NAME, Bucket::bytes_for(device, len));
    }
}

/// Replaces each of these kept `f32` tensors with its sum over the ranks that `add` theirs.
///
/// Filling and emptying the bucket may fail, since they fetch what was offloaded. So the ranks agree
/// before each sum, and none waits inside one for a rank that will not come.
pub(super) fn sum_tensors(
    topic: &str,
    (device, nccl): (&Device, Option<&Nccl>),
    tensors: &mut [&mut RawTensor],
    adds: bool,
) -> Result<()> {
    let sizes = Vec::from_iter(tensors.iter().map(|tensor| tensor.layout().count()));
    let topic = &format!("{topic}, summing {} numbers", sizes.iter().sum::<usize>());
    let (world, len) = (World::get()?, bucket_len(device, &sizes));
    let (mut outcome, mut deadline) = (Bucket::reserve(device, len), None);
    for parts in fillings(&sizes, len) {
        let filled = outcome.and_then(|mut bucket| {
            match adds {
                true => parts.iter().try_for_each(|part| {
                    bucket.put(part.at, tensors[part.tensor], part.stretch.clone())
                })?,
                false => bucket.clear()?,
            }
            device.synchronize().map(|()| bucket)
        });
        let mut bucket = agree(topic, filled)?;
        let used = parts.iter().map(|part| part.stretch.len()).sum::<usize>();
        let summed = match nccl {
            Some(nccl) => {
                // It runs through the next rendezvous, where a rank that has failed waits for the rest.
                drop(deadline.take());
                let deadline = deadline.insert(NcclDeadline::after(1));
                bucket
                    .sum_with(nccl, used)
                    .inspect_err(|error| deadline.tell(error))
            }
            None => {
                let padded = used.next_multiple_of(Rank::current().count);
                bucket.on_host(padded, |values, spare| sum_on_host(world, values, spare));
                Ok(())
            }
        };
        let empty = |part: Part| bucket.take(part.at, tensors[part.tensor], part.stretch);
        let emptied = summed.and_then(|()| parts.into_iter().try_for_each(empty));
        outcome = emptied.map(|()| bucket);
    }
    agree(topic, outcome).map(drop)
}

/// Each rank adds up one part, in the order of the ranks, and hands it round. MPI's own all-reduce
/// may add in another order on each rank, and takes memory that is not on the books.
pub(super) fn sum_on_host<T: Pod + AddAssign>(world: &World, values: &mut [T], spare: &mut [T]) {
    world
        .transport
        .all_to_all(cast_slice(values), cast_slice_mut(spare));
    let (total, others) = spare.split_at_mut(values.len() / Rank::current().count);
    for other in others.chunks(total.len()) {
        total
            .iter_mut()
            .zip(other)
            .for_each(|(total, &other)| *total += other);
    }
    world
        .transport
        .gather(cast_slice(total), cast_slice_mut(values));
}

/// What goes into each filling of a bucket of `len`.
fn fillings(sizes: &[usize], len: usize) -> Vec<Vec<Part>> {
    let (mut fillings, mut position) = (Vec::new(), 0);
    for (tensor, &size) in sizes.iter().enumerate() {
        let mut start = 0;
        while start < size {
            let at = position % len;
            let stretch = start..size.min(start + len - at);
            fillings.resize_with(position / len + 1, Vec::new);
            (start, position) = (stretch.end, position + stretch.len());
            let filling = fillings.last_mut().expect("it was just made");
            filling.push(Part {
                tensor,
                stretch,
                at,
            });
        }
    }
    fillings
}
