//! A kill or an error at each file operation of a run that replaces an earlier one.

use std::fs;
use std::path::PathBuf;

use plimsoll_test_support::Outputs;
use plimsoll_test_support::faults::{Fault, Injector};

use crate::support::{CHECKPOINT, Workplace};

/// Three steps, each an epoch. The second has a periodic save under all three kinds of name.
const RUN: &str = "train --dataroot data --ngf 1 --ndf 1 --netG resnet_1blocks --netD pixel \
    --load_size 12 --crop_size 8 --threads 1 --num_threads 0 --memory-limit 64MiB --pool_size 1 \
    --n_epochs 1 --n_epochs_decay 2 --save_epoch_freq 2 --save_latest_freq 2 --save_by_iter \
    --print_freq 1 --display_freq 2";

fn folder(place: &Workplace) -> PathBuf {
    place.path("checkpoints/experiment_name")
}

/// An earlier run's files, and those of an unbroken run after it.
struct Scene {
    before: Workplace,
    earlier: Outputs,
    unbroken: Outputs,
}

impl Scene {
    fn new() -> Self {
        let [before, after] = [(); 2].map(|()| Workplace::with_pictures(1));
        before
            .run(&format!("{RUN} --seed 1 --steps 1 --no_html"))
            .succeeds();
        fs::remove_dir_all(folder(&before).join("log")).unwrap();
        after.run(RUN).succeeds();
        let [earlier, unbroken] = [&before, &after].map(|place| Outputs::of(&folder(place)));
        assert_eq!(
            [".safetensors", ".png"].map(|kind| unbroken.count(kind)),
            [15, 12]
        );
        Self {
            before,
            earlier,
            unbroken,
        }
    }

    fn start(&self) -> (Workplace, std::process::Command) {
        let place = Workplace::with_pictures(1).with_weights_in(&folder(&self.before));
        let command = place.command(RUN);
        (place, command)
    }

    fn check(&self, place: &Workplace, context: &str) {
        Outputs::of(&folder(place)).assert_equals(&self.unbroken, context);
        self.earlier.assert_kept_in(&folder(place));
    }
}

#[test]
fn after_a_kill_at_any_file_operation_resuming_gives_every_file_of_an_unbroken_run() {
    let scene = Scene::new();
    let earlier = fs::read(scene.before.path(CHECKPOINT)).unwrap();
    let operations = Injector::new(Fault::Kill).at_each_operation(
        || scene.start(),
        |place, killed| {
            assert_eq!(killed.status, None);
            let has_saved = fs::read(place.path(CHECKPOINT)).is_ok_and(|saved| saved != earlier);
            let flag = if has_saved { "--continue_train" } else { "" };
            let resumed = place.run(&format!("{RUN} {flag}")).succeeds();
            scene.check(place, &(killed.text + &resumed));
        },
    );
    assert!(operations > 100, "{operations}");
}

#[test]
fn any_one_file_operation_may_fail_once_training_has_begun() {
    let scene = Scene::new();
    Injector::new(Fault::Fail).at_each_operation(
        || scene.start(),
        |place, ending| match ending.text.contains("training on") {
            true => {
                let text = ending.succeeds();
                for lock in [".plimsoll.lock", "log/.plimsoll.lock"] {
                    let _ = fs::remove_file(folder(place).join(lock));
                }
                scene.check(place, &text);
            }
            false => ending.fails(1, "cannot write"),
        },
    );
}

#[test]
fn a_file_system_that_refuses_a_full_sync_still_takes_saves() {
    let scene = Scene::new();
    let (place, command) = scene.start();
    let text = Injector::new(Fault::Unsupported).run(command, 0).succeeds();
    scene.check(&place, &text);
}
