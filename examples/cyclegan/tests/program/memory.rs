use plimsoll_test_support::memory::assert_advice_holds;

use crate::support::{Ending, Workplace, relative_error, training};

const MIB: u64 = 1 << 20;

fn peak(place: &Workplace, kind: &str) -> u64 {
    place.summary()[format!("peak_{kind}_bytes")]
        .as_u64()
        .unwrap()
}

#[test]
fn a_limit_that_holds_two_samples_gives_the_unlimited_runs_gradients() {
    for samples in [8, 7] {
        let place = Workplace::with_pictures(samples);
        // A pool of 3 is trading pictures within the first batch.
        let flags = format!(
            "--batch_size {samples} --load_size 72 --crop_size 64 --dropout --pool_size 3 --steps 1"
        );
        let [two, four] = [2, 4].map(|micro_batch| {
            place
                .train(&format!("{flags} --dry-run --micro-batch {micro_batch}"))
                .succeeds();
            peak(&place, "live")
        });
        let state = |flags: &str| {
            let text = place.train(flags).succeeds();
            (
                text,
                place.saved(|name| name.ends_with(".mean")),
                place.saved(|name| name.starts_with("stash.")),
            )
        };
        let (_, whole, whole_pools) = state(&flags);
        let (text, split, split_pools) =
            state(&format!("{flags} --memory-limit {}", two.midpoint(four)));

        let step = &place.summary()["steps"][0];
        assert_eq!(
            (step["micro_batch"].as_u64(), step["retries"].as_u64()),
            (Some(2), Some(2))
        );
        assert_eq!(text.matches("out of memory; halving").count(), 1, "{text}");
        assert!(peak(&place, "reserved") <= two.midpoint(four));
        assert!(
            relative_error(&split, &whole) < 1e-4,
            "{samples} samples: {}",
            relative_error(&split, &whole)
        );
        assert_eq!(split_pools, whole_pools);
    }
}

#[test]
fn a_steady_step_takes_no_pages_and_converts_no_layout() {
    let place = Workplace::with_pictures(3);
    let flags = "--ngf 8 --load_size 64 --crop_size 64 --pool_size 0 --steps 3";
    place.train(flags).succeeds();
    let steps = &place.summary()["steps"];
    assert!(steps[0]["source_calls"].as_u64() > Some(0));
    assert_eq!(steps[2]["source_calls"], 0);
    assert_eq!(steps[2]["layout_conversions"], 0);
}

#[test]
fn the_demonstration_runs_out_of_memory_and_recovers() {
    let place = Workplace::empty();
    let text = place.run("train --steps 2").succeeds();
    assert!(
        text.contains("step 1: out of memory; halving the micro-batch from 4 to 2"),
        "{text}"
    );
    assert!(
        place
            .path("checkpoints/demo/web/images/epoch001_fake_B.png")
            .exists()
    );
    place.run("test --num_test 1").succeeds();
    assert!(
        place
            .path("results/demo/test_latest/images/drawn000_rec_B.png")
            .exists()
    );
}

#[test]
fn a_dry_run_books_what_a_real_run_takes_and_saves_nothing() {
    let place = Workplace::with_pictures(2);
    assert!(
        place
            .train("--dry-run --pool_size 0")
            .succeeds()
            .contains("peak memory of a real run")
    );
    assert!(
        !place.path("checkpoints").exists()
            && place.summary()["steps"].as_array().unwrap().is_empty()
    );
    let booked = peak(&place, "live");
    place
        .train("--steps 2 --pool_size 0 --trace trace.csv")
        .succeeds();
    assert_eq!(peak(&place, "live"), booked);
    let trace = std::fs::read_to_string(place.path("trace.csv")).unwrap();
    assert!(trace.starts_with("id,lower,upper,size\n") && trace.lines().count() > 1000);
}

