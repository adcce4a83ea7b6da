//! Losses and answers against those of transformers and peft.

use serde_json::{Value, json};

use crate::support::{
    FAMILIES, Workplace, assert_close, copy_files, expected, fixture, losses_in, numbers,
    read_json, smollm2,
};
use crate::{EVAL, TRAIN};

fn check_against_peft(place: &Workplace, expected: &Value, flags: &str) {
    assert_close(
        &[place.loss(&format!("{EVAL} --batch-size 3 {flags}"))],
        &[expected["loss"].as_f64().unwrap()],
        1e-4,
    );
    assert_eq!(place.summary()["tokens"], expected["counted"]);
    // What never becomes a whole character is not printed.
    let answer = place.answer(
        &format!("--model model --tokens 12 {flags}"),
        "Name a port.",
    );
    assert_eq!(
        answer.strip_suffix('\n'),
        Some(
            expected["answer"]
                .as_str()
                .unwrap()
                .trim_end_matches('\u{fffd}')
        )
    );
    place
        .run(&format!(
            "{TRAIN} --adapter adapter --epochs 10 --lr {} {flags}",
            expected["rate"]
        ))
        .succeeds();
    assert_close(
        &losses_in(&place.summary()),
        &numbers(&expected["lora"]),
        1e-4,
    );
}

#[test]
fn each_family_scores_answers_and_trains_as_in_transformers() {
    for family in FAMILIES {
        let (place, expected) = (Workplace::with(family), expected(family));
        check_against_peft(&place, &expected, "");

        let tuned = place.loss(&format!("{EVAL} --adapter out"));
        place
            .run("merge --model model --adapter out --out merged")
            .succeeds();
        assert_close(
            &[place.loss("eval --model merged --data data.jsonl")],
            &[tuned],
            1e-5,
        );
        assert_eq!(
            read_json(place.path("merged/config.json"))["dtype"],
            "float32"
        );

        place
            .run(&format!("{TRAIN} --full --epochs 2 --lr 1e-3"))
            .succeeds();
        let found = [
            losses_in(&place.summary()),
            vec![place.loss("eval --model out --data data.jsonl")],
        ];
        assert_close(&found.concat(), &numbers(&expected["full"]), 1e-4);
    }
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_MODELS"]
fn smollm2_scores_answers_and_trains_as_in_transformers() {
    let place = Workplace::with("llama");
    copy_files(&fixture("smollm2/adapter"), &place.path("adapter"));
    check_against_peft(
        &place,
        &expected("smollm2"),
        &format!("--model {}", smollm2().display()),
    );
}

#[test]
fn a_config_from_an_older_transformers_means_the_same() {
    let place = Workplace::with("llama");
    let mut scaling = read_json(place.path("model/config.json"))["rope_parameters"].clone();
    let base = scaling.as_object_mut().unwrap().remove("rope_theta");
    place.edit(
        "model/config.json",
        &json!({"rope_parameters": null, "rope_scaling": scaling, "rope_theta": base}),
    );
    assert_close(
        &[place.loss(EVAL)],
        &[expected("llama")["loss"].as_f64().unwrap()],
        1e-5,
    );

    let place = Workplace::with("qwen2");
    place.edit("model/config.json", &json!({"layer_types": null}));
    assert_close(
        &[place.loss(EVAL)],
        &[expected("qwen2")["loss"].as_f64().unwrap()],
        1e-5,
    );
}

#[test]
fn an_adapters_dropout_acts_in_training_alone() {
    let (place, plain) = (
        Workplace::with("llama"),
        numbers(&expected("llama")["lora"])[0],
    );
    place.edit("adapter/adapter_config.json", &json!({"lora_dropout": 0.5}));
    assert_close(
        &[place.loss(&format!("{EVAL} --adapter adapter"))],
        &[plain],
        1e-5,
    );
    let answer = |seed| {
        place.answer(
            &format!("--model model --adapter adapter --tokens 30 --seed {seed}"),
            "Ahoy",
        )
    };
    assert_eq!(answer(1), answer(2));
    place.run(&format!("{TRAIN} --adapter adapter")).succeeds();
    assert!((losses_in(&place.summary())[0] - plain).abs() > 1e-3);
}

#[test]
fn drawn_answers_follow_the_seed() {
    let place = Workplace::with("mistral");
    let answer =
        |flags: &str| place.answer(&format!("--model model --raw --tokens 20 {flags}"), "The");
    assert_eq!(
        answer("--temperature 1 --seed 1"),
        answer("--temperature 1 --seed 1")
    );
    assert_ne!(
        answer("--top-p 0.9 --seed 1"),
        answer("--top-p 0.9 --seed 2")
    );
    assert_eq!(answer("--top-k 1"), answer(""));
}

#[test]
fn the_demonstration_writes_a_model_that_the_other_commands_take() {
    let place = Workplace::with("llama");
    place
        .run("train --steps 12 --warmup-steps 0 --batch-size 8")
        .succeeds();
    let losses = losses_in(&place.summary());
    assert!(losses[11] < 0.8 * losses[0], "{losses:?}");
    place.run("train --resume --steps 1").succeeds();
    assert!(losses_in(&place.summary())[0] < 0.8 * losses[0]);
    assert!(
        place
            .answer("--model runs/llm-demo --tokens 3", "ship")
            .len()
            <= 4
    );
}
