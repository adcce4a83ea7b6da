//! Trains a GPT to predict the next token, then lets it write.
#![forbid(unsafe_code)]

mod model;
mod text;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use plimsoll::program::{self, Fit, FitArgs, Run};
use plimsoll::{data, optim::Group, prelude::*};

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
    /// The length of the schedule, for a run that --steps stops part of the way
    #[arg(long, value_name = "N")]
    total_steps: Option<u64>,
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
    fit: FitArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let inputs = args.text.iter().chain(&args.weights);
    args.fit.main(inputs, |run| train_and_write(&args, run))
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
    let text = Text::read(args.text.as_deref(), tokens, &args.fit.run)?;
    train(&model, text, args, run)?;
    if args.fit.run.dry_run {
        return Ok(());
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

fn train(model: &Gpt, text: Text, args: &Args, run: &mut Run) -> Result<()> {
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
    let steps = args.total_steps.or(args.fit.run.steps).unwrap_or(300);
    // Windows are drawn at random, so the epoch is one that no run finishes.
    let windows = data::from_fn(1 << 48, move |_, random| {
        text.window(random.below(text.len() - len), len + 1)
    });
    // They are read through one file handle.
    let windows = data::Loader::new(windows, args.batch_size.into())?.workers(0);
    let rate = (args.lr).unwrap_or(if args.weights.is_some() { 1e-4 } else { 3e-3 });
    let adamw = AdamW::new(rate)
        .weight_decay(0.1)
        .group(Group::matching(|_, parameter| parameter.shape().len() == 1).weight_decay(0.0))
        .clip_norm(1.0)
        .schedule(Schedule::cosine(steps).warm_up(steps / 10));
    let mut trainer = run.trainer()?;
    let optimizer = trainer.optimizer(adamw, model)?;
    let fit = Fit::new(&args.fit, windows, 1)
        .until(steps)
        .print_every(steps.div_ceil(10))
        .flag("total-steps", steps)
        .flag("length", len)
        .flag("lr", rate);
    let saved = Pretrained { transformer: model };
    fit.run(run, &mut trainer, &saved, |step, tokens| {
        let (seen, next) = (tokens.index((.., ..len))?, tokens.index((.., 1..))?);
        let loss = loss::cross_entropy(&model.forward(&seen)?, &next)?;
        step.minimize(&optimizer, [("loss", loss)])
    })
}

/// Draws from the model's prediction, sharpened a little.
fn next_token(model: &Gpt, written: &[i64], device: &Device) -> Result<i64> {
    let recent = &written[written.len().saturating_sub(model.context())..];
    let logits = model.forward(&Tensor::from_slice(recent, &[1, recent.len()], device)?)?;
    let chances = math!((logits.select(1, -1) / 0.7).softmax(-1))?;
    Ok(chances.multinomial(1, true)?.to_vec()?[0])
}
