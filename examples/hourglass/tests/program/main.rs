//! Runs the `hourglass` program as a user would.

mod annotations;
mod keeping;
mod memory;
mod predicting;
mod pytorch;
mod real_data;
mod support;
mod training;
