//! The `llm` program, with its weights streaming from their file to the card.

#[path = "../../../examples/llm/tests/program/support.rs"]
mod support;

use crate::machine::machine;
use support::{Workplace, assert_close, expected, losses_in, numbers};

#[test]
fn it_trains_as_peft_does_with_room_for_the_weights_and_without() {
    let tight = machine().with_own_kernels().with("STAND_IN_PAGE_KIB", 4);
    for (family, machine, flags) in [
        ("llama", machine(), ""),
        ("mistral", tight, "--memory-limit 48KiB"),
    ] {
        let (place, expected) = (Workplace::with(family), expected(family));
        let line = format!(
            "llm train --device cuda --precision f32 --model model --adapter adapter --data data.jsonl --out out --epochs 2 --lr 0.01 --summary summary.json {flags}"
        );
        machine.run_in(place.0.path(), &line).with_status(0);
        let summary = place.summary();
        assert_eq!(summary["device"], "cuda:0");
        assert_close(&losses_in(&summary), &numbers(&expected["lora"])[..2], 1e-4);
        let [fetched, offloaded] = ["fetched_bytes", "offloaded_bytes"]
            .map(|key| summary["steps"][1][key].as_u64().unwrap());
        assert_eq!(fetched > offloaded, !flags.is_empty(), "{summary}");
    }
}

#[test]
fn it_answers_as_transformers_does() {
    let place = Workplace::with("qwen2");
    let mut command = std::process::Command::new(crate::machine::programs().join("llm"));
    command
        .args(
            "generate --device cuda --precision f32 --model model --tokens 12 --prompt".split(' '),
        )
        .arg("Name a port.");
    let answer = expected("qwen2")["answer"]
        .as_str()
        .unwrap()
        .trim_end_matches('\u{fffd}')
        .to_owned();
    machine()
        .finish(command.current_dir(&place.0))
        .with_status(0)
        .saying(&answer);
}
