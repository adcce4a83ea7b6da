//! Starts ranks, and reads what they leave.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use plimsoll::{Rank, WeightFile};
use plimsoll_test_support::{Ending, relative_error};
use serde_json::Value;
use tempfile::TempDir;

pub const CHECKPOINT: &str = "checkpoints/demo/latest_checkpoint.safetensors";
/// With no momentum, Adam's first moment is the gradient itself.
const TRAIN: &str = "train --ngf 8 --ndf 8 --pool-size 0 --dropout --beta1 0 --lr 0.0002 --threads 1 \
                     --device cpu --memory-limit 64MiB --summary summary.json";

/// A folder in which to run jobs, with the variables that their ranks get.
pub struct Site {
    folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

impl Site {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// One rank for each line of words. A single one runs without `mpirun`.
    pub fn start(&self, lines: &[String]) -> Child {
        let mut words = Vec::new();
        if lines.len() > 1 {
            let options = "mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader \
                           --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 --timeout 120";
            words.extend(options.split_whitespace());
        }
        for (rank, line) in lines.iter().enumerate() {
            words.extend([":"].iter().filter(|_| rank > 0));
            words.extend(["-n", "1"].iter().filter(|_| lines.len() > 1));
            words.extend(line.split_whitespace());
        }
        // The programs are found by name, so that no path has to survive being split into words.
        let tests = env::current_exe().unwrap().parent().unwrap().to_owned();
        let folders = [tests.join(".."), tests];
        let path = env::var_os("PATH").unwrap();
        Command::new(words[0])
            .args(&words[1..])
            .current_dir(self.path(""))
            .env(
                "PATH",
                env::join_paths(folders.into_iter().chain(env::split_paths(&path))).unwrap(),
            )
            .env("OMPI_MCA_orte_tmpdir_base", self.path(""))
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub fn run(&self, lines: &[String]) -> Ending {
        self.start(lines).wait_with_output().unwrap().into()
    }

    /// Trains a small CycleGAN on one rank for each of `own`, which are that rank's further flags.
    pub fn train(&self, flags: &str, own: &[&str]) -> Ending {
        self.run(&training(flags, own))
    }

    pub fn summary(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("summary.json")).unwrap()).unwrap()
    }

    /// Those of the last step before the checkpoint.
    fn gradients(&self, optimizer: usize) -> Vec<f32> {
        let file = WeightFile::open(self.path(CHECKPOINT)).unwrap();
        let start = format!("optimizer.{optimizer}.");
        let names = file
            .names()
            .filter(|name| name.starts_with(&start) && name.ends_with(".mean"));
        names.flat_map(|name| file.read(name).unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_step_is_that_of(&self, alone: &Self) {
        for optimizer in 0..2 {
            let error = relative_error(&self.gradients(optimizer), &alone.gradients(optimizer));
            assert!(error < 1e-4, "optimizer {optimizer}: {error}");
        }
        let [ours, theirs] = [self, alone].map(|site| site.summary()["steps"][0]["losses"].take());
        for (name, expected) in theirs.as_object().unwrap() {
            let ratio = ours[name].as_f64().unwrap() / expected.as_f64().unwrap();
            assert!((ratio - 1.0).abs() < 1e-4, "{name}: {ratio}");
        }
    }
}

pub fn training(flags: &str, own: &[&str]) -> Vec<String> {
    Vec::from_iter(
        own.iter()
            .map(|own| format!("cyclegan {TRAIN} {flags} {own}")),
    )
}

/// In a test, runs that test again on `count` ranks, where this gives `None`.
pub fn rerun_on(site: &Site, count: usize) -> Option<Ending> {
    if env::var_os(INSIDE).is_some() {
        return None;
    }
    let (program, thread) = (env::current_exe().unwrap(), thread::current());
    let (program, test) = (
        program.file_name().unwrap().display(),
        thread.name().unwrap(),
    );
    let line = format!("env {INSIDE}=1 {program} --exact {test} --nocapture");
    Some(site.run(&vec![line; count]))
}

const INSIDE: &str = "PLIMSOLL_TEST_INSIDE_RANK";

/// Runs `body` alone and on `count` ranks. These must all give the same bits, close to the lone ones.
/// Returns what the ranks printed.
pub fn ranks_match_one(
    count: usize,
    body: impl FnOnce() -> plimsoll::Result<Vec<f32>>,
) -> Option<String> {
    let name = |rank: usize| PathBuf::from(format!("rank{rank}.json"));
    let [alone, together] = [Site::new(), Site::new()];
    let Some(ending) = rerun_on(&alone, 1) else {
        let bits = Vec::from_iter(body().unwrap().into_iter().map(f32::to_bits));
        fs::write(
            name(Rank::current().number),
            serde_json::to_vec(&bits).unwrap(),
        )
        .unwrap();
        return None;
    };
    ending.succeeds();
    let text = rerun_on(&together, count)?.succeeds();
    let read = |folder: &Path, rank| -> Vec<u32> {
        serde_json::from_slice(&fs::read(folder.join(name(rank))).unwrap()).unwrap()
    };
    let [expected, first] = [&alone, &together].map(|site| read(&site.path(""), 0));
    assert!((1..count).all(|rank| read(&together.path(""), rank) == first));
    assert_eq!(first.len(), expected.len());
    for (place, pair) in first.into_iter().zip(expected).enumerate() {
        let [actual, expected] = <[u32; 2]>::from(pair).map(f32::from_bits);
        let is_close = (actual - expected).abs() <= 1e-4 * expected.abs().max(0.1);
        assert!(is_close, "number {place} is {actual}, not {expected}");
    }
    Some(text)
}
