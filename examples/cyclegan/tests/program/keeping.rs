//! Nothing that a run has learnt is overwritten, relabelled or left unsaved.

use std::fs;
use std::process::Command;

use plimsoll_test_support::{Outputs, Running};

use crate::support::{CHECKPOINT, TINY, Workplace, training};

const FOLDER: &str = "checkpoints/experiment_name";
const ENDLESS: &str = "--n_epochs 1000000 --print_freq 1 --save_epoch_freq 0 --no_html";

fn steps_saved(place: &Workplace) -> u64 {
    let file = plimsoll::WeightFile::open(place.path(CHECKPOINT)).unwrap();
    let trainer: serde_json::Value =
        serde_json::from_str(file.metadata("trainer").unwrap()).unwrap();
    trainer["steps"].as_u64().unwrap()
}

fn once_training(command: Command) -> Running {
    let mut running = Running::start(command);
    running.wait_for("cycle_A");
    running
}

#[test]
fn a_run_that_is_resumed_after_others_were_killed_unsaved_has_its_own_curves() {
    let place = Workplace::with_pictures(1);
    let curves = || fs::read_to_string(place.path(FOLDER).join("log/scalars.csv")).unwrap();
    place.train("--steps 2").succeeds();
    let own = curves();
    for seed in 1..=2 {
        let mut running =
            once_training(place.command(&training(&format!("{ENDLESS} --seed {seed}"))));
        running.wait_for("cycle_A");
        drop(running);
        assert!(!curves().starts_with(&own));
    }
    place.train("--continue_train --steps 1").succeeds();
    assert!(curves().starts_with(&own) && curves().len() > own.len());

    place.train("--steps 2 --seed 3").succeeds();
    let own = curves();
    place
        .train("--continue_train --steps 1 --seed 3")
        .succeeds();
    assert!(curves().starts_with(&own));
}

#[test]
fn a_run_that_starts_again_or_goes_back_keeps_what_it_would_overwrite() {
    let (place, flags) = (Workplace::with_pictures(1), "--save_epoch_freq 1 --steps");
    let folder = place.path(FOLDER);
    place.train(&format!("{flags} 3")).succeeds();
    let first = Outputs::of(&folder);
    place.train("--memory-limit 16KiB").fails(3, "");
    Outputs::of(&folder).assert_equals(&first, "a run that cannot start");
    // With --dataroot forgotten.
    let again = format!("train --name experiment_name {TINY} --batch-size 1 --steps 0");
    assert!(
        place
            .run(&again)
            .succeeds()
            .contains("holds an earlier run")
    );
    first.assert_kept_in(&folder);

    place.train(&format!("{flags} 3 --seed 1")).succeeds();
    let names = [
        "latest_net_G_A",
        "latest_checkpoint",
        "2_net_D_B",
        "3_checkpoint",
    ];
    let read = |within: &str| {
        names.map(|name| fs::read(folder.join(format!("{within}{name}.safetensors"))).unwrap())
    };
    let (before, curves) = (read(""), fs::read(folder.join("log/scalars.csv")).unwrap());
    place
        .train(&format!("{flags} 1 --continue_train --epoch 1 --lr 0.1"))
        .succeeds();
    assert!(read("earlier-3/") == before && folder.join("1_checkpoint.safetensors").exists());
    assert_eq!(
        fs::read(folder.join("log/scalars.earlier-1.csv")).unwrap(),
        curves
    );

    place
        .train(&format!("{flags} 1 --continue_train"))
        .succeeds();
    assert!(!folder.join("earlier-4").exists());
    place
        .train(&format!("{flags} 1 --continue_train --epoch_count 1"))
        .succeeds();
    assert!(folder.join("earlier-4/1_net_G_A.safetensors").exists());
}

#[test]
fn a_second_run_of_one_name_is_refused_until_the_first_is_killed() {
    let place = Workplace::with_pictures(1);
    let first = once_training(place.command(&training(ENDLESS)));
    for flags in ["", "--continue_train", "--log-dir elsewhere"] {
        place.train(flags).fails(2, "another run is writing here");
    }
    assert!(!place.path("summary.json").exists());
    place.train("--name other --steps 0").succeeds();
    place.train("--name new/. --steps 0").succeeds();
    drop(first);
    place.train("--steps 0").succeeds();
}

#[test]
fn outputs_that_cannot_be_written_or_would_replace_something_are_refused_before_work() {
    let place = Workplace::with_pictures(1);
    place.train("--steps 0").succeeds();
    let before = Outputs::of(&place.path(""));
    for (flags, status, words) in [
        ("--summary data/trainA/000.png", 2, "is a picture"),
        (&format!("--trace {CHECKPOINT}"), 2, "holds weights"),
        ("--trace ./summary.json", 2, "two outputs"),
        ("--trace data", 1, "cannot write"),
        ("--summary summary.json/x", 1, "cannot write"),
    ] {
        place.train(flags).fails(status, words);
        Outputs::of(&place.path("")).assert_equals(&before, flags);
    }
    let test = "test --model test --model_suffix _A --dataroot data --results_dir data";
    place.run(test).succeeds();
    place.run(test).fails(2, "is among the inputs");
}

