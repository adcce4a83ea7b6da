//! Checkpoints and resuming.

use std::fs;

use crate::support::{Workplace, losses_in};
use crate::{ADAPTER, TRAIN};

const RECIPE: &str =
    "--batch-size 3 --epochs 3 --lr 0.01 --lr-schedule cosine --warmup-steps 1 --seed 4";

#[test]
fn a_resumed_run_is_the_unbroken_one_without_its_flags_or_its_first_adapter() {
    let full = ("--full", "out/model.safetensors");
    for (way, result) in [
        ("--adapter adapter --lora-dropout 0.2", ADAPTER),
        ("--lora-rank 3 --lora-targets v_proj", ADAPTER),
        full,
    ] {
        let [whole, broken] = [(); 2].map(|()| Workplace::with("mistral"));
        whole.run(&format!("{TRAIN} {RECIPE} {way}")).succeeds();
        broken
            .run(&format!("{TRAIN} {RECIPE} {way} --steps 3"))
            .succeeds();
        fs::remove_dir_all(broken.path("adapter")).unwrap();
        let text = broken.run("train --resume --out out").succeeds();
        assert!(!text.contains("the checkpoint was trained with"), "{text}");
        assert_eq!(
            losses_in(&broken.summary()),
            losses_in(&whole.summary())[3..]
        );
        assert!(broken.read(result) == whole.read(result));
    }
}

#[test]
fn a_checkpoint_holds_no_base_weights_and_refuses_others() {
    let place = Workplace::with("llama");
    place
        .run(&format!("{TRAIN} {RECIPE} --steps 1 --lora-rank 32"))
        .succeeds();
    let checkpoint = place.read("out/checkpoint.safetensors");
    assert!(checkpoint.len() < 4 * place.read(ADAPTER).len());
    let file = plimsoll::WeightFile::open(place.path("out/checkpoint.safetensors")).unwrap();
    assert!(file.names().all(|name| name.contains(".lora_")));

    place.edit(
        "model/config.json",
        &serde_json::json!({"rms_norm_eps": 0.1}),
    );
    let text = place.run("train --resume --out out --epochs 0").succeeds();
    assert!(
        text.contains("the model's config or tokenizer has changed"),
        "{text}"
    );

    let mut weights = place.read("model/model.safetensors");
    let last = weights.len() - 2;
    weights[last] ^= 1;
    place.write("model/model.safetensors", weights);
    place.run("train --resume --out out").fails(
        2,
        "was trained on other base weights: model.norm.weight differs",
    );
    assert!(place.read("out/checkpoint.safetensors") == checkpoint);
}

#[cfg(target_os = "linux")]
#[test]
fn after_a_kill_at_any_file_operation_resuming_gives_every_file_of_an_unbroken_run() {
    use plimsoll_test_support::Outputs;
    use plimsoll_test_support::faults::{Fault, Injector};

    use crate::support::copy_files;

    const CHECKPOINT: &str = "out/checkpoint.safetensors";
    const REPORTS: &str = "--print-freq 2 --save-freq 1 --memory-limit 64MiB";
    let inputs = Workplace::with("qwen2");
    let [model, data] = ["model", "data.jsonl"].map(|name| inputs.path(name).display().to_string());
    let run = format!(
        "train --model {model} --data {data} --val-data {data} --out out --lora-targets 0.mlp.up_proj --length 8 --epochs 2 {REPORTS}"
    );
    inputs.run(&format!("{run} --seed 1 --steps 0")).succeeds();
    fs::remove_dir_all(inputs.path("out/log")).unwrap();
    let start = || {
        let place = Workplace(tempfile::tempdir().unwrap());
        copy_files(&inputs.path("out"), &place.path("out"));
        let command = place.command(&run);
        (place, command)
    };
    let (whole, _) = start();
    whole.run(&run).succeeds();
    let [earlier, unbroken] = [&inputs, &whole].map(|place| Outputs::of(&place.path("out")));
    let operations = Injector::new(Fault::Kill).at_each_operation(start, |place, killed| {
        let resumed = match fs::read(place.path(CHECKPOINT)) {
            Ok(saved) if saved != inputs.read(CHECKPOINT) => {
                place.run(&format!("train --resume --out out {REPORTS}"))
            }
            _ => place.run(&run),
        };
        Outputs::of(&place.path("out"))
            .assert_equals(&unbroken, &(killed.text + &resumed.succeeds()));
        earlier.assert_kept_in(&place.path("out"));
    });
    assert!(operations > 30, "{operations}");
}
