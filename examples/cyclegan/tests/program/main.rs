//! The `cyclegan` program, run as a user runs it.

mod bad_input;
#[cfg(target_os = "linux")]
mod crashes;
mod keeping;
mod memory;
#[cfg(target_os = "linux")]
mod neighbours;
mod options;
mod pix2pix;
mod pytorch;
mod resuming;
mod support;
mod translating;
