//! Finds pictures by the paths that annotation tools write.

use std::collections::HashSet;
use std::path::Path;

use super::Person;

/// Makes each person's path one within `folder`, where it can.
///
/// Tools on Windows write backslashes, and many start with folders of their own. Those are dropped only
/// if no picture is found with them, and if no two pictures then have one path.
pub fn locate(people: &mut [Person], folder: &Path) {
    let is_there = |path: &str| folder.join(path).is_file();
    for person in people.iter_mut() {
        if person.image.contains('\\') && !is_there(&person.image) {
            person.image = person.image.replace('\\', "/");
        }
    }
    let paths: HashSet<_> = people.iter().map(|person| person.image.as_str()).collect();
    let depth = paths.iter().map(|path| path.matches('/').count()).max();
    let found = (0..=depth.unwrap_or(0)).find(|&dropped| {
        let tails: HashSet<_> = paths.iter().map(|path| tail(path, dropped)).collect();
        tails.len() == paths.len() && tails.into_iter().any(is_there)
    });
    for person in people {
        person.image = tail(&person.image, found.unwrap_or(0)).into();
    }
}

fn tail(path: &str, dropped: usize) -> &str {
    path.splitn(dropped + 1, '/').last().unwrap_or(path)
}
