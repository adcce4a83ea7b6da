//! `llm eval`, and validation.

use plimsoll::data::Loader;
use plimsoll::prelude::*;
use plimsoll::program::Run;
use plimsoll::{Rank, Step, StepReport};

use crate::args::EvalArgs;
use crate::data::{self, Data, Row, Tally};
use crate::model::{CRITERION, Model};
use crate::tuned::Tuned;

pub const LOSS: &str = "loss";

/// The mean loss over the whole batch's counted tokens.
pub fn mean_loss(
    model: &Model,
    step: &Step<'_, (Tensor, Tensor)>,
    (tokens, targets): &(Tensor, Tensor),
) -> Result<[(&'static str, Tensor); 1]> {
    let loss = step.masked_mean(&model.losses(tokens, targets)?, |(_, targets)| {
        CRITERION.mask(targets)
    })?;
    Ok([(LOSS, loss)])
}

pub fn eval(args: &EvalArgs) -> Result<()> {
    let tuned = Tuned::find(&args.source, &args.run)?;
    tuned.run.clone().reading([&args.data]).run(|run| {
        let data = Data::open(
            &args.data,
            &tuned.base.tokenizer,
            tuned.base.length(args.batches.length),
            &args.run,
        )?;
        let model = tuned.model(run.device())?;
        let (loader, mut trainer) = (Loader::new(data, args.batches.batch_size)?, run.trainer()?);
        run.expect_steps(loader.batches_per_epoch() as u64);
        let (loss, tally) = score(&loader, |batch| {
            let is_over = run.should_stop();
            (!is_over)
                .then(|| run.step(|| evaluate(&mut trainer, &model, batch)))
                .transpose()
        })?;
        if args.run.dry_run || run.is_interrupted() {
            return Ok(());
        }
        let loss = loss.ok_or_else(|| {
            Error::bad_file(&args.data, "has no token that counts within --length")
        })?;
        run.print(&format!(
            "loss {loss:.6}  perplexity {:.3}  over {} tokens of {} samples",
            loss.exp(),
            tally.tokens,
            tally.samples
        ));
        run.summarise(LOSS, loss)?;
        run.summarise("tokens", tally.tokens)?;
        run.summarise("truncated", tally.cut)
    })
}

/// The mean loss, unless the run is interrupted or nothing counts.
pub fn validate(
    run: &Run,
    trainer: &mut Trainer,
    model: &Model,
    loader: &Loader<Data>,
) -> Result<Option<f64>> {
    // Ranks hear of an interruption at different times, and must stay together.
    let is_over = || Rank::current().count == 1 && run.is_interrupted();
    let (loss, _) = score(loader, |batch| {
        (!is_over())
            .then(|| evaluate(trainer, model, batch))
            .transpose()
    })?;
    Ok(loss.filter(|_| !is_over()))
}

fn evaluate(trainer: &mut Trainer, model: &Model, batch: &Vec<Row>) -> Result<StepReport> {
    trainer.evaluate(batch, |step, piece| {
        step.log(mean_loss(model, step, piece)?)
    })
}

/// Goes on for as long as `evaluate` gives a report.
fn score(
    loader: &Loader<Data>,
    mut evaluate: impl FnMut(&Vec<Row>) -> Result<Option<StepReport>>,
) -> Result<(Option<f64>, Tally)> {
    let (mut sum, mut tally) = (0.0, Tally::default());
    for samples in loader.epoch(0, 0)? {
        let samples = samples?;
        let Some(report) = evaluate(&data::rows(&samples))? else {
            break;
        };
        sum += report.loss(LOSS).unwrap_or(f64::NAN) * tally.add(&samples) as f64;
    }
    tally.warn_of_cuts(loader.dataset());
    if !sum.is_finite() {
        return Err(Error::NonFinite(format!("the loss is {sum}")));
    }
    Ok(((tally.tokens > 0).then(|| sum / tally.tokens as f64), tally))
}
