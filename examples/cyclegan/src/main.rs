//! Image-to-image translation: CycleGAN (Zhu, Park, Isola and Efros, 2017) from unpaired pictures,
//! and pix2pix (Isola, Zhu, Zhou and Efros, 2017) from pairs.
#![forbid(unsafe_code)]

mod adversarial;
mod args;
mod cycle_gan;
mod demo;
mod files;
mod learner;
mod networks;
mod pictures;
mod pix2pix;
mod preprocess;
mod test;
mod train;

use std::process::ExitCode;

use plimsoll::program::{self, ExitWhenExhausted};

use crate::args::Command;

#[global_allocator]
static HEAP: ExitWhenExhausted = ExitWhenExhausted;

fn main() -> ExitCode {
    program::main(|| match Command::from_command_line()? {
        Command::Train(args) => train::train(&args),
        Command::Test(args) => test::test(&args),
    })
}