#[test]
fn bf16_holds_about_half_of_the_full_models_activations() {
    let place = Workplace::with_pictures(1);
    let full = "--ngf 64 --ndf 64 --netG resnet_9blocks --load_size 256 --crop_size 256";
    let [wide, half] = ["f32", "bf16"].map(|precision| {
        let flags =
            format!("{full} --memory-limit 4GiB --dry-run --steps 1 --precision {precision}");
        place.train(&flags).succeeds();
        peak(&place, "activation")
    });
    assert!(
        wide > 1000 * MIB && half * 100 <= wide * 55,
        "{half} of {wide}"
    );
}

/// The limit that a dry run's report, or an error, names.
fn named_limit(text: &str, before: &str) -> String {
    let rest = text
        .split_once(before)
        .unwrap_or_else(|| panic!("no limit in {text}"))
        .1;
    rest.chars()
        .take_while(char::is_ascii_alphanumeric)
        .collect()
}

#[test]
fn one_sample_trains_under_the_smallest_limit_with_the_unlimited_runs_bits() {
    let place = Workplace::with_pictures(2);
    let flags = "--ngf 8 --load_size 64 --crop_size 64 --dropout --pool_size 1 --steps 3 --offload-dir spill";
    let report = place
        .command(&training(&format!("{flags} --dry-run")))
        .output()
        .unwrap()
        .stdout;
    let smallest = named_limit(
        &String::from_utf8(report).unwrap(),
        "the smallest limit that works is ",
    );
    place.train(flags).succeeds();
    let unlimited = (place.saved(|_| true), peak(&place, "live"));

    place
        .train(&format!("{flags} --memory-limit {smallest}"))
        .succeeds();
    assert!(place.saved(|_| true) == unlimited.0 && peak(&place, "reserved") < unlimited.1 / 8);
    let step = &place.summary()["steps"][2];
    assert!(
        step["recomputed_bytes"].as_u64() > Some(0) && step["offloaded_bytes"].as_u64() > Some(0)
    );
    assert_eq!(std::fs::read_dir(place.path("spill")).unwrap().count(), 0);
    place
        .train(&format!(
            "{flags} --memory-limit {smallest} --continue_train"
        ))
        .succeeds();
}

#[test]
fn a_hopeless_limit_ends_with_status_3_and_the_limit_that_would_do() {
    let place = Workplace::with_pictures(1);
    let flags = "--load_size 128 --crop_size 128 --steps 1";
    // Too small for a layer's weights, and too small only for its activations.
    for limit in ["4KiB", "300KiB"] {
        let mut command = place.command(&training(flags));
        let ending = Ending::from(
            command
                .env("PLIMSOLL_MEMORY_LIMIT", limit)
                .output()
                .unwrap(),
        );
        ending.fails(3, "out of memory");
        place
            .train(&format!("{flags} --dry-run --memory-limit {limit}"))
            .fails(3, "out of memory");
        place
            .train(&format!(
                "{flags} --memory-limit {}",
                named_limit(&ending.text, "--memory-limit ")
            ))
            .succeeds();
    }
}

#[test]
fn with_batch_norm_the_advised_limit_trains_however_the_batch_may_be_split() {
    let place = Workplace::with_pictures(4);
    for way in ["", "--no-exact", "--micro-batch 2"] {
        let flags = format!("--norm batch --batch_size 4 --steps 2 {way}");
        assert_advice_holds("8KiB", |limit| place.train(&format!("{flags} {limit}")));
    }
}

#[test]
fn a_photo_translates_under_the_limit_that_its_dry_run_names_and_less_is_refused_unread() {
    let place = Workplace::empty().with_pytorch_weights();
    place.add_picture("photos/large.png", 600, 400, 0);
    let words = "test --model test --model_suffix _A --dataroot photos --preprocess none --summary summary.json";
    let report = place
        .command(&format!("{words} --dry-run"))
        .output()
        .unwrap()
        .stdout;
    let smallest = named_limit(
        &String::from_utf8(report).unwrap(),
        "the smallest limit that works is ",
    );
    assert!(!place.path("results").exists());
    place
        .run(&format!("{words} --memory-limit {smallest}"))
        .succeeds();

    let less = peak(&place, "reserved") * 9 / 10;
    let ending = place.run(&format!("{words} --memory-limit {less}"));
    ending.fails(3, "large: this does not fit");
    assert!(named_limit(&ending.text, "--memory-limit ") == smallest && peak(&place, "live") < MIB);
}

