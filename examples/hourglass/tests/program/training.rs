use crate::support::{DATA, TINY, Workplace, coco, mpii};

const WEIGHTS: &str = "out/model.safetensors";
const CHECKPOINT: &str = "out/checkpoint.safetensors";

#[test]
fn a_resumed_run_needs_no_flags_and_equals_an_unbroken_one_bit_for_bit() {
    // The stops fall within an epoch and at its end, and the rate drops after them.
    let (place, recipe) = (
        Workplace::new(),
        "--lr 0.003 --lr-drop-step 4 --total-steps 5 --seed 7",
    );
    place
        .train(&format!("{recipe} --out whole --workers 0"))
        .succeeds();
    place.train(&format!("{recipe} --steps 2")).succeeds();
    assert!(place.read(WEIGHTS) != place.read("whole/model.safetensors"));
    for flags in ["--steps 1", ""] {
        let text = place
            .run(&format!("train --resume --out out {flags}"))
            .succeeds();
        assert!(!text.contains("is now"), "{text}");
    }
    assert_eq!(place.summary()["steps"].as_array().unwrap().len(), 2);
    assert!(place.read(WEIGHTS) == place.read("whole/model.safetensors"));
    let page = String::from_utf8(place.read("out/web/index.html")).unwrap();
    assert!(
        ["labels", "step 3", "step 5"]
            .iter()
            .all(|row| page.contains(&format!("<h2>{row}<")))
    );

    std::fs::remove_file(place.path(WEIGHTS)).unwrap();
    let text = place.run("train --resume --out out --lr 0.5").succeeds();
    assert!(
        text.contains("--lr is now 0.5; the checkpoint was trained with 0.003"),
        "{text}"
    );
    assert!(place.read(WEIGHTS) == place.read("whole/model.safetensors"));
}

#[test]
fn the_rate_drops_to_a_fifth() {
    let place = Workplace::new();
    place
        .train("--steps 1 --lr 0.625 --lr-drop-step 0 --out dropped")
        .succeeds();
    place
        .train("--steps 1 --lr 0.125 --lr-drop-step 1")
        .succeeds();
    assert!(place.read(WEIGHTS) == place.read("dropped/model.safetensors"));
}

#[test]
fn a_fresh_run_keeps_the_one_before_it_unless_that_was_a_demonstration() {
    let place = Workplace::new();
    place
        .run(&format!("train --out out --steps 0 --no-html {TINY}"))
        .succeeds();
    place.train("--steps 1").succeeds();
    assert!(!place.path("out/earlier-1").exists());
    let earlier = place.read(CHECKPOINT);
    place.train("--steps 1 --memory-limit 64KiB").fails(3, "");
    assert!(place.read(CHECKPOINT) == earlier);
    let text = place
        .train(&format!("--steps 1 --weights {WEIGHTS}"))
        .succeeds();
    assert!(text.contains("holds an earlier run"), "{text}");
    assert!(place.read("out/earlier-1/checkpoint.safetensors") == earlier);
    assert!(place.read(CHECKPOINT) != earlier);
    for log in ["out/loss_log.txt", "out/earlier-1/loss_log.txt"] {
        let log = String::from_utf8(place.read(log)).unwrap();
        assert_eq!(log.matches("training on").count(), 1, "{log}");
    }
}

#[test]
fn validation_gives_the_score_of_eval_and_leaves_training_as_it_was() {
    let place = Workplace::new();
    place.train("--steps 2 --out plain").succeeds();
    place
        .train("--steps 2 --val-annotations people.json --eval-freq 1")
        .succeeds();
    assert!(place.read(WEIGHTS) == place.read("plain/model.safetensors"));
    let log = String::from_utf8(place.read("out/loss_log.txt")).unwrap();
    assert_eq!(log.matches("PCK@0.2").count(), 2);
    let during_training = place.summary()["pck_by_joint"].clone();
    place.eval("--out scored").succeeds();
    assert_eq!(place.summary()["pck_by_joint"], during_training);
    assert_eq!(
        place.json("scored/keypoints.json")["people"][4]["image"],
        "4.png"
    );
    assert!(place.path("scored/images/person04_found.png").exists());
}

#[test]
fn the_demonstration_learns() {
    let place = Workplace::new();
    let text = place
        .run("train --out out --steps 100 --batch-size 4")
        .succeeds();
    assert!(
        text.contains("--channels 32 --input-size 64 --batch-size 4"),
        "{text}"
    );
    let pck = place.summary()["pck"].as_f64().unwrap();
    assert!(pck > 0.6, "{pck}");
}

#[test]
fn naming_one_size_of_the_demonstration_leaves_the_rest_as_published() {
    let text = Workplace::new()
        .run("train --out out --stacks 1 --steps 0 --no-html")
        .succeeds();
    assert!(
        text.contains("--stacks 1 --channels 256 --input-size 256 --batch-size 16"),
        "{text}"
    );
}

#[test]
fn flags_that_cannot_work_are_refused_before_anything_is_written() {
    let place = Workplace::new();
    place.write("mpii.json", mpii().to_string());
    for (flags, words) in [
        ("--input-size 100", "a multiple of 64"),
        ("--batch-size 1", "batch norm needs a --batch-size of 2"),
        ("--lr=-1", "expected a number"),
        ("--resume", "has no checkpoint.safetensors to resume"),
        ("--images nowhere", "no such folder"),
        (
            "--val-annotations mpii.json",
            "mpii.json: entry 0 (0.png) and the rest have 16 joints",
        ),
    ] {
        place.train(flags).fails(2, words);
    }
    place
        .run("train --out out --images images")
        .fails(2, "both --annotations and --images");
    assert!(!place.path("out").exists());
}

#[test]
fn a_checkpoint_of_another_shape_is_named_and_left_alone() {
    let place = Workplace::with_weights_for(&coco(2));
    let earlier = place.read(CHECKPOINT);
    place
        .run(&format!("train --resume --out out {DATA} --channels 16"))
        .fails(2, "checkpoint.safetensors: does not fit this model");
    assert!(place.read(CHECKPOINT) == earlier);
}

#[test]
fn resuming_keeps_the_arithmetic_and_tells_of_what_differs_or_is_ignored() {
    let (place, flags) = (Workplace::new(), "--precision bf16 --exact --micro-batch 2");
    place
        .train(&format!("{flags} --steps 2 --out whole"))
        .succeeds();
    place.train(&format!("{flags} --steps 1")).succeeds();
    let resume = |flags: &str| {
        place
            .run(&format!("train --resume --out out --no-html {flags}"))
            .succeeds()
    };
    assert!(!resume("--steps 1").contains("now"));
    assert!(place.read(WEIGHTS) == place.read("whole/model.safetensors"));
    place.write("people.json", coco(2).to_string());
    let text = resume("--steps 0 --no-exact --seed 3 --weights unread");
    for words in [
        "--exact is now false",
        "--seed is ignored",
        "--weights is ignored",
        "an epoch now has 2 samples",
    ] {
        assert!(text.contains(words), "{words} in {text}");
    }
}

#[test]
fn the_demonstration_runs_to_a_total_beyond_its_own_length() {
    use std::io::{BufRead, BufReader};

    let place = Workplace::new();
    let mut command = place.command("train --out out --total-steps 5000");
    let mut child = command
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let plan = lines.find(|line| line.starts_with("training on"));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(plan.unwrap().ends_with("from step 0 to 5000"));
}
