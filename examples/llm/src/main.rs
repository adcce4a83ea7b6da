//! Fine-tunes, scores, runs and merges language models of the Llama kind.
#![forbid(unsafe_code)]

mod adapter;
mod args;
mod chat;
mod config;
mod data;
mod demo;
#[cfg(feature = "download")]
mod download;
mod eval;
mod folder;
mod generate;
mod merge;
mod model;
mod pretrained;
#[cfg(test)]
mod tests;
mod tokenizer;
mod train;
mod tuned;

use std::process::ExitCode;

use plimsoll::program::{self, ExitWhenExhausted};

use crate::args::Command;

#[global_allocator]
static HEAP: ExitWhenExhausted = ExitWhenExhausted;

fn main() -> ExitCode {
    program::main(|| match Command::from_command_line()? {
        Command::Train(args) => train::train(&args),
        Command::Eval(args) => eval::eval(&args),
        Command::Generate(args) => generate::generate(&args),
        Command::Merge(args) => merge::merge(&args),
    })
}
