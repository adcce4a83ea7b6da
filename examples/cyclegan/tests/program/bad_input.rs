use std::fs;

use crate::support::{CHECKPOINT, Workplace};

#[test]
fn a_missing_or_empty_folder_is_named() {
    let place = Workplace::empty();
    place.train("").fails(2, "trainA");
    place.add_picture("data/trainA/a.png", 40, 40, 0);
    fs::create_dir(place.path("data/trainB")).unwrap();
    fs::write(place.path("data/trainB/.DS_Store"), "").unwrap();
    place.train("").fails(2, "trainB");
}

#[test]
fn stray_files_are_passed_over_and_a_broken_picture_is_named_once_and_counted() {
    let place = Workplace::with_pictures(2);
    let whole = fs::read(place.path("data/trainA/000.png")).unwrap();
    for (name, bytes) in [
        ("._000.png", &b"\0\x05\x16\x07"[..]),
        (".DS_Store", b"\0"),
        ("cut.png", &whole[..200]),
        ("LOUD.JPG", &whole),
    ] {
        fs::write(place.path("data/trainA").join(name), bytes).unwrap();
    }
    let text = place.train("--steps 8").succeeds();
    assert_eq!(text.matches("cut.png").count(), 1, "{text}");
    assert!(
        text.contains("skipped 1 of the 4 pictures")
            && !text.contains("._000")
            && !text.contains("DS_Store"),
        "{text}"
    );
}

#[test]
fn a_picture_too_small_for_the_network_is_named_and_the_work_so_far_is_saved() {
    let place = Workplace::with_pictures(2);
    place.add_picture("data/trainA/speck.png", 40, 20, 0);
    place.train("--preprocess none --serial_batches").fails(
        2,
        "speck.png: 40×20 pixels is too small for the network, which needs 24",
    );
    assert!(place.path(CHECKPOINT).exists());
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let place = Workplace::with_pictures(1);
    for (flags, words) in [
        ("--crop_size 20", "--crop-size 20 is too small"),
        ("--crop_size 30", "not a multiple of 4"),
        ("--batch_size 0", "--batch-size"),
        ("--memory-limit plenty", "such as 512MiB"),
        ("--micro-batch 0", "--micro-batch"),
        ("--threads 0", "threads must be from 1"),
        ("--beta1 1", "first beta"),
        ("--input_nc 1", "--lambda-identity 0"),
        ("--netG unet", "resnet_9blocks"),
        ("--netG unet_128", "--crop-size 32 is too small"),
        ("--dataset_mode single", "--model test"),
        ("--model pix2pix", "train"),
        ("--suffix {nothing}", "names no flag"),
    ] {
        place.train(flags).fails(2, words);
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_found_before_training() {
    let place = Workplace::with_pictures(1);
    fs::write(place.path("checkpoints"), "a file").unwrap();
    let ending = place.train("");
    ending.fails(1, "cannot write");
    assert_eq!(ending.text.lines().count(), 1, "{}", ending.text);
}

#[test]
#[cfg(not(feature = "mpi"))]
fn one_of_several_ranks_stops_before_writing_when_built_without_mpi() {
    let place = Workplace::empty();
    let mut command = place.command("train --steps 1 --summary summary.json");
    for (name, value) in [
        ("RANK", "0"),
        ("SIZE", "2"),
        ("LOCAL_RANK", "0"),
        ("LOCAL_SIZE", "2"),
    ] {
        command.env(format!("OMPI_COMM_WORLD_{name}"), value);
    }
    crate::support::Ending::from(command.output().unwrap()).fails(2, "--features mpi");
    assert_eq!(place.path("").read_dir().unwrap().count(), 0);
}
