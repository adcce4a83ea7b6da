//! What every training program needs round its loop: flags, a progress bar, Ctrl-C, a summary and
//! a page of pictures.

mod args;
mod console;
mod gallery;
mod run;
mod summary;

pub use args::RunArgs;
pub use console::main;
pub use gallery::Gallery;
pub use plimsoll_alloc::ExitWhenExhausted;
pub use run::Run;
