//! Making the losses and the running statistics those of the whole batch.

use std::collections::{BTreeMap, HashMap};

use bytemuck::{cast_slice, pod_read_unaligned};
use plimsoll_tensor::{
    Counter, Error, Observation, Parameter, ParameterCell, Rank, Result, RunningStatistics,
    Transaction,
};

use super::rendezvous::{agree, compare, rendezvous};
use super::sum::sum_on_host;
use super::world::World;

/// Names a normalisation to another rank, even to one that has never run it: the places of its mean, its
/// variance and its counter among all that are alive, its channels, and its momentum's bits.
type Name = [u64; 5];

/// Each rank's terms are already weighted by its fraction of the batch.
pub(crate) fn pool_losses(topic: &str, own: Vec<(String, f64)>) -> Result<Vec<(String, f64)>> {
    let own = Vec::from_iter(own.into_iter().map(|(name, value)| (name, value.to_bits())));
    let terms = compare(topic, Ok(own))?.into_iter().flatten();
    let terms = terms.map(|(name, bits)| (name, f64::from_bits(bits)));
    Ok(crate::terms::add_up(terms))
}

/// Stages in `transaction` the moments of each call over all ranks. A rank may have run other
/// layers than the rest, or none.
pub(super) fn pool_statistics(topic: &str, transaction: &Transaction) -> Result<()> {
    let (cells, counters) = (ParameterCell::alive(), Counter::alive());
    let own = agree(topic, transaction.observed())?;
    let names = names_of(&own, &cells, &counters);
    let headings = (names.iter().zip(&own))
        .flat_map(|(name, it)| name.iter().copied().chain([it.sums.len() as u64]));
    let mut sayings = rendezvous(topic, Ok(cast_slice(&Vec::from_iter(headings)).into()))?;
    sayings.dedup();
    let mut all = BTreeMap::<Name, Vec<f64>>::new();
    for saying in sayings.concat().chunks_exact(size_of::<[u64; 6]>()) {
        let [name @ .., len]: [u64; 6] = pod_read_unaligned(saying);
        let sums = all.entry(name).or_default();
        sums.resize(sums.len().max(len as usize), 0.0);
    }
    if all.is_empty() {
        return Ok(());
    }
    for (name, Observation { sums, .. }) in names.iter().zip(own) {
        all.get_mut(name).expect("this rank was heard too")[..sums.len()].copy_from_slice(&sums);
    }

    let mut sums = Vec::from_iter(all.values().flatten().copied());
    sums.resize(sums.len().next_multiple_of(Rank::current().count), 0.0);
    let mut spare = sums.clone();
    sum_on_host(World::get()?, &mut sums, &mut spare);
    let places = all.values_mut().flatten();
    places.zip(sums).for_each(|(place, sum)| *place = sum);
    let observation = |(name, sums)| {
        let unlike =
            || Error::Input("the ranks have not built the same modules in the same order".into());
        let statistics = named(name, &cells, &counters).ok_or_else(unlike)?;
        Ok(Observation { statistics, sums })
    };
    let pooled = all.into_iter().map(observation).collect::<Result<_>>();
    agree(
        topic,
        pooled.and_then(|pooled| transaction.replace_observed(pooled)),
    )
}

fn names_of(observations: &[Observation], cells: &[Parameter], counters: &[Counter]) -> Vec<Name> {
    let cells: HashMap<_, _> = cells.iter().map(|it| it.cell().id()).zip(0..).collect();
    let counters: HashMap<_, _> = counters.iter().map(Counter::id).zip(0..).collect();
    let name = |Observation { statistics, .. }: &Observation| {
        let [mean, variance] =
            [&statistics.mean, &statistics.variance].map(|it| cells[&it.parameter().cell().id()]);
        let (counter, channels) = (
            counters[&statistics.batches.id()],
            statistics.mean.tensor().numel(),
        );
        [
            mean,
            variance,
            counter,
            channels as u64,
            statistics.momentum.to_bits(),
        ]
    };
    observations.iter().map(name).collect()
}

fn named(
    [mean, variance, counter, channels, momentum]: Name,
    cells: &[Parameter],
    counters: &[Counter],
) -> Option<RunningStatistics> {
    let buffer = |place| {
        let cell = cells
            .get(place as usize)
            .filter(|cell| cell.shape() == [channels as usize]);
        cell.cloned().map(ParameterCell::into_buffer)
    };
    Some(RunningStatistics {
        mean: buffer(mean)?,
        variance: buffer(variance)?,
        batches: counters.get(counter as usize)?.clone(),
        momentum: f64::from_bits(momentum),
    })
}
