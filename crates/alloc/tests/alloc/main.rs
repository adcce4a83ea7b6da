//! The allocator, tested through its public interface.

#![allow(unsafe_code)]

mod behaviour;
mod model;
mod process;
mod recorded;
mod segments;
mod strict;
mod support;
mod threads;
