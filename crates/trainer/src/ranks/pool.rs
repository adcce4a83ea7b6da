//! Making the losses and the running statistics those of the whole batch.

use std::collections::BTreeMap;

use bytemuck::{cast_slice, pod_read_unaligned};
use plimsoll_tensor::{Rank, Result, Sighting, Transaction};

use super::rendezvous::{agree, compare, rendezvous};
use super::sum::sum_on_host;
use super::world::World;

/// A sighting's cells, channels and momentum, and the number of its sums.
type Heading = [u64; 6];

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
    let own = agree(topic, transaction.sightings())?;
    let headings = Vec::from_iter(own.iter().map(heading));
    let mut sayings = rendezvous(topic, Ok(cast_slice(&headings).into()))?;
    sayings.dedup();
    let mut all = BTreeMap::new();
    for saying in sayings.concat().chunks_exact(size_of::<Heading>()) {
        let [mean, variance, counter, channels, momentum, len]: Heading =
            pod_read_unaligned(saying);
        let cells = [mean, variance, counter].map(|place| place as usize);
        let sighting = all.entry((cells, channels as usize)).or_insert(Sighting {
            cells,
            momentum: f64::from_bits(momentum),
            channels: channels as usize,
            sums: Vec::new(),
        });
        sighting
            .sums
            .resize(sighting.sums.len().max(len as usize), 0.0);
    }
    if all.is_empty() {
        return Ok(());
    }
    for sighting in own {
        let pooled = all.get_mut(&(sighting.cells, sighting.channels));
        let pooled = pooled.expect("this rank was heard too");
        pooled.sums[..sighting.sums.len()].copy_from_slice(&sighting.sums);
    }

    let mut sums = Vec::from_iter(all.values().flat_map(|sighting| &sighting.sums).copied());
    sums.resize(sums.len().next_multiple_of(Rank::current().count), 0.0);
    let mut spare = sums.clone();
    sum_on_host(World::get()?, &mut sums, &mut spare);
    let places = all.values_mut().flat_map(|sighting| &mut sighting.sums);
    places.zip(sums).for_each(|(place, sum)| *place = sum);
    let pooled = Vec::from_iter(all.into_values());
    agree(topic, transaction.replace_sightings(&pooled))
}

fn heading(sighting: &Sighting) -> Heading {
    let [mean, variance, counter] = sighting.cells.map(|place| place as u64);
    let [channels, len] = [sighting.channels, sighting.sums.len()].map(|size| size as u64);
    [
        mean,
        variance,
        counter,
        channels,
        sighting.momentum.to_bits(),
        len,
    ]
}
