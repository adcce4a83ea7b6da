//! The machine's own memory.

mod address_space;
mod cgroup;
mod exit;
pub(crate) mod hangup;
mod machine;
mod memory;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
mod pages;
mod process;

pub use address_space::check_address_space;
pub use exit::ExitWhenExhausted;
pub use machine::resident_memory;
pub use memory::{HostMemory, host_memory};
pub use pages::HostPages;
pub(crate) use pages::{HUGE_PAGE, page_size_under};
pub use process::{at_exit, divide_cores};
