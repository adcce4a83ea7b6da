//! Trains a GPT to predict the next token, then lets it write.
#![forbid(unsafe_code)]

mod model;
mod text;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use plimsoll::program::{self, Run, RunArgs};
use plimsoll::{Step, data::Random, no_grad, optim::Group, prelude::*};

use model::Gpt;
use text::{Text, Tokens};

#[global_allocator]
static HEAP: program::ExitWhenExhausted = program::ExitWhenExhausted;

/// Trains a GPT, for 300 steps unless --steps says otherwise, and prints what it then writes
#[derive(Parser)]
#[command(name = "gpt", version)]
struct Args {
    /// UTF-8 text to learn. By default a generated harbour log
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// GPT-2 weights to start from, as Hugging Face stores them. By default a new, small model of bytes
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Where to write the trained weights
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Sequences in a step
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    batch_size: u16,
    /// Tokens in a sequence, up to as many as the weights can read
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(1..))]
    length: u16,
    /// The highest learning rate. By default 3e-3, or 1e-4 with --weights
    #[arg(long)]
    lr: Option<f64>,
    /// What the sample starts with
    #[arg(long, default_value = "The", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    prompt: String,
    /// Tokens to add to it
    #[arg(long, default_value_t = 120, value_name = "N")]
    sample: usize,
    #[command(flatten)]
    run: RunArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let inputs = args.text.iter().chain(&args.weights);
    let run_args = args.run.clone().reading(inputs).writing(&args.save);
    program::main(|| run_args.run(|run| train_and_write(&args, run)))
}

fn train_and_write(args: &Args, run: &mut Run) -> Result<()> {
    let model = match &args.weights {
        Some(path) => Gpt::load(path, run.device())?,
        None => Gpt::new(
            [Tokens::Bytes as usize, args.length.into(), 128, 2],
            run.device(),
        )?,
    };
    let tokens = Tokens::for_vocabulary(model.vocabulary())?;
    let text = Text::read(args.text.as_deref(), tokens, &args.run)?;
    let outcome = train(&model, &text, args, run);
    if let Some(path) = args.save.as_ref().filter(|_| run.is_worth_saving(&outcome)) {
        let transformer = &model;
        run.save(path, |path| Pretrained { transformer }.save_weights(path));
    }
    if outcome.is_err() || args.run.dry_run {
        return outcome;
    }
    let mut written = tokens.encode(&args.prompt)?;
    for _ in (0..args.sample).take_while(|_| !run.is_interrupted()) {
        written.push(no_grad(|| next_token(&model, &written, run.device()))?);
    }
    run.print(&tokens.decode(&written));
    Ok(())
}

/// The model as transformers' `GPT2LMHeadModel` holds it.
#[derive(Module)]
struct Pretrained<'a> {
    transformer: &'a Gpt,
}

fn train(model: &Gpt, text: &Text, args: &Args, run: &mut Run) -> Result<()> {
    let len = model.context().min(args.length.into());
    if len < args.length.into() {
        run.print(&format!(
            "these weights read at most {len} tokens, so that is the length"
        ));
    }
    if text.len() <= len {
        return Err(Error::Input(format!(
            "the text needs more than {len} tokens"
        )));
    }
    let steps = args.run.steps.unwrap_or(300);
    let rate = if args.weights.is_some() { 1e-4 } else { 3e-3 };
    let adamw = AdamW::new(args.lr.unwrap_or(rate))
        .weight_decay(0.1)
        .group(Group::matching(|_, parameter| parameter.shape().len() == 1).weight_decay(0.0))
        .clip_norm(1.0)
        .schedule(Schedule::cosine(steps).warm_up(steps / 10));
    let mut trainer = run.trainer()?;
    let optimizer = trainer.optimizer(adamw, model)?;
    let learn = |step: &Step<'_, Tensor>, tokens: &Tensor| {
        let (seen, next) = (tokens.narrow(1, 0, len)?, tokens.narrow(1, 1, len)?);
        let loss = loss::cross_entropy(&model.forward(&seen)?, &next)?;
        step.minimize(&optimizer, [("loss", loss)])
    };

    let mut random = Random::new(args.run.seed);
    run.expect_steps(steps);
    while trainer.steps() < steps && !run.should_stop() {
        let starts = (0..args.batch_size).map(|_| random.below(text.len() - len));
        let batch: Vec<_> = Result::from_iter(starts.map(|start| text.window(start, len + 1)))?;
        if args.run.dry_run {
            let needs = trainer.dry_run(&batch, learn)?;
            return run.play(&needs, || trainer.step(&batch, learn));
        }
        if trainer.steps() == 0 {
            trainer.check_room(&batch, learn)?;
        }
        let report = run.step(|| trainer.step(&batch, learn))?;
        if trainer.steps() % steps.div_ceil(10) == 0 {
            run.print(&format!("step {}  {report}", trainer.steps()));
        }
    }
    Ok(())
}

/// Draws from the model's prediction, sharpened a little: the best logit under Gumbel noise.
fn next_token(model: &Gpt, written: &[i64], device: &Device) -> Result<i64> {
    let recent = &written[written.len().saturating_sub(model.context())..];
    let logits = model.forward(&Tensor::from_slice(recent, &[1, recent.len()], device)?)?;
    let last = logits.select(1, -1)?;
    let noise = (-Tensor::uniform(0.0, 1.0, last.shape(), device)?.log()?)?.log()?;
    Ok((last - noise * 0.7)?.argmax(-1)?.to_vec()?[0])
}
