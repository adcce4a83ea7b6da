//! The length checks that make raw-pointer kernels safe to call.

/// The number of elements in `shape`. Panics if it cannot be represented.
#[track_caller]
pub fn elements(shape: &[usize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    let count = shape.iter().try_fold(1usize, |n, &d| n.checked_mul(d));
    count.expect("a shape has more elements than memory can address")
}

/// Panics unless `data` holds exactly the elements of `shape`.
#[track_caller]
pub fn dense(name: &str, data: &[f32], shape: &[usize]) {
    length(name, data.len(), shape);
}

/// Panics unless `found` is the number of elements in `shape`.
#[track_caller]
pub fn length(name: &str, found: usize, shape: &[usize]) {
    assert!(
        found == elements(shape),
        "{name} has {found} elements, which does not match its shape {shape:?}"
    );
}

/// Panics unless `scratch` holds at least `needed` elements.
#[track_caller]
pub fn scratch(scratch: &[f32], needed: usize) {
    let found = scratch.len();
    assert!(
        found >= needed,
        "scratch has {found} elements but needs {needed}"
    );
}

/// Panics unless every position of `shape`, laid out by `strides`, falls inside `data`.
#[track_caller]
pub fn strided(data: &[f32], shape: &[usize], strides: &[usize]) {
    reach(data.len(), shape, strides);
}

/// As [`strided`], for `found` elements of any type.
#[track_caller]
pub fn reach(found: usize, shape: &[usize], strides: &[usize]) {
    assert!(
        shape.len() == strides.len(),
        "strides {strides:?} do not match shape {shape:?}"
    );
    let reach = |last: usize, (&size, &stride): (&usize, &usize)| {
        last.saturating_add((size - 1).saturating_mul(stride))
    };
    assert!(
        shape.contains(&0) || shape.iter().zip(strides).fold(0, reach) < found,
        "shape {shape:?} with strides {strides:?} reaches past {found} elements"
    );
}