#[test]
fn an_offload_folder_that_cannot_be_written_is_named_at_once() {
    let place = Workplace::with_pictures(1);
    place
        .train("--offload-dir data/trainA/000.png")
        .fails(2, "cannot offload to data/trainA/000.png");
}

#[cfg(unix)]
#[test]
fn a_full_offload_folder_is_named_and_the_steps_so_far_are_saved() {
    let start = || {
        let place = Workplace::with_pictures(2);
        place.add_picture("data/trainA/large.png", 384, 384, 0);
        place
    };
    let (planned, flags) = (start(), "--preprocess none --serial_batches --no_html");
    planned.train(&format!("{flags} --steps 2")).succeeds();
    // Under the second limit the large picture's ops run in tiles. Files end at 1 to 5 MiB, or at twice
    // that by the shell's unit. A checkpoint is smaller.
    for (limit, blocks) in [(12, 2048), (2, 2048), (2, 3001), (2, 5003), (2, 9001)] {
        let stopped = start();
        let flags = format!("{flags} --steps 3 --memory-limit {limit}MiB --offload-dir spill");
        let mut command = stopped.command_after(
            &format!("trap '' XFSZ; ulimit -f {blocks}"),
            &training(&flags),
        );
        Ending::from(command.output().unwrap()).fails(1, "cannot offload to spill");
        assert_eq!(stopped.saved(|_| true), planned.saved(|_| true));
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::process::Stdio;

    use super::{Ending, MIB, Workplace, peak, training};

    #[test]
    fn resident_memory_stays_within_the_limit_plus_96_mib() {
        const LIMIT: u64 = 128 * MIB;
        let place = Workplace::with_pictures(16);
        let flags = format!(
            "--batch_size 8 --ngf 8 --load_size 256 --crop_size 256 --pool_size 4 --steps 1 --memory-limit {LIMIT}"
        );
        let mut child = place
            .command(&training(&flags))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut most_resident = 0;
        // The kernel keeps the peak, so the last reading covers all that came before it.
        while child.try_wait().unwrap().is_none() {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kib = status.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?
                    .strip_suffix("kB")?
                    .trim()
                    .parse()
                    .ok()
            });
            most_resident = most_resident.max(kib.unwrap_or(0) * 1024);
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        assert!(
            child.wait().unwrap().success()
                && place.summary()["steps"][0]["retries"].as_u64() > Some(0)
        );
        assert!(peak(&place, "reserved") <= LIMIT);
        assert!(
            (LIMIT / 2..=LIMIT + 96 * MIB).contains(&most_resident),
            "{most_resident}"
        );
    }

    #[test]
    fn under_ulimit_a_run_recovers_or_ends_with_status_3() {
        let place = Workplace::with_pictures(8);
        let words = training("--batch_size 8 --load_size 96 --crop_size 96 --steps 1 --no_html");
        // Under less than this the system cannot load the program, whose size depends on the build.
        let loads = |mib: &u32| {
            let mut help =
                place.command_after(&format!("ulimit -v {}", mib * 1024), "train --help");
            help.output().unwrap().status.success()
        };
        let least = (16..256).step_by(4).find(loads).unwrap();
        let endings = [0, 4, 8, 12, 16, 24, 40, 64].into_iter().map(|more| {
            let mib = least + more;
            let ending = Ending::from(
                place
                    .command_after(&format!("ulimit -v {}", mib * 1024), &words)
                    .output()
                    .unwrap(),
            );
            assert!(
                matches!(ending.status, Some(0 | 3)),
                "{mib} MiB, {:?}: {}",
                ending.status,
                ending.text
            );
            (ending.status == Some(0), ending.text.contains("halving"))
        });
        let endings: Vec<_> = endings.collect();
        assert!(
            endings.contains(&(true, true)) && endings.iter().any(|(is_done, _)| !is_done),
            "{endings:?}"
        );
    }
}
