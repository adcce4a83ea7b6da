//! The limit follows what is free, which a file stands for. With `PLIMSOLL_TEST_FULL_SIZE` set these
//! run the published model in 2 GiB.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use plimsoll_test_support::memory::{MIB, peak_resident, resident};

use crate::support::{Ending, Workplace, training};

struct Scale {
    model: &'static str,
    /// What a run needs more than half of.
    shared: usize,
    squeezed: usize,
}

fn scale() -> Scale {
    match env::var_os("PLIMSOLL_TEST_FULL_SIZE") {
        Some(_) => Scale {
            model: "--ngf 64 --ndf 64 --netG resnet_9blocks",
            shared: 2048 * MIB,
            squeezed: 300 * MIB,
        },
        None => Scale {
            model: "--ngf 8",
            shared: 200 * MIB,
            squeezed: 80 * MIB,
        },
    }
}

fn train(place: &Workplace, steps: usize) -> Command {
    let flags = "--load_size 256 --crop_size 256 --print_freq 1 --no_html";
    let mut command = place.command(&training(&format!(
        "{} {flags} --steps {steps}",
        scale().model
    )));
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

fn start_within(place: &Workplace, bytes: usize, steps: usize) -> Child {
    allow(place, bytes);
    train(place, steps)
        .env("PLIMSOLL_MEMORY_FILE", "free")
        .spawn()
        .unwrap()
}

fn allow(place: &Workplace, bytes: usize) {
    fs::write(place.path("free"), format!("{bytes}\n")).unwrap();
}

#[test]
fn a_squeezed_run_gives_memory_back_takes_it_again_and_learns_the_same() {
    let ([calm, place], squeezed) = (
        [(); 2].map(|()| Workplace::with_pictures(9)),
        scale().squeezed,
    );
    Ending::from(train(&calm, 8).output().unwrap()).succeeds();

    let mut child = start_within(&place, 2048 * MIB, 8);
    let (mut held, mut text) = (Vec::new(), String::new());
    for line in BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap)
    {
        if line.contains("cycle_A") {
            held.push(resident(child.id())[0]);
            match held.len() {
                2 => allow(&place, squeezed),
                5 => allow(&place, 2048 * MIB),
                _ => {}
            }
        }
        text += &line;
    }
    assert!(child.wait().unwrap().success(), "{text}");
    let steps = &place.summary()["steps"];
    for (step, held) in held.iter().enumerate() {
        println!(
            "step {}: {} MiB, {} s",
            step + 1,
            held / MIB,
            steps[step]["seconds"]
        );
    }
    assert!(
        held[1] > squeezed * 3 / 2 && held[3].max(held[4]) <= squeezed,
        "{held:?}"
    );
    assert!(held[7] > squeezed * 3 / 2, "{held:?}");
    assert!(steps[3]["offloaded_bytes"] != 0 && steps[7]["offloaded_bytes"] == 0);
    assert!(
        text.contains("the limit falls") && text.contains("the limit rises"),
        "{text}"
    );
    assert!(place.saved(|_| true) == calm.saved(|_| true));
}

#[test]
fn two_runs_that_would_not_fit_together_both_finish_in_what_they_share() {
    let ([calm, places @ ..], shared) = (
        [(); 3].map(|()| Workplace::with_pictures(4)),
        scale().shared,
    );
    let wanted = peak_resident(&mut train(&calm, 3));
    assert!(wanted > shared * 3 / 5, "{wanted}");

    let mut runs = places
        .each_ref()
        .map(|place| start_within(place, shared, 3));
    let mut most = 0;
    while runs.iter_mut().any(|run| run.try_wait().unwrap().is_none()) {
        let held = runs.each_ref().map(|run| resident(run.id())[0]);
        most = most.max(held[0] + held[1]);
        allow(&places[0], shared.saturating_sub(held[1]));
        allow(&places[1], shared.saturating_sub(held[0]));
        thread::sleep(Duration::from_millis(1));
    }
    println!("alone {} MiB, together {} MiB", wanted / MIB, most / MIB);
    for (run, place) in runs.into_iter().zip(&places) {
        Ending::from(run.wait_with_output().unwrap()).succeeds();
        assert!(place.saved(|_| true) == calm.saved(|_| true));
    }
    assert!(most <= shared, "{most}");
}

#[test]
fn a_job_stays_within_what_it_asked_of_slurm_whatever_its_own_limit() {
    let place = Workplace::with_pictures(1);
    let mut command = train(&place, 1);
    command
        .args(["--memory-limit", "1GiB"])
        .env("SLURM_MEM_PER_NODE", "130");
    assert!(peak_resident(&mut command) <= 130 * MIB);
}

#[test]
fn a_memory_file_that_cannot_be_followed_is_named() {
    let place = Workplace::with_pictures(1);
    fs::write(place.path("words"), "plenty").unwrap();
    for (name, cause) in [
        ("absent", "absent: No such file"),
        ("words", "'plenty' is not"),
    ] {
        let output = train(&place, 1).env("PLIMSOLL_MEMORY_FILE", name).output();
        Ending::from(output.unwrap()).fails(2, cause);
    }
}
