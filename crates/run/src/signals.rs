//! The signals that ask a run to save and stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// A flag that any of them sets.
pub(crate) fn watch() -> io::Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    // Handlers run in this order, so the first Ctrl-C still finds the flag unset.
    flag::register_conditional_shutdown(SIGINT, 1, Arc::clone(&is_interrupted))?;
    let watch = |signal| flag::register(signal, Arc::clone(&is_interrupted));
    watch(SIGINT)?;
    watch(SIGTERM)?;
    #[cfg(unix)]
    {
        // mpirun passes this one on, while on Ctrl-C it kills the ranks before they can save.
        watch(signal_hook::consts::SIGUSR1)?;
        if !plimsoll_alloc::ignores_hangups() {
            watch(signal_hook::consts::SIGHUP)?;
        }
    }
    Ok(is_interrupted)
}
