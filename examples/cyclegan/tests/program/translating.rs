use std::fs;
use std::path::PathBuf;

use plimsoll::WeightFile;
use plimsoll::data::Image;

use crate::support::{Ending, Workplace};

const RESULTS: &str = "results/experiment_name/test_latest";

fn size_of_result(place: &Workplace, name: &str) -> (usize, usize) {
    let picture = Image::open(place.path(&format!("{RESULTS}/images/{name}.png"))).unwrap();
    (picture.width(), picture.height())
}

#[test]
fn the_references_options_train_and_then_test_without_being_repeated() {
    for flags in [
        "--norm none --netD pixel --gan_mode vanilla --init_type kaiming --lr_policy cosine --display_id -1 --gpu_ids -1",
        "--input_nc 1 --lambda_identity 0 --netD n_layers --n_layers_D 2 --direction BtoA --dropout --lr-policy=step",
        "--preprocess scale_width_and_crop --max_dataset_size 1 --init_type xavier --batch_size 3",
        "--norm batch --gan_mode wgangp --init_type orthogonal --niter 1 --niter_decay 1 --use_wandb --gpu_ids 0,1",
        "--norm batch --dropout --verbose",
    ] {
        let place = Workplace::with_pictures(2);
        place.train(&format!("{flags} --steps 2")).succeeds();
        assert!(
            place
                .run("test --dataroot data --crop_size 24")
                .succeeds()
                .contains("translated 4 pictures")
        );
        for caption in ["real_A", "fake_B", "rec_A", "real_B", "fake_A", "rec_B"] {
            assert_eq!(size_of_result(&place, &format!("001_{caption}")), (24, 24));
        }
    }
}

#[test]
fn each_kind_of_preprocessing_gives_the_references_size() {
    let place = Workplace::empty().with_pytorch_weights();
    place.add_picture("photos/wide.png", 90, 54, 0);
    for (preprocess, size) in [
        ("resize_and_crop", (16, 16)),
        ("crop", (16, 16)),
        ("scale_width", (40, 24)),
        ("scale_width_and_crop", (16, 16)),
        ("none", (88, 56)),
    ] {
        let flags = format!("--preprocess {preprocess} --load_size 40 --crop_size 16");
        place
            .run(&format!(
                "test --model test --model_suffix _B --dataroot photos {flags}"
            ))
            .succeeds();
        assert_eq!(size_of_result(&place, "wide_fake"), size, "{preprocess}");
    }
}

#[test]
fn names_stay_text_in_the_page_and_equal_names_do_not_collide() {
    let place = Workplace::empty().with_pytorch_weights();
    for (key, name) in (0..).zip(["a&amp;b #1.png", "twin.png", "old/TWIN.png"]) {
        place.add_picture(&format!("photos/{name}"), 16, 16, key);
    }
    place
        .run("test --model test --model_suffix _A --dataroot photos --crop_size 16")
        .succeeds();
    let page = fs::read_to_string(place.path(&format!("{RESULTS}/index.html"))).unwrap();
    assert!(
        page.contains("<h2>a&amp;amp;b #1</h2>")
            && page.contains("images/a%26amp%3Bb%20%231_fake.png"),
        "{page}"
    );
    assert_eq!(
        fs::read_dir(place.path(&format!("{RESULTS}/images")))
            .unwrap()
            .count(),
        6
    );
}

