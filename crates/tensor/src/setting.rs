//! Settings as hints name them: by the flag in a program that has our flags, and otherwise by the option.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

static HAS_FLAGS: AtomicBool = AtomicBool::new(false);

/// Says that this program takes its settings from our flags.
pub fn name_flags() {
    HAS_FLAGS.store(true, Ordering::Relaxed);
}

/// A flag, and what stands for it in code.
#[derive(Clone, Copy, Debug)]
pub struct Setting(&'static str, &'static str);

#[allow(missing_docs)]
impl Setting {
    pub const MEMORY_LIMIT: Self = Self("--memory-limit", "DeviceOptions::memory_limit");
    pub const OFFLOAD_DIR: Self = Self("--offload-dir", "DeviceOptions::offload_dir");
    pub const OFFLOAD_LIMIT: Self = Self("--offload-limit", "DeviceOptions::offload_limit");
    pub const HOST_LIMIT: Self = Self("--host-limit", "DeviceOptions::host_limit");
    pub const DRY_RUN: Self = Self("--dry-run", "DeviceOptions::dry_run");
    pub const MICRO_BATCH: Self = Self("--micro-batch", "TrainerOptions::micro_batch");
    pub const EXACT: Self = Self("--exact", "TrainerOptions::exact(true)");
    pub const NO_EXACT: Self = Self("--no-exact", "TrainerOptions::exact(false)");
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if HAS_FLAGS.load(Ordering::Relaxed) {
            self.0
        } else {
            self.1
        })
    }
}
