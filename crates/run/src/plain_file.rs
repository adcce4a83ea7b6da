//! What a report may replace.

use std::fs;
use std::path::Path;

use plimsoll_nn::WeightFile;
use plimsoll_tensor::{Error, Result};

/// For a summary or a trace, which must not replace weights that the program never named.
pub(crate) fn check_holds_no_weights(path: &Path) -> Result<()> {
    if is_plain(path) && WeightFile::open(path).is_ok() {
        let cause = "holds weights, which this report would replace";
        return Err(Error::bad_file(path, cause));
    }
    Ok(())
}

/// Whether it is no pipe or device, and no standard stream that has been redirected to a file.
pub(crate) fn is_plain(path: &Path) -> bool {
    let streams = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    !streams.iter().any(|stream| path.starts_with(stream))
        && fs::metadata(path).map_or(true, |found| found.is_file() || found.is_dir())
}