#[test]
#[cfg(target_os = "linux")]
fn a_hangup_saves_and_stops_unless_it_is_ignored() {
    let place = Workplace::with_pictures(1);
    // The tests themselves may be running under nohup.
    let setup = r#"exec env --default-signal=HUP "$0" "$@""#;
    let running = once_training(place.command_after(setup, &training(ENDLESS)));
    running.signal("HUP");
    running.finish().fails(1, "interrupted");
    assert!(steps_saved(&place) > 0);

    let flags = training(&format!("{ENDLESS} --steps 20"));
    let running = once_training(place.command_after("trap '' HUP", &flags));
    running.signal("HUP");
    running.finish().succeeds();
    assert_eq!(steps_saved(&place), 20);
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_whose_terminal_closes_under_its_progress_bar_saves() {
    let place = Workplace::with_pictures(1);
    // Killing `script` closes the terminal that it gave the run.
    let setup = r#"exec env --default-signal=HUP script -qfc "exec '$0' $*" /dev/null >&2"#;
    let mut command = place.command_after(setup, &training(ENDLESS));
    command
        .env("TERM", "xterm")
        .stdin(std::process::Stdio::null());
    drop(once_training(command));
    let mut looks = 0..600;
    while !place.path("summary.json").exists() && looks.next().is_some() {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert!(steps_saved(&place) > 0);
}

#[test]
fn a_save_that_keeps_failing_is_tried_again_and_only_the_last_is_fatal() {
    let place = Workplace::with_pictures(1);
    let obstacle = place.path(FOLDER).join("latest_net_D_B.safetensors");
    fs::create_dir_all(&obstacle).unwrap();
    let ending = place.train("--steps 9 --save_latest_freq 0 --save_epoch_freq 5");
    ending.fails(1, "latest_net_D_B");
    let saves = ending
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("saved "));
    let mut steps = Vec::from_iter(saves.filter_map(|line| line.rsplit(' ').next()));
    steps.dedup();
    assert_eq!(steps, ["5", "6", "7", "9"]);

    fs::remove_dir(&obstacle).unwrap();
    place
        .train("--continue_train --n_epochs 9 --n_epochs_decay 0")
        .succeeds();
    assert!(obstacle.is_file());
}

#[test]
fn pictures_that_vanish_are_waited_for_and_if_they_stay_away_the_run_saves_and_stops() {
    let [place, undisturbed] = [(); 2].map(|()| Workplace::with_pictures(3));
    let [folder, away] = ["data/trainA", "away"].map(|name| place.path(name));
    let flags = format!("{ENDLESS} --batch_size 3");
    let mut running = once_training(place.command(&training(&flags)));
    fs::rename(&folder, &away).unwrap();
    running.wait_for("cannot read");
    fs::rename(&away, &folder).unwrap();
    (0..2).for_each(|_| running.wait_for("cycle_A"));
    fs::rename(&folder, &away).unwrap();
    running.finish().fails(1, "trainA");

    let steps = steps_saved(&place);
    undisturbed
        .train(&format!("{flags} --steps {steps}"))
        .succeeds();
    assert!(steps >= 3 && place.saved(|_| true) == undisturbed.saved(|_| true));
}

#[test]
fn changed_pictures_are_named_and_swapped_sides_are_refused() {
    let place = Workplace::with_pictures(3);
    let resume = |flags: &str| place.train(&format!("--continue_train --steps 1 {flags}"));
    place.train("--steps 1").succeeds();
    let rename = |from, to| fs::rename(place.path(from), place.path(to)).unwrap();
    rename("data", "moved");
    assert!(!resume("--dataroot moved").succeeds().contains("changed"));
    rename("moved", "data");
    place.add_picture("data/trainB/001.png", 40, 44, 77);
    let text = resume("").succeeds();
    assert!(
        text.contains("side B has changed") && !text.contains("side A"),
        "{text}"
    );

    let saved = Outputs::of(&place.path(FOLDER));
    let swapped = "side A now has the pictures that were its side B";
    resume("--direction BtoA").fails(2, swapped);
    rename("data/trainA", "data/spare");
    rename("data/trainB", "data/trainA");
    rename("data/spare", "data/trainB");
    place.add_picture("data/trainA/new.png", 40, 44, 78);
    resume("").fails(2, swapped);
    let forgetful = format!("train --name experiment_name --continue_train {TINY} --netD basic");
    place
        .run(&forgetful)
        .fails(2, "where the data now has the demonstration's");
    Outputs::of(&place.path(FOLDER)).assert_equals(&saved, "refused runs");
    resume("--direction BtoA").succeeds();
}

/// The first release saved the file after two of these epochs, and it must never be made again.
#[test]
fn a_checkpoint_of_format_1_resumes_and_gives_back_the_files_that_follow_from_it() {
    let place = Workplace::with_pictures(1).with_weights_in(&crate::support::fixture("format-1"));
    let flags = "--ngf 1 --ndf 1 --netG resnet_1blocks --netD pixel --load_size 12 --crop_size 8 \
                 --pool_size 1 --save_epoch_freq 2 --continue_train --steps 1";
    let text = place.train(flags).succeeds();
    assert!(
        !text.contains("is now") && !text.contains("changed"),
        "{text}"
    );
    assert_eq!(steps_saved(&place), 3);
    assert!(place.path(FOLDER).join("2_net_G_A.safetensors").exists());
}
