//! The reference's less common flags.

use plimsoll::WeightFile;
use plimsoll::data::Image;

use crate::support::{CHECKPOINT, Workplace};

#[test]
fn orthogonal_weights_are_orthogonal_and_batch_norms_scales_start_near_one() {
    let place = Workplace::with_pictures(1);
    let flags =
        "--init_type orthogonal --init_gain 0.1 --norm batch --netD pixel --ndf 8 --steps 0";
    place.train(flags).succeeds();
    // The first has 8 rows of 36, and the second 3 columns of 8.
    for (name, count, [between, within]) in [("G_A.model.4", 8, [36, 1]), ("D_A.net.0", 3, [1, 3])]
    {
        let values = place.saved(|saved| saved == format!("model.{name}.weight"));
        let vector = |index: usize| {
            values[index * between..]
                .iter()
                .step_by(within)
                .take(values.len() / count)
        };
        for (first, second) in (0..count * count).map(|pair| (pair / count, pair % count)) {
            let product: f32 = vector(first).zip(vector(second)).map(|(a, b)| a * b).sum();
            let expected = if first == second { 0.01 } else { 0.0 };
            assert!((product - expected).abs() < 1e-6, "{name}: {product}");
        }
    }
    let scales = place.saved(|name| name == "model.G_A.model.8.weight");
    assert!(
        scales
            .iter()
            .all(|&scale| scale != 1.0 && (scale - 1.0).abs() < 0.5)
    );
}

#[test]
fn a_plateau_of_six_epochs_cuts_the_rate_to_a_fifth() {
    let place = Workplace::with_pictures(1);
    let flags = "--lr_policy plateau --lr 1e-9 --load_size 32 --no_flip --save_epoch_freq 0";
    for (more, factor) in [("--steps 6", 1.0), ("--steps 1 --continue_train", 0.2)] {
        place.train(&format!("{flags} {more}")).succeeds();
        let checkpoint = WeightFile::open(place.path(CHECKPOINT)).unwrap();
        let trainer: serde_json::Value =
            serde_json::from_str(checkpoint.metadata("trainer").unwrap()).unwrap();
        assert_eq!(
            trainer["optimizers"][1]["plateau"]["factor"], factor,
            "{trainer}"
        );
    }
}

#[test]
fn a_suffix_and_a_count_of_samples_name_what_is_saved_and_loaded() {
    let place = Workplace::with_pictures(1);
    let suffix = "--suffix {model}_size{crop_size}";
    place
        .train(&format!(
            "{suffix} --save_by_iter --save_latest_freq 2 --steps 3"
        ))
        .succeeds();
    let flags = "--dataroot data --crop_size 32 --load_iter 2 --aspect_ratio 1.5";
    place.run(&format!("test {suffix} {flags}")).succeeds();
    let name = "results/experiment_name_cycle_gan_size32/test_latest_iter2/images/000_fake_B.png";
    let picture = Image::open(place.path(name)).unwrap();
    assert_eq!((picture.width(), picture.height()), (32, 48));
}
