//! The CycleGAN program, on generated pictures.

use std::fs;

use serde_json::Value;

use crate::machine::{Ended, Machine, machine};

const NO_STEPS: &str = "cyclegan train --device cuda --ngf 4 --ndf 4 --steps 0";
const SMALL: &str = "cyclegan train --ngf 8 --ndf 8 --batch-size 2 --pool-size 2 --dropout --no-html \
                     --lr 0.0002 --memory-limit 256MiB";

fn train(machine: &Machine, flags: &str) -> (Value, Ended) {
    let folder = tempfile::tempdir().unwrap();
    let line = format!("{SMALL} --summary summary.json {flags}");
    let ended = machine.run_in(folder.path(), &line).with_status(0);
    let summary = fs::read(folder.path().join("summary.json")).unwrap();
    (serde_json::from_slice(&summary).unwrap(), ended)
}

fn assert_losses_agree(summary: &Value, reference: &Value, tolerances: [f64; 2]) {
    assert_eq!(summary["device"], "cuda:0");
    for (step, tolerance) in tolerances.into_iter().enumerate() {
        let expected = reference["steps"][step]["losses"].as_object().unwrap();
        assert_eq!(expected.len(), 8);
        for (name, expected) in expected {
            let loss = summary["steps"][step]["losses"][name].as_f64().unwrap();
            let error = (loss / expected.as_f64().unwrap() - 1.0).abs();
            assert!(error < tolerance, "step {step}, {name}: {error}");
        }
    }
}

#[test]
fn the_losses_match_the_cpus_with_libraries_and_with_our_own_kernels() {
    let (on_cpu, _) = train(&machine(), "--steps 2 --device cpu");
    for machine in [machine(), machine().with_own_kernels()] {
        let (summary, ended) = train(&machine, "--steps 2 --device cuda --precision f32");
        // Adam magnifies the last bits of the first step's gradients.
        assert_losses_agree(&summary, &on_cpu, [1e-4, 2e-2]);
        assert_eq!(ended.count("tf32 calls"), 0);
    }
    let (summary, ended) = train(&machine(), "--steps 2 --device cuda");
    assert_losses_agree(&summary, &on_cpu, [1e-2, 5e-2]);
    assert!(ended.count("tf32 calls") > 0);
}

#[test]
fn a_step_takes_only_its_pictures_to_the_card_and_only_its_losses_back() {
    let [(_, short), (_, long)] =
        [3, 4].map(|steps| train(&machine(), &format!("--steps {steps}")));
    let in_a_step = |name| long.count(name) - short.count(name);
    let (pictures, losses) = (2 * 2 * 3 * 32 * 32, 8);
    assert_eq!(in_a_step("bytes to device"), pictures * size_of::<f32>());
    assert_eq!(in_a_step("pageable bytes to device"), 0);
    // One more number for each parameter says whether its gradient is finite.
    let parameters = 56;
    assert_eq!(
        in_a_step("bytes to host"),
        (losses + parameters) * size_of::<f32>()
    );
    assert!(in_a_step("waits") <= losses);
}

#[test]
fn without_a_usable_card_auto_takes_the_cpu_and_cuda_is_a_plain_error() {
    let machines = [
        // The variable hides the real cards of a machine that has some.
        machine()
            .without(&["driver", "cublas", "cudnn"])
            .with("CUDA_VISIBLE_DEVICES", ""),
        machine().without(&["nvrtc12", "nvrtc13"]),
        machine().with("CUDA_VISIBLE_DEVICES", ""),
        // The driver's library and its kernel module differ in version.
        machine().with("STAND_IN_FAIL", "cuInit 0 99 803"),
    ];
    for machine in machines {
        assert_eq!(train(&machine, "--steps 1").0["device"], "cpu");
        let refused = machine.run(NO_STEPS);
        assert!(matches!(refused.status, Some(1 | 2)));
        assert!(!refused.saying("cuda").text.contains("panicked"));
        assert!(matches!(machine.run("plimsoll doctor").status, Some(0 | 1)));
    }
}

#[test]
fn a_fault_ends_the_run_and_leaves_the_last_checkpoint_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let first = format!("{SMALL} --device cuda --steps 2");
    let ended = machine().run_in(folder.path(), &first).with_status(0);
    let files = || {
        let entries = folder.path().join("checkpoints/demo").read_dir().unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| !path.ends_with("loss_log.txt") && !path.ends_with("log"));
        paths.sort();
        Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()))
    };
    let saved = files();
    assert!(!saved.is_empty());

    // Late enough for a step to have succeeded, so that there is something new to save.
    let failure = format!("work {} 1 702", 2 * ended.count("cuLaunchKernel"));
    machine()
        .with("STAND_IN_WATCHDOG", 1)
        .with("STAND_IN_FAIL", failure)
        .run_in(
            folder.path(),
            &format!("{first} --continue-train --steps 9"),
        )
        .with_status(1)
        .saying("watchdog");
    assert!(files() == saved);
}
