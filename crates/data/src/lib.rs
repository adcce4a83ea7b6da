//! Plimsoll's data sets, image transforms and prefetching loader.
