//! What our allocator is held to, on generated traces and on recorded ones.

use std::path::PathBuf;
use std::{env, fs};

use fastrand::Rng;
use plimsoll_replay::{Comparison, Peer, ReadOptions, Trace};

use crate::{MIB, outcome};

/// Checks what must hold on any trace, and returns what ours and the model of PyTorch's reserve
/// with no limit, over the live peak.
fn check(trace: &Trace) -> [f64; 2] {
    let (peers, peak, name) = (Peer::built_in(), trace.peak_live_bytes(), trace.name());
    let comparison = Comparison::run(trace, &peers, None);
    let [ours, pytorch] = ["plimsoll", "pytorch"].map(|name| comparison.outcome(name).unwrap());
    let (smallest, slack) = (ours.smallest_limit_bytes.unwrap(), peak / 100 + 8 * MIB);
    assert!(smallest <= peak + slack, "{name}");
    for peer in comparison.outcomes() {
        let limit = peer.smallest_limit_bytes.unwrap();
        assert!(limit >= peak && limit + slack >= smallest, "{name}");
        assert!(
            outcome(&peer.allocator, trace, Some(limit)).completed,
            "{name}"
        );
    }
    let roomy = outcome("plimsoll", trace, Some(peak + peak / 10));
    assert!(
        roomy.completed && roomy.moved_bytes < trace.allocated_bytes() / 20,
        "{name}"
    );
    assert_eq!(ours.moved_bytes, 0);
    [ours, pytorch].map(|outcome| outcome.peak_reserved_bytes as f64 / peak as f64)
}

/// Training in outline: weights stay, each layer saves an activation and uses some scratch, and
/// backward turns them into gradients that last until the step's end.
fn training(seed: u64, unit: usize, steps: u64) -> Trace {
    const LAYERS: u64 = 60;
    let (rng, mut blocks) = (&mut Rng::with_seed(seed), Vec::new());
    for layer in 0..LAYERS {
        let [weight, activation, scratch] =
            [9, 12, 11].map(|bits| (unit << rng.u32(..bits)) * rng.usize(1..4));
        blocks.push((0..u64::MAX, weight));
        for start in (0..steps).map(|step| 1 + step * 5 * LAYERS) {
            let (forward, backward) = (start + 2 * layer, start + 4 * LAYERS - 2 * layer);
            blocks.push((forward..forward + 2, scratch));
            blocks.push((forward + 1..backward, activation));
            blocks.push((backward - 1..backward + 2, activation));
            blocks.push((backward..start + 4 * LAYERS + 4, weight));
        }
    }
    Trace::from_lifetimes(&format!("seed {seed}"), blocks).unwrap()
}

#[test]
fn ours_fits_just_above_the_live_peak_from_mebibytes_to_over_60_gibibytes() {
    let traces = [100, 3000, 50_000, 2_000_000].map(|unit| training(unit as u64, unit, 3));
    assert!(traces[3].peak_live_bytes() > 60 << 30);
    traces.iter().for_each(|trace| _ = check(trace));
}

#[test]
fn steady_steps_make_no_call_to_the_source() {
    for seed in 0..10 {
        let calls = |steps| outcome("plimsoll", &training(seed, 20_000, steps), None).source_calls;
        assert_eq!(calls(1), calls(12));
    }
}

fn recorded(folder: &str) -> Vec<Trace> {
    let data = PathBuf::from(env::var_os("PLIMSOLL_TEST_DATA").expect("PLIMSOLL_TEST_DATA"));
    let files = fs::read_dir(data.join("alloc-traces").join(folder)).unwrap();
    (files.map(|file| file.unwrap().path()))
        .filter(|path| path.extension().is_some_and(|kind| kind == "csv"))
        .map(|path| Trace::read(path, &ReadOptions::default()).unwrap())
        .collect()
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn the_model_of_pytorch_reserves_what_an_independent_one_did() {
    let traces = ["examples", "pytorch-cuda"].map(recorded).concat();
    let named = |name| traces.iter().find(|t| t.name().starts_with(name)).unwrap();
    let expected = [
        ("cyclegan-256-b1", 2852),
        ("cyclegan-mixed-sizes", 2540),
        ("hourglass8-256-b16", 9742),
        ("convnet_eor", 128),
    ];
    for (name, mib) in expected {
        assert_eq!(
            outcome("pytorch", named(name), None).peak_reserved_bytes,
            mib * MIB
        );
    }
    assert_eq!(named("transformer_medium").unmatched_frees(), 438);
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn a_real_snapshot_has_the_peak_of_its_run() {
    let data = PathBuf::from(env::var_os("PLIMSOLL_TEST_DATA").expect("PLIMSOLL_TEST_DATA"));
    let path = data.join("alloc-traces/snapshot/transformer_medium_1024_inference.pickle");
    let trace = Trace::read(path, &ReadOptions::default()).unwrap();
    assert_eq!((trace.peak_live_bytes() + MIB / 2) / MIB, 2744);
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn on_recorded_traces_ours_reserves_close_to_the_peak_and_no_more_than_pytorch() {
    let traces = ["examples", "idealloc", "pytorch-cuda"]
        .map(recorded)
        .concat();
    let ratios = Vec::from_iter(traces.iter().map(check));
    assert!(ratios.iter().all(|[ours, pytorch]| ours <= pytorch));
    let product: f64 = ratios.iter().map(|[ours, _]| ours).product();
    assert!(product.powf(1.0 / ratios.len() as f64) <= 1.03);
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn compaction_solves_hard_packing_problems_in_their_stated_room() {
    let problems = recorded("minimalloc");
    assert_eq!(problems.len(), 11);
    assert!(
        problems
            .iter()
            .all(|problem| outcome("plimsoll", problem, Some(MIB)).completed)
    );
}
