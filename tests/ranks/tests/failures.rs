use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, thread};

use plimsoll_test_support::Ending;

use crate::launch::{CHECKPOINT, Site, training};

/// Starts two ranks, and once they have a checkpoint sends a signal to the second.
fn signal_rank_1(site: &Site, signal: &str) -> Ending {
    fs::write(site.path("note-id"), "echo $$ > id; exec \"$@\"").unwrap();
    let mut lines = training("--batch-size 2 --save-latest-freq 4 --no-html", &["", ""]);
    lines[1].insert_str(0, "sh note-id ");
    let mut job: Child = site.start(&lines);
    while !site.path(CHECKPOINT).exists() && job.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    let send = format!("kill -s {signal} $(cat id)");
    let sent = Command::new("sh")
        .args(["-c", &send])
        .current_dir(site.path(""))
        .status();
    assert!(sent.unwrap().success());
    job.wait_with_output().unwrap().into()
}

fn assert_resumes(site: &Site) {
    let text = site
        .train("--steps 1 --continue-train", &["", ""])
        .succeeds();
    assert!(text.contains("resumed from"), "{text}");
}

#[test]
fn a_rank_that_cannot_fit_stops_all_with_the_cause() {
    let site = Site::new();
    site.train("--steps 1 --batch-size 2", &["", ""]).succeeds();
    let saved = fs::read(site.path(CHECKPOINT)).unwrap();
    let flags = "--continue-train --load-size 160 --crop-size 160";
    let ending = site.train(flags, &["", "--memory-limit 1MiB"]);
    ending.fails(3, "rank 1: step 2 does not fit");
    assert!(ending.text.contains("would do"), "{}", ending.text);
    assert!(fs::read(site.path(CHECKPOINT)).unwrap() == saved);
    assert_resumes(&site);
}

#[test]
fn a_killed_rank_stops_all_and_the_checkpoint_resumes() {
    let site = Site::new();
    let Ending { status, text } = signal_rank_1(&site, "KILL");
    assert!(
        status != Some(0) && text.contains("rank 1") && text.contains("signal 9"),
        "{text}"
    );
    assert_resumes(&site);
}

/// `mpirun` does not notice this, as `srun` by default does not act on a killed rank.
#[test]
fn a_silent_rank_stops_all_at_the_default_time_out_without_the_launchers_help() {
    let site = Site::new();
    signal_rank_1(&site, "STOP").fails(1, "rank 1 has given no sign of life for 14 s");
    assert_resumes(&site);
}

#[test]
fn an_interrupt_of_one_rank_makes_all_save_and_stop() {
    for signal in ["INT", "USR1"] {
        let site = Site::new();
        signal_rank_1(&site, signal).fails(1, "interrupted");
        assert!(!site.summary()["steps"].as_array().unwrap().is_empty());
    }
}

#[test]
fn a_failure_outside_a_step_stops_all() {
    let site = Site::new();
    let ending = site.train("", &["", "--dataroot missing"]);
    ending.fails(2, "rank 1: missing");
    fs::create_dir_all(site.path(CHECKPOINT)).unwrap();
    let ending = site.train("--batch-size 2 --save-latest-freq 2", &["", ""]);
    ending.fails(1, "cannot write");
}

#[test]
fn ranks_with_different_flags_are_refused() {
    let ending = Site::new().train("", &["--batch-size 2", "--batch-size 3"]);
    ending.fails(2, "rank 1 is at step 1 (batch 3");
}

#[test]
fn ranks_with_different_seeds_for_their_data_are_refused() {
    let ending = Site::new().train("--steps 1 --batch-size 2", &["--seed 4", "--seed 5"]);
    ending.fails(2, "on batch 0 of epoch 1 with seed 5");
}

#[test]
fn under_an_unknown_launcher_only_the_first_copy_trains() {
    let train = |variables: &str| {
        let site = Site::new();
        let ending = site.run(&[format!(
            "env {variables} {}",
            training("--steps 1", &[""])[0]
        )]);
        assert_eq!(site.path("checkpoints").exists(), ending.status == Some(0));
        ending
    };
    for name in ["PMIX_RANK", "PALS_RANKID", "SLURM_PROCID", "RANK"] {
        train(&format!("{name}=1 WORLD_SIZE=2")).fails(2, &format!("{name} is 1"));
    }
    train("PMIX_RANK=0 RANK=1").succeeds();
    train("PMIX_RANK=1 PLIMSOLL_RANKS=independent").succeeds();
}
