//! A pass over the held-out data.

use plimsoll_data::{Dataset, Loader, Sample};
use plimsoll_tensor::{Result, Tensor};
use plimsoll_trainer::{Trainer, ranks};

use super::Metric;
use crate::Run;

const TOPIC: &str = "validation";

/// Each metric's value, or `None` after Ctrl-C. Ranks share the work, and all get the same answer.
pub(super) fn validate<D: Dataset<Sample: Sample>>(
    run: &Run,
    trainer: &mut Trainer,
    held_out: &Loader<D>,
    metrics: &[Metric],
    predict: &impl Fn(&<D::Sample as Sample>::Stacked) -> Result<(Tensor, Tensor)>,
) -> Result<Option<Vec<f64>>> {
    let totals_of = |piece: &_| {
        let (outputs, targets) = predict(piece)?;
        // Nothing is read until the last op, so that the batch may be split.
        let evidence = metrics.iter().map(|metric| {
            (metric.evidence(&outputs, &targets))
                .map_err(|error| error.context(format_args!("the metric {}", metric.name)))
        });
        let evidence = evidence.collect::<Result<Vec<_>>>()?;
        (metrics.iter().zip(&evidence))
            .map(|(metric, evidence)| metric.totals(evidence))
            .collect::<Result<Vec<_>>>()
    };
    let mut totals = vec![Vec::new(); metrics.len()];
    let mut pass = || {
        for batch in held_out.shares(0, 0)? {
            let batch = batch?;
            if run.is_interrupted() {
                return Ok(vec![1.0]);
            }
            if batch.held().is_empty() {
                continue;
            }
            for parts in trainer.infer(&batch, totals_of)?.0 {
                for (sums, part) in totals.iter_mut().zip(parts) {
                    sums.resize(sums.len().max(part.len()), 0.0);
                    sums.iter_mut()
                        .zip(part)
                        .for_each(|(sum, more)| *sum += more);
                }
            }
        }
        Ok(vec![0.0])
    };
    if ranks::add_up(TOPIC, pass())? != [0.0] {
        return Ok(None);
    }
    let values = metrics
        .iter()
        .zip(totals)
        .map(|(metric, own)| Ok(metric.value(&ranks::add_up(TOPIC, Ok(own))?)));
    values.collect::<Result<_>>().map(Some)
}
