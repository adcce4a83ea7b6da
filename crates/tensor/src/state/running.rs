//! Running statistics that move as in an unsplit step: once for each call in a micro-batch, by the
//! moments of that call pooled over all the micro-batches.

use std::collections::BTreeMap;

use crate::context::is_moving_statistics;
use crate::ops::blend::Blending;
use crate::ops::moments::{Moments, moments_of_sums, sums_of_moments};
use crate::{Buffer, Counter, Order, RawTensor, Result, Transaction, Usage, is_rehearsing};

/// The moving averages that a normalisation evaluates with. Clones share them.
#[derive(Clone, Debug)]
pub struct RunningStatistics {
    /// `[channels]`.
    pub mean: Buffer,
    /// `[channels]`, unbiased.
    pub variance: Buffer,
    /// How often they have moved.
    pub batches: Counter,
    /// The fraction of each new batch.
    pub momentum: f64,
}

impl RunningStatistics {
    fn moments(&self) -> Moments {
        Moments {
            mean: self.mean.tensor().raw().clone(),
            variance: self.variance.tensor().raw().clone(),
        }
    }

    /// Takes in the moments of `count` values: at once, or inside a step when that commits.
    pub(crate) fn observe(&self, moments: Moments, count: usize) -> Result<()> {
        if !is_moving_statistics() {
            return Ok(());
        }
        let call = Call { moments, count };
        if let Some(transaction) = Transaction::current() {
            return transaction.observations().add(self, call);
        }
        let movements = movements(&[(self, &[call])])?;
        if !is_rehearsing() {
            movements.into_iter().for_each(Movement::commit);
        }
        Ok(())
    }
}

/// Where each of some statistics goes by its calls. Their first calls are blended together, and so on.
fn movements(all: &[(&RunningStatistics, &[Call])]) -> Result<Vec<Movement>> {
    let mut moved = Vec::from_iter(all.iter().map(|(statistics, _)| statistics.moments()));
    for turn in 0..all.iter().map(|(_, calls)| calls.len()).max().unwrap_or(0) {
        let places = (0..all.len()).filter(|&place| turn < all[place].1.len());
        let blendings = places.clone().map(|place| {
            let (momentum, call) = (all[place].0.momentum, &all[place].1[turn]);
            let unbiasing = call.count as f64 / call.count.saturating_sub(1).max(1) as f64;
            moved[place].moving_toward(&call.moments, momentum, unbiasing)
        });
        for (place, moments) in places.zip(Blending::all(&Vec::from_iter(blendings))?) {
            moved[place] = moments;
        }
    }
    let kept = |vector: RawTensor| vector.kept_as(Usage::Weights, &Order::standard(1));
    let movement = |(&(statistics, calls), Moments { mean, variance }): (
        &(&RunningStatistics, &[Call]),
        _,
    )| {
        Ok(Movement {
            statistics: statistics.clone(),
            moments: Moments {
                mean: kept(mean)?,
                variance: kept(variance)?,
            },
            batches: calls.len() as u64,
        })
    };
    all.iter().zip(moved).map(movement).collect()
}

/// The moments of so many values.
struct Call {
    moments: Moments,
    count: usize,
}

/// What the normalisations of one attempt at a step have seen.
#[derive(Default)]
pub(crate) struct Observations(BTreeMap<u64, Observed>);

struct Observed {
    statistics: RunningStatistics,
    calls: Vec<Call>,
    calls_in_micro_batch: usize,
}

/// What one normalisation has seen in a step, in plain numbers that can be added up.
#[derive(Clone, Debug)]
pub struct Observation {
    /// What it will move.
    pub statistics: RunningStatistics,
    /// For each call in turn: the number of values in a channel, each channel's sum, and each
    /// channel's sum of squares.
    pub sums: Vec<f64>,
}

impl Transaction {
    /// What has been staged for running statistics.
    pub fn observed(&self) -> Result<Vec<Observation>> {
        let observations = self.observations();
        let calls = observations.0.values().flat_map(|observed| &observed.calls);
        let moments = calls.flat_map(|call| [&call.moments.mean, &call.moments.variance]);
        let mut moments = RawTensor::to_vecs::<f32>(&Vec::from_iter(moments))?.into_iter();
        let in_sums = |Observed {
                           statistics, calls, ..
                       }: &Observed| {
            let (statistics, mut sums) = (statistics.clone(), Vec::new());
            for call in calls {
                let [means, variances] = [(); 2].map(|()| moments.next().unwrap_or_default());
                sums.extend(sums_of_moments(call.count, &means, &variances));
            }
            Observation { statistics, sums }
        };
        Ok(observations.0.values().map(in_sums).collect())
    }

    /// Stages these for the running statistics, in place of what was.
    pub fn replace_observed(&self, all: Vec<Observation>) -> Result<()> {
        let mut observations = self.observations();
        observations.0.clear();
        for Observation { statistics, sums } in all {
            let mean = statistics.mean.tensor();
            for sums in sums.chunks(1 + 2 * mean.numel()) {
                let (moments, count) = (moments_of_sums(mean.device(), sums)?, sums[0] as usize);
                observations
                    .of(&statistics)
                    .calls
                    .push(Call { moments, count });
            }
        }
        Ok(())
    }
}

impl Observations {
    pub(crate) fn start_micro_batch(&mut self) {
        for observed in self.0.values_mut() {
            observed.calls_in_micro_batch = 0;
        }
    }

    fn of(&mut self, statistics: &RunningStatistics) -> &mut Observed {
        (self.0.entry(statistics.mean.parameter().cell().id())).or_insert_with(|| Observed {
            statistics: statistics.clone(),
            calls: Vec::new(),
            calls_in_micro_batch: 0,
        })
    }

    fn add(&mut self, statistics: &RunningStatistics, call: Call) -> Result<()> {
        let observed = self.of(statistics);
        match observed.calls.get_mut(observed.calls_in_micro_batch) {
            Some(earlier) => {
                let count = earlier.count + call.count;
                let fraction = call.count as f64 / count.max(1) as f64;
                let moments = earlier.moments.pooled(&call.moments, fraction)?;
                *earlier = Call { moments, count };
            }
            None => observed.calls.push(call),
        }
        observed.calls_in_micro_batch += 1;
        Ok(())
    }

    pub(crate) fn into_movements(self) -> Result<Vec<Movement>> {
        let all = self.0.values().map(|it| (&it.statistics, &it.calls[..]));
        movements(&Vec::from_iter(all))
    }
}

/// New running statistics that have not yet taken effect.
pub(crate) struct Movement {
    statistics: RunningStatistics,
    moments: Moments,
    batches: u64,
}

impl Movement {
    pub(crate) fn commit(self) {
        let RunningStatistics {
            mean,
            variance,
            batches,
            ..
        } = self.statistics;
        mean.parameter()
            .cell()
            .lock_value()
            .assign(self.moments.mean);
        variance
            .parameter()
            .cell()
            .lock_value()
            .assign(self.moments.variance);
        batches.set(batches.get().saturating_add(self.batches));
    }
}
