//! What a run has left in its folder, for comparing with another's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Each file's content, by its path within a run's folder.
pub struct Outputs(BTreeMap<PathBuf, Vec<u8>>);

impl Outputs {
    /// Leaves out earlier runs, and all that tells of time and memory or of how often a run started.
    pub fn of(folder: &Path) -> Self {
        let (mut files, mut folders) = (BTreeMap::new(), vec![folder.to_owned()]);
        while let Some(next) = folders.pop() {
            for entry in fs::read_dir(next).unwrap().map(Result::unwrap) {
                let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
                if name.starts_with("earlier-") || name.starts_with("events.") {
                    continue;
                }
                if path.is_dir() {
                    folders.push(path);
                } else {
                    let content = comparable(&name, fs::read(&path).unwrap());
                    files.insert(path.strip_prefix(folder).unwrap().into(), content);
                }
            }
        }
        Self(files)
    }

    /// How many files' names end so.
    pub fn count(&self, ending: &str) -> usize {
        let names = self.0.keys().map(|path| path.to_string_lossy());
        names.filter(|name| name.ends_with(ending)).count()
    }

    /// Checks that the files are the same, and names one that is not.
    #[track_caller]
    pub fn assert_equals(&self, expected: &Self, context: &str) {
        for path in self.0.keys().chain(expected.0.keys()) {
            let [found, expected] = [self, expected].map(|files| files.0.get(path));
            let start = |bytes: &Vec<u8>| format!("{:.2000}", String::from_utf8_lossy(bytes));
            assert!(
                found == expected,
                "{} is {:?}, and should be {:?}\n{context}",
                path.display(),
                found.map(start),
                expected.map(start)
            );
        }
    }

    /// Checks that each weight file and picture is in one of the folder's `earlier-` folders, all together.
    #[track_caller]
    pub fn assert_kept_in(&self, folder: &Path) {
        let holds_all = |kept: PathBuf| {
            let is_work = |path: &&PathBuf| {
                (path.extension()).is_some_and(|kind| kind == "safetensors" || kind == "png")
            };
            let mut paths = self.0.keys().filter(is_work);
            paths.all(|path| fs::read(kept.join(path)).ok().as_ref() == self.0.get(path))
        };
        let mut kept = (1..4).map(|number| folder.join(format!("earlier-{number}")));
        assert!(kept.any(holds_all), "the earlier run is not whole");
    }
}

fn comparable(name: &str, bytes: Vec<u8>) -> Vec<u8> {
    let text = String::from_utf8_lossy(&bytes);
    let lines = match name {
        "loss_log.txt" => {
            let without_status = |line: &str| {
                let parts = line.split("  ").take_while(|part| !part.ends_with(" left"));
                Vec::from_iter(parts).join("  ")
            };
            let lines = text.lines().filter(|line| !line.starts_with("training on"));
            lines.map(without_status).collect()
        }
        "scalars.csv" => {
            let names = Vec::from_iter(text.lines().take(1).flat_map(|line| line.split(',')));
            let is_learnt = |name: &str| name != "time" && !name.starts_with("memory/");
            let learnt = |line: &str| {
                let cells = line.split(',').zip(&names);
                let cells = cells.filter(|(_, name)| is_learnt(name));
                Vec::from_iter(cells.map(|(cell, _)| cell)).join(",")
            };
            text.lines().map(learnt).collect()
        }
        "index.html" | "curves.html" => {
            let rows = text.lines().filter(|line| line.contains("<img"));
            Vec::from_iter(rows.map(String::from))
        }
        _ => return bytes,
    };
    lines.join("\n").into()
}
