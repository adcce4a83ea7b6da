//! The stacked hourglass (Newell, Yang and Deng, 2016): finds the joints of a person in a picture.
#![forbid(unsafe_code)]

mod annotations;
mod args;
mod augment;
mod demo;
mod draw;
mod eval;
mod folder;
mod heatmaps;
mod keypoints;
mod model;
mod network;
mod people;
mod precision;
mod predict;
mod score;
mod setup;
mod skeleton;
mod train;
mod view;
mod weights;

use std::process::ExitCode;

use plimsoll::program::{self, ExitWhenExhausted};

use crate::args::Command;

#[global_allocator]
static HEAP: ExitWhenExhausted = ExitWhenExhausted;

fn main() -> ExitCode {
    program::main(|| match Command::from_command_line()? {
        Command::Train(args) => train::train(&args),
        Command::Eval(args) => eval::eval(&args),
        Command::Predict(args) => predict::predict(&args),
    })
}
