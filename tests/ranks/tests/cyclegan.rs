use std::fs;

use crate::launch::{CHECKPOINT, Site};

/// What the trainer says if it finds that the ranks' weights are not bit-equal.
pub const DIFFER: &str = "differ from those of rank 0";

#[test]
fn two_and_three_ranks_give_one_processs_gradients() {
    let tight = "--memory-limit 1MiB";
    let cases: [(usize, &[&[&str]]); 3] = [
        (6, &[&["", ""], &["", "", ""]]),
        (5, &[&["", tight], &[tight, "", ""]]),
        (1, &[&["", ""]]),
    ];
    for (batch, jobs) in cases {
        let (alone, flags) = (Site::new(), format!("--steps 1 --batch-size {batch}"));
        alone.train(&flags, &[""]).succeeds();
        for own in jobs {
            let site = Site::new();
            let text = site.train(&flags, own).succeeds();
            site.assert_step_is_that_of(&alone);
            assert_eq!(text.contains("halving"), own.contains(&tight), "{text}");
            assert_eq!(
                text.contains("rank 1: step 1: out of memory"),
                own[1] == tight
            );
        }
    }
}

#[test]
fn pix2pix_gives_one_processs_gradients_in_both_parts_of_its_step() {
    let flags = "--model pix2pix --name demo --netG unet_64 --ngf 2 --ndf 2 --norm instance \
                 --load-size 64 --crop-size 64 --steps 1 --batch-size 3";
    let [alone, site] = [Site::new(), Site::new()];
    alone.train(flags, &[""]).succeeds();
    site.train(flags, &["", ""]).succeeds();
    site.assert_step_is_that_of(&alone);
}

#[test]
fn the_weights_stay_bit_equal_and_only_rank_0_prints_and_writes() {
    let site = Site::new();
    let apart = "--checkpoints-dir other --summary other.json --trace other.csv --log-dir other";
    let own = ["", apart, "--memory-limit 1MiB"];
    let flags = "--steps 3 --batch-size 4 --pool-size 2 --print-freq 1";
    let text = site.train(flags, &own).succeeds();
    assert!(!text.contains(DIFFER), "{text}");
    let log = fs::read_to_string(site.path("checkpoints/demo/loss_log.txt")).unwrap();
    assert_eq!(
        [&text, &log].map(|text| text.matches("step 3  ").count()),
        [1, 1]
    );
    assert!(
        ["other", "other.json", "other.csv"]
            .iter()
            .all(|name| !site.path(name).exists())
    );
}

#[test]
fn a_run_resumes_at_another_number_of_ranks() {
    let [alone, site] = [Site::new(), Site::new()];
    site.train("--steps 2 --batch-size 3", &["", ""]).succeeds();
    fs::create_dir_all(alone.path(CHECKPOINT).parent().unwrap()).unwrap();
    fs::copy(site.path(CHECKPOINT), alone.path(CHECKPOINT)).unwrap();
    for (site, own) in [(&alone, &[""][..]), (&site, &["", "", ""])] {
        let text = site
            .train("--steps 1 --batch-size 3 --continue-train", own)
            .succeeds();
        assert!(
            text.contains("after step 3") && !text.contains(DIFFER),
            "{text}"
        );
    }
    site.assert_step_is_that_of(&alone);
}

#[test]
fn a_dry_run_counts_the_ranks_share() {
    let peak = |batch: usize, own: &[&str]| {
        let site = Site::new();
        site.train(&format!("--dry-run --batch-size {batch}"), own)
            .succeeds();
        site.summary()["peak_live_bytes"].as_u64().unwrap()
    };
    assert!((peak(4, &[""])..peak(5, &[""])).contains(&peak(8, &["", ""])));
}

#[test]
fn independent_copies_each_train_their_own_model() {
    let mut site = Site::new();
    site.variables
        .push(("PLIMSOLL_RANKS", "independent".into()));
    site.train("--steps 1", &["--name one", "--name two"])
        .succeeds();
    for name in ["one", "two"] {
        assert!(site.path(&CHECKPOINT.replace("demo", name)).exists());
    }
}