#[test]
fn weights_of_another_network_are_named() {
    let place = Workplace::with_pictures(1).with_pytorch_weights();
    let weights = |name: &str| {
        place.path(&format!(
            "checkpoints/experiment_name/latest_net_{name}.pth"
        ))
    };
    fs::copy(weights("D_A"), weights("G_A")).unwrap();
    place.run("test --dataroot data").fails(
        2,
        "latest_net_G_A.pth: does not hold a ResNet or U-Net generator",
    );
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn real_photos_train_and_awkward_formats_translate() {
    let data = PathBuf::from(std::env::var_os("PLIMSOLL_TEST_DATA").unwrap());
    let place = Workplace::empty();
    let run = |words: &str, folder| {
        Ending::from(
            place
                .command(words)
                .arg("--dataroot")
                .arg(data.join(folder))
                .output()
                .unwrap(),
        )
        .succeeds()
    };

    run(
        &crate::support::training("--ngf 8 --lr 0.002 --steps 200"),
        "horse2zebra",
    );
    let summary = place.summary();
    let steps = summary["steps"].as_array().unwrap();
    let cycle = |steps: &[serde_json::Value]| {
        steps
            .iter()
            .map(|step| step["losses"]["cycle_A"].as_f64().unwrap())
            .sum::<f64>()
    };
    assert!(
        cycle(&steps[180..]) < 0.8 * cycle(&steps[..20]),
        "{} after {}",
        cycle(&steps[180..]),
        cycle(&steps[..20])
    );

    let text = run(
        "test --model test --model_suffix _A --crop_size 16 --num_test 1000",
        "image-formats",
    );
    assert!(
        text.contains("skipped 3 of the 238 pictures") && text.contains("translated 235 pictures"),
        "{text}"
    );
}

/// Copies the trained generator `G_A` to `G`, with each tensor's name and values changed.
fn rewrite_generator(place: &Workplace, rename: fn(&str) -> String, change: fn(&mut [f32])) {
    let path = |name| {
        place.path(&format!(
            "checkpoints/experiment_name/latest_net_{name}.safetensors"
        ))
    };
    let file = WeightFile::open(path("G_A")).unwrap();
    let names = Vec::from_iter(file.names());
    let entries = Vec::from_iter(
        (names.iter()).map(|name| (rename(name), file.shape(name).unwrap().to_vec())),
    );
    let values = |index: usize| {
        let mut values = file.read(names[index])?;
        change(&mut values);
        Ok(values)
    };
    WeightFile::write(&path("G"), &entries, &Default::default(), values).unwrap();
}

const ONE_GENERATOR: &str = "test --model test --dataroot data/testA --crop_size 16";

#[test]
fn the_flags_for_dropout_are_obeyed_and_one_that_the_weights_overrule_is_named() {
    let place = Workplace::with_pictures(2);
    place.train("--dropout --steps 1").succeeds();
    rewrite_generator(
        &place,
        |name| name.replace("conv_block.6", "conv_block.5"),
        |_| (),
    );
    let fake = |flags: &str| {
        let text = place.run(&format!("{ONE_GENERATOR} {flags}")).succeeds();
        assert!(!text.contains("the weights decide"), "{text}");
        fs::read(place.path(&format!("{RESULTS}/images/000_fake.png"))).unwrap()
    };
    let (without, with) = (fake("--model_suffix _A --eval"), fake("--model_suffix _A"));
    assert!(without != with);
    assert!(fake("--model_suffix _A --no_dropout") == without && fake("") == without);
    assert!(fake("--dropout") == with);

    let text = place
        .run(&format!(
            "{ONE_GENERATOR} --norm batch --netG unet_32 --input_nc 3"
        ))
        .succeeds();
    let named =
        ["--norm", "--netG", "--input-nc"].map(|flag| text.contains(&format!("than {flag} says")));
    assert_eq!(named, [true, true, false], "{text}");
}

#[test]
fn a_generator_within_a_checkpoint_translates_as_the_bare_one() {
    let place = Workplace::with_pictures(2);
    place.train("--steps 1").succeeds();
    rewrite_generator(&place, str::to_owned, |_| {});
    let translation = || {
        place.run(ONE_GENERATOR).succeeds();
        fs::read(place.path(&format!("{RESULTS}/images/000_fake.png"))).unwrap()
    };
    let bare = translation();
    rewrite_generator(&place, |name| format!("model.{name}"), |_| {});
    assert_eq!(translation(), bare);
}

#[test]
fn a_weight_that_is_not_finite_is_an_error() {
    let place = Workplace::with_pictures(2);
    place.train("--steps 1").succeeds();
    rewrite_generator(&place, str::to_owned, |values| values[0] = f32::NAN);
    place
        .run(ONE_GENERATOR)
        .fails(2, "has values that are not finite");
}

#[test]
fn long_names_and_deep_pictures_are_translated_and_those_left_over_are_counted() {
    let place = Workplace::empty().with_pytorch_weights();
    for end in ["1", "2"] {
        place.add_picture(&format!("photos/{}{end}.png", "é".repeat(124)), 16, 16, 0);
    }
    let deep = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../crates/data/tests/data/fixtures/twelve_bits_u16.png"
    );
    fs::copy(deep, place.path("photos/deep.png")).unwrap();
    let test = |flags: &str| {
        let common = "test --model test --model_suffix _A --dataroot photos --crop_size 16";
        let text = place.run(&format!("{common} {flags}")).succeeds();
        let real = Image::open(place.path(&format!("{RESULTS}/images/deep_real.png"))).unwrap();
        (text, *real.pixels().iter().max().unwrap())
    };
    let (text, brightest) = test("");
    assert!(
        text.contains("deep.png: its values run from 0 to 4095") && brightest < 20,
        "{text}"
    );
    assert_eq!(
        fs::read_dir(place.path(&format!("{RESULTS}/images")))
            .unwrap()
            .count(),
        6
    );
    let (text, brightest) = test("--pixel_range 0..4095 --num_test 1");
    assert!(
        !text.contains("its values run") && brightest == 255,
        "{text}"
    );
    assert!(text.contains("--num-test 3 takes them all"), "{text}");
}
