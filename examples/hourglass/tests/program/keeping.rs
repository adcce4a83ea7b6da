//! Nothing that a run has learnt or reads is overwritten, relabelled or left unsaved.

use std::fs;

use plimsoll_test_support::{Outputs, Running};

use crate::support::{DATA, TINY, Workplace, coco};

#[test]
fn no_output_may_be_an_input() {
    let place = Workplace::with_weights_for(&coco(2));
    place.write("scored/keypoints.json", place.read("people.json"));
    let before = Outputs::of(&place.path(""));
    let (weights, input) = ("--weights out/model.safetensors", "is an input");
    for (words, cause) in [
        (
            format!("eval {weights} {DATA} --trace ./people.json"),
            input,
        ),
        (
            format!("eval {weights} --images images --annotations summary.json"),
            input,
        ),
        (
            format!(
                "eval {weights} --images images --annotations scored/keypoints.json --out scored"
            ),
            input,
        ),
        (
            format!("eval {weights} {DATA} --trace out/checkpoint.safetensors"),
            "holds weights",
        ),
        (
            format!("train --out out {DATA} --trace images/../people.json"),
            input,
        ),
        (
            format!("predict {weights} --out out --heatmaps out/model.safetensors images"),
            input,
        ),
        (
            format!("predict {weights} --out out --heatmaps images/0.png images"),
            "is a picture",
        ),
    ] {
        let summary = place.read("summary.json");
        place.write("summary.json", place.read("people.json"));
        place.run(&words).fails(2, cause);
        assert_eq!(place.read("summary.json"), place.read("people.json"));
        place.write("summary.json", summary);
        Outputs::of(&place.path("")).assert_equals(&before, &words);
    }
}

#[test]
fn a_second_prediction_keeps_the_keypoints_of_the_first() {
    let place = Workplace::with_weights_for(&coco(2));
    let predict = |picture| {
        place.run(&format!(
            "predict --weights out/model.safetensors --out poses {picture}"
        ))
    };
    predict("images/0.png").succeeds();
    let first = place.read("poses/keypoints.json");
    predict("images/1.png").succeeds();
    assert_eq!(place.read("poses/keypoints.earlier-1.json"), first);
    predict("poses/images/0_pose.png").fails(2, "is an input");
}

#[test]
#[cfg(unix)]
fn a_link_to_nowhere_does_not_cost_the_other_pictures_their_results() {
    let place = Workplace::with_weights_for(&coco(2));
    std::os::unix::fs::symlink("nowhere", place.path("images/0-dead.png")).unwrap();
    place
        .run("predict --weights out/model.safetensors --out poses images")
        .fails(2, "1 of the");
    assert!(place.path("poses/images/1_pose.png").exists());
}

#[test]
fn a_folder_has_one_run_at_a_time_and_its_pictures_are_waited_for() {
    let place = Workplace::new();
    let flags = format!("train --out out --no-html {DATA} {TINY} --print-freq 1");
    let mut first = Running::start(place.command(&flags));
    first.wait_for("heatmap");
    place.train("").fails(2, "another run is writing here");
    fs::rename(place.path("images"), place.path("away")).unwrap();
    first.wait_for("cannot read");
    fs::rename(place.path("away"), place.path("images")).unwrap();
    (0..3).for_each(|_| first.wait_for("heatmap"));
    assert!(!first.text().contains("skipped"), "{}", first.text());
}

#[test]
fn changed_people_are_named_and_reordered_joints_are_refused() {
    let (place, mut people) = (Workplace::with_weights_for(&coco(2)), coco(2));
    let resume = |people: &serde_json::Value| {
        place.write("people.json", people.to_string());
        place.run("train --resume --out out --steps 0 --no-html")
    };
    assert!(!resume(&people).succeeds().contains("changed"));
    people["annotations"][1]["keypoints"][0] = 30.into();
    assert!(
        resume(&people)
            .succeeds()
            .contains("the list of people has changed")
    );
    let saved = Outputs::of(&place.path("out"));
    let joints = people["categories"][0]["keypoints"].as_array_mut().unwrap();
    joints.swap(1, 2);
    resume(&people).fails(
        2,
        "had left_shoulder in place 1, where the data now has right_shoulder",
    );
    Outputs::of(&place.path("out")).assert_equals(&saved, "a refused run");
}

#[test]
#[cfg(target_os = "linux")]
fn after_a_kill_at_any_file_operation_resuming_gives_every_file_of_an_unbroken_run() {
    use plimsoll_test_support::faults::{Fault, Injector};

    const CHECKPOINT: &str = "out/checkpoint.safetensors";
    // The save falls between two lines of the log, and has pictures and a score after it.
    const REPORTS: &str =
        "--print-freq 2 --save-freq 1 --eval-freq 1 --memory-limit 64MiB --workers 0";
    let data = Workplace::new();
    data.write("one.json", coco(1).to_string());
    let [people, one, images] =
        ["people.json", "one.json", "images"].map(|name| data.path(name).display().to_string());
    let run = format!(
        "train --out out --annotations {people} --val-annotations {one} --images {images} \
         {TINY} --channels 2 --total-steps 2 {REPORTS}"
    );
    data.run(&format!("{run} --seed 1 --steps 0 --no-html"))
        .succeeds();
    fs::remove_dir_all(data.path("out/log")).unwrap();
    let earlier = Outputs::of(&data.path("out"));
    let start = || {
        let place = Workplace::new();
        for name in [CHECKPOINT, "out/model.safetensors", "out/loss_log.txt"] {
            place.write(name, data.read(name));
        }
        let command = place.command(&run);
        (place, command)
    };
    let (whole, _) = start();
    whole.run(&run).succeeds();
    let unbroken = Outputs::of(&whole.path("out"));
    assert_eq!(
        [".safetensors", ".png"].map(|kind| unbroken.count(kind)),
        [2, 3]
    );

    let operations = Injector::new(Fault::Kill).at_each_operation(start, |place, killed| {
        assert_eq!(killed.status, None);
        let resumed = match fs::read(place.path(CHECKPOINT)) {
            Ok(saved) if saved != data.read(CHECKPOINT) => {
                place.run(&format!("train --resume --out out {REPORTS}"))
            }
            _ => place.run(&run),
        };
        Outputs::of(&place.path("out"))
            .assert_equals(&unbroken, &(killed.text + &resumed.succeeds()));
        earlier.assert_kept_in(&place.path("out"));
    });
    assert!(operations > 50, "{operations}");
}
