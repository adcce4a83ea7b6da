//! The `plimsoll` tool.
#![forbid(unsafe_code)]

mod doctor;
mod replay;
mod self_test;

use std::process::ExitCode;

use clap::Parser;
use plimsoll::DeviceKind;
use plimsoll::program::{self, ExitWhenExhausted};

#[global_allocator]
static HEAP: ExitWhenExhausted = ExitWhenExhausted;

/// Tools for the Plimsoll training framework
#[derive(Parser)]
#[command(name = "plimsoll", version)]
enum Command {
    /// List the devices, their free memory and the libraries found, and how to get missing ones
    Doctor {
        /// Also check every op against the CPU, then run out of memory and recover. On a GPU this
        /// takes all the free memory for a moment
        #[arg(long)]
        self_test: bool,
        /// The device to test: auto, cpu, cuda or cuda:N
        #[arg(long, default_value = "auto", requires = "self_test")]
        device: DeviceKind,
    },
    /// Compare allocators on a trace of allocations. It counts bytes, and needs no real memory
    Replay(replay::Args),
}

fn main() -> ExitCode {
    program::main(|| match Command::parse() {
        Command::Replay(args) => replay::run(&args),
        Command::Doctor { self_test, device } => {
            let health = doctor::examine();
            match (self_test, device) {
                (false, _) => health,
                // A pass on the CPU must not hide a GPU that cannot be used.
                (true, DeviceKind::Auto) => self_test::run(device).and(health),
                (true, _) => self_test::run(device),
            }
        }
    })
}
