//! Waiting for a file that cannot be read for now, as when a network drive drops out.

use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use plimsoll_tensor::{Error, Result, lock, notice};

const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// When the latest wait began. Files that fail together share it, or a batch would wait for each in turn.
static OUTAGE: Mutex<Option<Instant>> = Mutex::new(None);

/// Repeats `read` for as long as its error is the system's, up to [`PATIENCE`].
pub(super) fn patiently<T>(path: &Path, read: impl Fn() -> Result<T>) -> Result<T> {
    let mut start = None;
    loop {
        let cause = match read() {
            Err(Error::Io(cause)) => cause,
            outcome => {
                if start.is_some() {
                    lock(&OUTAGE).take_if(|latest| Some(*latest) == start);
                }
                return outcome;
            }
        };
        let start = *start.get_or_insert_with(|| {
            let mut outage = lock(&OUTAGE);
            outage.take_if(|start| start.elapsed() > 2 * PATIENCE);
            *outage.get_or_insert_with(|| {
                let path = path.display();
                notice!(warn, "cannot read {path}: {cause}; trying for {PATIENCE:?}");
                Instant::now()
            })
        });
        if start.elapsed() > PATIENCE {
            return Err(Error::Io(cause));
        }
        thread::sleep(PAUSE);
    }
}
