//! The `cyclegan` program, run as a user runs it.

mod bad_input;
mod memory;
mod options;
mod pix2pix;
mod pytorch;
mod resuming;
mod support;
mod translating;
