//! NCCL's path, on stand-in cards.

use std::{env, fs};

use crate::cyclegan::DIFFER;
use crate::launch::{CHECKPOINT, Site, training};

const ON_CARDS: &str = "--device cuda --precision f32 --batch-size 3 --no-html";

fn machine(cards: usize, libraries: &[&str]) -> Site {
    let built = env::var("STAND_IN").expect("STAND_IN is not set; run `.ci/run mpi`");
    let folders = ["driver", "nvrtc13", "cublas", "cudnn"]
        .iter()
        .chain(libraries);
    let folders = Vec::from_iter(folders.map(|name| format!("{built}/{name}")));
    let mut site = Site::new();
    site.variables = vec![
        ("PLIMSOLL_CUDA_PATH", folders.join(":")),
        ("PLIMSOLL_CACHE_DIR", format!("{built}/cache")),
        ("STAND_IN_CARDS", cards.to_string()),
        ("STAND_IN_PAGE_KIB", "4".into()),
    ];
    site
}

#[test]
fn two_cards_give_one_cards_gradients_also_when_one_offloads() {
    let (alone, site) = (machine(1, &[]), machine(2, &["nccl"]));
    alone
        .train(&format!("{ON_CARDS} --steps 1"), &[""])
        .succeeds();
    let own = ["--device auto", "--memory-limit 1MiB"];
    site.train(&format!("{ON_CARDS} --steps 1"), &own)
        .succeeds();
    site.assert_step_is_that_of(&alone);
    assert_eq!(site.summary()["device"], "cuda:0");

    let text = site
        .train(&format!("{ON_CARDS} --steps 3 --continue-train"), &own)
        .succeeds();
    assert!(!text.contains(DIFFER), "{text}");
}

#[test]
fn an_error_inside_nccl_stops_all_and_the_steps_before_it_are_saved() {
    let site = machine(2, &["nccl"]);
    fs::write(
        site.path("failing"),
        "STAND_IN_FAIL='ncclAllReduce 25 1 2' exec \"$@\"",
    )
    .unwrap();
    let mut lines = training(ON_CARDS, &["", ""]);
    lines[1].insert_str(0, "sh failing ");
    let ending = site.run(&lines);
    ending.fails(1, "NCCL stopped: another rank has failed");
    assert!(
        ending.text.contains("rank 1: NCCL stopped: the network"),
        "{}",
        ending.text
    );
    assert!(site.path(CHECKPOINT).exists());
}

#[test]
fn ranks_that_stay_inside_nccl_are_ended_with_the_cause() {
    let mut site = machine(2, &["nccl"]);
    site.variables.push(("PLIMSOLL_RANK_TIMEOUT", "4".into()));
    let script = "STAND_IN_FAIL='ncclAllReduce 5 1 2' STAND_IN_NCCL_TELLS_PEERS=0 exec \"$@\"";
    fs::write(site.path("failing"), script).unwrap();
    let mut lines = training(ON_CARDS, &["", ""]);
    lines[1].insert_str(0, "sh failing ");
    let ending = site.run(&lines);
    for words in [
        "rank 1: NCCL stopped: the network",
        "error: NCCL has not finished",
    ] {
        assert!(
            ending.status == Some(1) && ending.text.contains(words),
            "{}",
            ending.text
        );
    }
}

#[test]
fn a_machine_that_does_not_suit_is_refused_with_the_cause() {
    let fails = |site: Site, own: &str, status, words| {
        site.train(ON_CARDS, &["", own]).fails(status, words)
    };
    fails(machine(2, &[]), "", 2, "pip install nvidia-nccl");
    fails(machine(1, &["nccl"]), "", 1, "two ranks share one GPU");
    fails(machine(2, &["nccl"]), "--device cpu", 2, "in f32 on cpu");
}
