//! The parts that PyTorch's wrappers add to the names of the module within them.

const WRAPPERS: [&str; 4] = [
    // `DataParallel`, `DistributedDataParallel` and `AveragedModel`.
    "module.",
    // `torch.compile`.
    "_orig_mod.",
    "_fsdp_wrapped_module.",
    "_checkpoint_wrapped_module.",
];

/// `AveragedModel`'s own count, which is no part of the model.
pub(super) const AVERAGED_COUNT: &str = "n_averaged";

/// `name` without any of them.
pub(super) fn bare(name: &str) -> String {
    let parts = name.split_inclusive('.');
    parts.filter(|part| !WRAPPERS.contains(part)).collect()
}

/// What follows `prefix` in `stored`, if only wrappers come between its parts.
pub(super) fn after<'a>(mut stored: &'a str, prefix: &str) -> Option<&'a str> {
    for part in prefix.split_inclusive('.') {
        stored = loop {
            let is_whole = |rest: &&str| part.ends_with('.') || rest.is_empty();
            match stored.strip_prefix(part).filter(is_whole) {
                Some(rest) => break rest,
                None => stored = WRAPPERS.iter().find_map(|it| stored.strip_prefix(it))?,
            }
        };
    }
    Some(stored)
}

/// Whether wrapping a module could turn its `name` into `stored`.
pub(super) fn wraps(stored: &str, name: &str) -> bool {
    after(stored, name) == Some("")
}
