//! CycleGAN (Zhu, Park, Isola and Efros, 2017): unpaired image-to-image translation.
#![forbid(unsafe_code)]

mod args;
mod demo;
mod files;
mod model;
mod networks;
mod pictures;
mod pool;
mod preprocess;
mod test;
mod train;

use std::process::ExitCode;

use plimsoll::program::{self, ExitWhenExhausted};

use crate::args::Command;

#[global_allocator]
static HEAP: ExitWhenExhausted = ExitWhenExhausted;

fn main() -> ExitCode {
    program::main(|| match Command::from_command_line() {
        Command::Train(args) => train::train(&args),
        Command::Test(args) => test::test(&args),
    })
}
