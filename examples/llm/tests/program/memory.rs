use plimsoll::WeightFile;
use plimsoll_test_support::memory::assert_advice_holds;
use plimsoll_test_support::relative_error;

use crate::support::Workplace;
use crate::{ADAPTER, TRAIN};

fn adapter_after(place: &Workplace, flags: &str) -> Vec<f32> {
    place
        .run(&format!("{TRAIN} --adapter adapter --epochs 2 {flags}"))
        .succeeds();
    let file = WeightFile::open(place.path(ADAPTER)).unwrap();
    file.names()
        .flat_map(|name| file.read(name).unwrap())
        .collect()
}

#[test]
fn no_limit_changes_the_adapter() {
    let place = Workplace::with("llama");
    let whole = adapter_after(&place, "");
    let tight = adapter_after(&place, "--memory-limit 64KiB");
    let step = &place.summary()["steps"][1];
    assert!(
        step["micro_batch"] == 1 && step["tiles"].as_u64() > Some(0),
        "{step}"
    );
    assert!(relative_error(&tight, &whole) < 1e-5);
    assert!(tight == adapter_after(&place, "--micro-batch 1"));
}

#[test]
fn the_advised_limit_trains_and_a_dry_run_writes_nothing() {
    let place = Workplace::with("qwen3");
    let dry = place
        .command(&format!("{TRAIN} --dry-run"))
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&dry.stdout).contains("the smallest limit that works is")
            && !place.path("out").exists()
    );
    assert_advice_holds("4KiB", |limit| {
        place.run(&format!("{TRAIN} --length 24 {limit}"))
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_file_takes_no_more_memory_than_a_short_one() {
    use plimsoll_test_support::memory::{MIB, peak_resident};

    let place = Workplace::with("llama");
    let [short, long] = [100, 500_000].map(|lines| {
        place.write("data.jsonl", "{\"text\":\"a\"}\n".repeat(lines));
        peak_resident(&mut place.command(&format!("{TRAIN} --steps 2")))
    });
    assert!(long < short + 3 * MIB, "{long} and {short}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs PLIMSOLL_TEST_MODELS"]
fn smollm2_trains_in_an_eighth_of_its_weights_size() {
    use plimsoll_test_support::memory::{MIB, peak_resident};

    let place = Workplace::with("llama");
    let line = format!(
        "{TRAIN} --model {} --steps 1",
        crate::support::smollm2().display()
    );
    place.run(&line).succeeds();
    let unlimited = place.read(ADAPTER);
    let resident = peak_resident(&mut place.command(&format!("{line} --memory-limit 32MiB")));
    assert!(
        resident < (32 + 96) * MIB && place.read(ADAPTER) == unlimited,
        "{resident}"
    );
    assert!(place.read("out/checkpoint.safetensors").len() < 4 * unlimited.len());
}
