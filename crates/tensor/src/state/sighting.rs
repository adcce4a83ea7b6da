//! What a step showed its running statistics, in plain numbers that ranks can add up.

use std::collections::HashMap;

use super::running::{Call, Observed};
use crate::ops::moments::{moments_of_sums, sums_of_moments};
use crate::{Buffer, Counter, Error, Parameter, RawTensor, Result, RunningStatistics, Transaction};

/// The calls of one normalisation in one step.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The places of its mean, its variance and its counter among all that are alive.
    pub cells: [usize; 3],
    /// The share of each new batch.
    pub momentum: f64,
    /// The length of its mean.
    pub channels: usize,
    /// For each call in turn: the number of values in a channel, each channel's sum, and each
    /// channel's sum of squares.
    pub sums: Vec<f64>,
}

impl Transaction {
    /// What has been staged for running statistics.
    pub fn sightings(&self) -> Result<Vec<Sighting>> {
        let observations = self.observations();
        let calls = observations.0.values().flat_map(|observed| &observed.calls);
        let moments = calls.flat_map(|call| [&call.moments.mean, &call.moments.variance]);
        let mut moments = RawTensor::to_vecs::<f32>(&moments.collect::<Vec<_>>())?.into_iter();
        let cells: HashMap<_, _> = Parameter::alive()
            .iter()
            .map(Parameter::id)
            .zip(0..)
            .collect();
        let counters: HashMap<_, _> = Counter::alive().iter().map(Counter::id).zip(0..).collect();

        let sighting = |Observed {
                            statistics, calls, ..
                        }: &Observed| {
            let mut sums = Vec::new();
            for call in calls {
                let [means, variances] = [(); 2].map(|()| moments.next().unwrap_or_default());
                sums.extend(sums_of_moments(call.count, &means, &variances));
            }
            let [mean, variance] = [&statistics.mean, &statistics.variance].map(Buffer::cell);
            Sighting {
                cells: [
                    cells[&mean.id()],
                    cells[&variance.id()],
                    counters[&statistics.batches.id()],
                ],
                momentum: statistics.momentum,
                channels: mean.shape().iter().product(),
                sums,
            }
        };
        Ok(observations.0.values().map(sighting).collect())
    }

    /// Stages these for the running statistics, in place of what was.
    pub fn replace_sightings(&self, sightings: &[Sighting]) -> Result<()> {
        let (cells, counters) = (Parameter::alive(), Counter::alive());
        let mut observations = self.observations();
        observations.0.clear();
        for sighting in sightings {
            let ([mean, variance, counter], channels) = (sighting.cells, sighting.channels);
            let buffer = |place: usize| {
                let cell = cells.get(place).filter(|cell| cell.shape() == [channels]);
                cell.cloned().map(Buffer).ok_or_else(unlike)
            };
            let statistics = RunningStatistics {
                mean: buffer(mean)?,
                variance: buffer(variance)?,
                batches: counters.get(counter).cloned().ok_or_else(unlike)?,
                momentum: sighting.momentum,
            };
            observations.add_calls(&statistics, sighting.calls(&statistics)?);
        }
        Ok(())
    }
}

impl Sighting {
    fn calls(&self, statistics: &RunningStatistics) -> Result<Vec<Call>> {
        let (channels, kept) = (self.channels, statistics.mean.cell().value());
        let call = |sums: &[f64]| {
            Ok(Call {
                moments: moments_of_sums(kept.device(), sums)?,
                count: sums[0] as usize,
            })
        };
        self.sums.chunks(1 + 2 * channels).map(call).collect()
    }
}

fn unlike() -> Error {
    Error::Input("the ranks have not built the same modules in the same order".into())
}
