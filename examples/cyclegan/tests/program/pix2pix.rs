//! A step in two parts, on aligned pictures.

use std::fs;

use plimsoll::data::Image;
use serde_json::Value;

use crate::support::{CHECKPOINT, Workplace};

/// The smallest U-Net that has dropout.
const UNET: &str = "--model pix2pix --netG unet_64 --ngf 2 --load_size 70 --crop_size 64";

fn with_pairs(count: u64) -> Workplace {
    let place = Workplace::empty();
    (0..count).for_each(|key| place.add_picture(&format!("data/train/{key}.png"), 81, 44, key));
    place
}

fn steps(place: &Workplace) -> Vec<Value> {
    place.summary()["steps"].as_array().unwrap().clone()
}

#[test]
fn resuming_in_mid_epoch_equals_an_unbroken_run_bit_for_bit() {
    let [straight, resumed] = [(); 2].map(|()| with_pairs(3));
    let flags = format!("{UNET} --lr_policy plateau");
    straight.train(&format!("{flags} --steps 5")).succeeds();
    resumed.train(&format!("{flags} --steps 4")).succeeds();
    let text = resumed
        .train(&format!("{flags} --steps 1 --continue_train"))
        .succeeds();
    assert!(text.contains("after step 5"), "{text}");
    assert_eq!(resumed.saved(|_| true), straight.saved(|_| true));
    assert_eq!(resumed.saved(|name| name.contains("epoch_loss"))[1], 2.0);
}

#[test]
fn both_parts_of_a_step_see_the_same_fake_and_each_step_another() {
    let place = with_pairs(1);
    // Nothing learns, and this loss is the fake's score in one part and its negative in the other.
    let flags = "--lr 0 --gan_mode wgangp --load_size 64 --no_flip --steps 2";
    place.train(&format!("{UNET} {flags}")).succeeds();
    let scores = Vec::from_iter(steps(&place).into_iter().map(|step| {
        let term = |name| step["losses"][name].as_f64().unwrap();
        assert_eq!(term("D_fake"), -term("G_GAN"));
        term("D_fake")
    }));
    assert_ne!(scores[0], scores[1]);
}

#[test]
fn a_tight_limit_keeps_the_unlimited_bits_unless_told_to_halve() {
    let [free, halved, exact] = [(); 3].map(|()| with_pairs(8));
    let flags = format!("{UNET} --ngf 4 --batch_size 8");
    free.train(&format!("{flags} --steps 2")).succeeds();
    let limit = free.summary()["peak_live_bytes"].as_u64().unwrap() * 3 / 4;
    let flags = format!("{flags} --memory-limit {limit}");

    halved
        .train(&format!("{flags} --steps 12 --no-exact"))
        .succeeds();
    assert!(steps(&halved).iter().all(|step| step["micro_batch"] == 4));
    // One part may fit whole, which must not undo the growing wait between climbs.
    let retries = steps(&halved)
        .into_iter()
        .map(|step| step["retries"].as_u64().unwrap());
    assert!(retries.sum::<u64>() <= 3);

    exact.train(&format!("{flags} --steps 2")).succeeds();
    assert!(exact.summary()["peak_reserved_bytes"].as_u64().unwrap() <= limit);
    assert_eq!(exact.saved(|_| true), free.saved(|_| true));
}

