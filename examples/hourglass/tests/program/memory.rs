//! The whole network under a limit, where batch norm couples the samples.

use plimsoll_test_support::memory::assert_advice_holds;
use serde_json::Value;

use crate::support::{Workplace, coco};

const RECIPE: &str = "--stacks 2 --batch-size 8 --steps 2";
const WARNING: &str = "--exact keeps the batch whole";

/// Trains without a limit into `plain`, and returns a limit of this share of the peak.
fn limit_after_plain_run(place: &Workplace, percent: u64) -> u64 {
    assert!(
        !place
            .train(&format!("{RECIPE} --out plain"))
            .succeeds()
            .contains(WARNING)
    );
    place.summary()["peak_live_bytes"].as_u64().unwrap() * percent / 100
}

fn last_step(place: &Workplace, limit: u64) -> Value {
    assert!(place.summary()["peak_reserved_bytes"].as_u64().unwrap() <= limit);
    place.summary()["steps"][1].clone()
}

#[test]
fn a_tight_limit_gives_the_unlimited_runs_weights_and_running_statistics() {
    let place = Workplace::new();
    let limit = limit_after_plain_run(&place, 65);
    let text = place
        .train(&format!("{RECIPE} --memory-limit {limit}"))
        .succeeds();
    let step = last_step(&place, limit);
    assert!(
        step["micro_batch"] == 8 && step["recomputed_bytes"] != 0,
        "{step}"
    );
    assert!(!text.contains(WARNING), "{text}");
    assert!(place.read("out/model.safetensors") == place.read("plain/model.safetensors"));
}

#[test]
fn inexact_halving_stops_at_four_warns_once_and_counts_each_step_once() {
    let place = Workplace::new();
    let limit = limit_after_plain_run(&place, 45);
    let text = place
        .train(&format!("{RECIPE} --no-exact --memory-limit {limit}"))
        .succeeds();
    assert_eq!(last_step(&place, limit)["micro_batch"], 4);
    assert_eq!(text.matches(WARNING).count(), 1, "{text}");
    let weights = place.tensors("out/model.safetensors");
    assert_eq!(
        weights
            .read("hgs.1.0.low2.low1.bn2.num_batches_tracked")
            .unwrap(),
        [2.0]
    );
}

#[test]
fn steps_after_the_first_reuse_their_memory_and_keep_one_layout() {
    let place = Workplace::new();
    place.train("--stacks 2 --steps 3").succeeds();
    let last = &place.summary()["steps"][2];
    assert!(
        last["source_calls"] == 0 && last["layout_conversions"] == 0,
        "{last}"
    );
}

#[test]
fn a_hopeless_limit_ends_with_status_3_and_the_limit_that_would_do() {
    let place = Workplace::new();
    for way in ["", "--no-exact", "--micro-batch 2"] {
        assert_advice_holds("16KiB", |limit| {
            place.train(&format!("--batch-size 4 --steps 2 {way} {limit}"))
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_that_could_not_be_offloaded_is_refused_before_it_is_built() {
    let place = Workplace::new();
    // That folder is small on any machine, and the limit would stop a real build before it filled it.
    let ending =
        place.train("--stacks 64 --channels 4096 --offload-dir /dev/shm --memory-limit 1MiB");
    ending.fails(3, "so it would offload up to");
    assert_eq!(place.summary()["peak_reserved_bytes"], 0);
}

#[test]
fn a_dry_run_of_any_command_writes_no_results() {
    let place = Workplace::with_weights_for(&coco(2));
    place.train("--dry-run --out dry").succeeds();
    place.eval("--dry-run --out dry").succeeds();
    place
        .run("predict --dry-run --weights out/model.safetensors --out dry images")
        .succeeds();
    assert!(place.summary()["peak_live_bytes"].as_u64() > Some(0));
    assert!(!place.path("dry").exists());
}

#[test]
fn bf16_holds_about_half_of_the_full_networks_activations() {
    let place = Workplace::new();
    let full = "--stacks 2 --channels 256 --input-size 256 --batch-size 4 --memory-limit 4GiB";
    let [wide, half] = ["f32", "bf16"].map(|precision| {
        let flags = format!("{full} --dry-run --steps 1 --precision {precision}");
        place.train(&flags).succeeds();
        place.summary()["peak_activation_bytes"].as_u64().unwrap()
    });
    assert!(
        wide > 500 << 20 && half * 100 <= wide * 55,
        "{half} of {wide}"
    );
}

#[test]
fn a_steady_step_takes_no_pages_and_converts_no_layout() {
    let place = Workplace::new();
    place
        .train("--stacks 2 --batch-size 2 --steps 3")
        .succeeds();
    let steps = &place.summary()["steps"];
    assert!(steps[0]["source_calls"].as_u64() > Some(0));
    assert_eq!(steps[2]["source_calls"], 0);
    assert_eq!(steps[2]["layout_conversions"], 0);
}