#[test]
fn a_failure_between_the_parts_loses_nothing() {
    let [straight, broken] = [(); 2].map(|()| Workplace::empty());
    for place in [&straight, &broken] {
        for (key, side) in [(0, 16), (1, 16), (2, 256), (3, 16)] {
            place.add_picture(&format!("data/train/{key}.png"), 2 * side, side, key);
        }
    }
    let flags = "--model pix2pix --netG resnet_0blocks --ngf 16 --netD pixel --ndf 1 --preprocess none \
        --serial_batches --no_html";
    straight.train(&format!("{flags} --steps 4")).succeeds();

    // The third picture's activations take 4 MiB each. There is room for forward, but not for backward.
    broken
        .train(&format!(
            "{flags} --steps 4 --memory-limit 11MiB --offload-limit 12MiB"
        ))
        .fails(3, "backward through layer G.");
    assert_eq!(steps(&broken).len(), 2);
    broken
        .train(&format!("{flags} --continue_train --steps 2"))
        .succeeds();
    assert!(steps(&broken)[0]["losses"]["D_real"].is_null());
    assert!(broken.saved(|_| true) == straight.saved(|_| true));
}

#[test]
fn a_save_that_fails_after_a_failed_step_is_reported_too() {
    let place = Workplace::empty();
    for (key, side) in [(0, 16), (1, 256)] {
        place.add_picture(&format!("data/train/{key}.png"), 2 * side, side, key);
    }
    fs::create_dir_all(place.path(&CHECKPOINT.replace("_checkpoint", "_net_G"))).unwrap();
    let flags = "--model pix2pix --netG resnet_0blocks --ngf 16 --netD pixel --preprocess none --serial_batches";
    let ending = place.train(&format!(
        "{flags} --steps 2 --memory-limit 2MiB --offload-limit 4MiB"
    ));
    ending.fails(3, "step 2 does not fit");
    assert!(
        ending.text.contains("saving the steps so far failed too"),
        "{}",
        ending.text
    );
}

#[test]
fn the_halves_of_a_pair_are_cropped_and_flipped_alike() {
    let place = with_pairs(1);
    let path = place.path("data/train/0.png");
    let half = Image::open(&path).unwrap();
    let rows = half
        .pixels()
        .chunks(3 * half.width())
        .flat_map(|row| row.repeat(2));
    Image::from_pixels(2 * half.width(), half.height(), 3, rows.collect())
        .unwrap()
        .save(path)
        .unwrap();
    place
        .train(&format!("{UNET} --steps 4 --display_freq 1"))
        .succeeds();
    let shown = |epoch: u32, side| {
        let name = format!("checkpoints/experiment_name/web/images/epoch00{epoch}_real_{side}.png");
        Image::open(place.path(&name)).unwrap()
    };
    assert!((1..=4).all(|epoch| shown(epoch, "A") == shown(epoch, "B")));
    assert_ne!(shown(1, "A"), shown(2, "A"));
}

#[test]
fn b_to_a_turns_a_grey_right_half_into_colour() {
    let place = with_pairs(1);
    for norm in ["instance", "none"] {
        place
            .train(&format!(
                "{UNET} --direction BtoA --input_nc 1 --norm {norm} --steps 1"
            ))
            .succeeds();
        let flags = "--model pix2pix --dataroot data --phase train --direction BtoA --crop_size 64";
        place.run(&format!("test {flags}")).succeeds();
    }
    let result =
        Image::open(place.path("results/experiment_name/train_latest/images/0_real_A.png"));
    let right = Image::open(place.path("data/train/0.png"))
        .unwrap()
        .crop(40, 0, 40, 44)
        .unwrap();
    assert_eq!(
        result.unwrap().to_grey(),
        right.to_grey().resize(64, 64).unwrap()
    );
}

#[test]
fn the_demonstration_learns_under_a_limit_that_is_too_small() {
    let place = Workplace::empty();
    let text = place
        .run("train --model pix2pix --steps 16 --summary summary.json")
        .succeeds();
    assert!(text.contains("so all 16 stay together"), "{text}");
    let distance = |step: usize| steps(&place)[step]["losses"]["G_L1"].as_f64().unwrap();
    assert!(
        distance(15) < 0.7 * distance(0),
        "{} after {}",
        distance(15),
        distance(0)
    );
    let text = place.run("test --model pix2pix --num_test 2").succeeds();
    assert!(text.contains("translated 2 pictures"), "{text}");
}
