//! The program, run as a user would.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use flate2::write::GzEncoder;
use plimsoll_test_support::Ending;

const IMAGES: &str = "t10k-images-idx3-ubyte";
const LABELS: &str = "t10k-labels-idx1-ubyte";

fn digits(flags: &str, mnist: Option<&Path>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_digits"));
    command
        .args(["--device", "cpu"])
        .args(flags.split_whitespace());
    command.args(
        mnist
            .iter()
            .flat_map(|folder| ["--mnist".as_ref(), folder.as_os_str()]),
    );
    command.output().unwrap()
}

fn printed(output: Output) -> String {
    let text = String::from_utf8(output.stdout.clone()).unwrap();
    Ending::from(output).succeeds();
    text
}

fn percent_right(text: &str) -> f64 {
    let last = text.rsplit_once(": ").unwrap().1;
    last.split('%').next().unwrap().parse().unwrap()
}

fn idx(shape: &[u32], value: u8) -> Vec<u8> {
    let header = [0x800 + shape.len() as u32]
        .into_iter()
        .chain(shape.iter().copied());
    let mut bytes: Vec<_> = header.flat_map(u32::to_be_bytes).collect();
    bytes.resize(bytes.len() + shape.iter().product::<u32>() as usize, value);
    bytes
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn on_files(files: &[(&str, &[u8])]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    digits("--steps 1", Some(folder.path()))
}

#[test]
fn it_learns_drawn_digits_under_a_limit_that_splits_the_batch() {
    let output = digits("--epochs 2 --memory-limit 6MiB", None);
    assert!(String::from_utf8_lossy(&output.stderr).contains("halving the micro-batch"));
    let text = printed(output);
    assert!(percent_right(&text) > 90.0, "{text}");
}

#[test]
fn a_dry_run_says_what_a_step_needs() {
    let text = printed(digits("--dry-run", None));
    assert!(
        text.contains("smallest limit") && !text.contains("% right"),
        "{text}"
    );
}

#[test]
fn files_are_found_under_each_usual_name_gzipped_or_not() {
    let (images, labels) = (idx(&[10, 28, 28], 9), idx(&[10], 3));
    let test_set = [
        ("t10k-images.idx3-ubyte", &images[..]),
        ("t10k-labels-idx1-ubyte.gz", &labels),
    ];
    assert!(printed(on_files(&test_set)).contains("on 8 digits, with 2 held out"));
    let (images, labels) = (gzipped(&idx(&[7, 28, 28], 9)), gzipped(&idx(&[7], 3)));
    let training_set = [
        ("train-images-idx3-ubyte.gz", &images[..]),
        ("train-labels-idx1-ubyte", &labels),
    ];
    let text = printed(on_files(&[test_set, training_set].concat()));
    assert!(text.contains("on 7 digits, with 10 held out"), "{text}");
}

#[test]
fn damaged_files_are_refused_with_the_cause() {
    let (images, labels) = (idx(&[10, 28, 28], 9), idx(&[10], 3));
    let (mut miscounted, mut corrupt) = (images.clone(), gzipped(&images));
    miscounted[4] = 0xff;
    *corrupt.iter_mut().nth_back(6).unwrap() ^= 1;
    for (images, labels, cause) in [
        (&images[..100], &labels[..], "cut short"),
        (&gzipped(&images)[..30], &labels, "cut short"),
        (&[], &labels, "cut short"),
        (&corrupt, &labels, "checksum"),
        (
            &[&images[..], b"\n"].concat(),
            &labels,
            "goes on past its 10 items",
        ),
        (b"<html>Not Found</html>", &labels, "not an IDX file"),
        (&miscounted, &labels, "past the limit"),
        (&idx(&[10, 32, 32], 9), &labels, "its images are [32, 32]"),
        (&images, &idx(&[9], 3), "9 labels for 10 images"),
        (&images, &idx(&[10], 26), "label 26 is not a digit"),
        (&idx(&[0, 28, 28], 9), &idx(&[0], 3), "no samples"),
    ] {
        Ending::from(on_files(&[(IMAGES, images), (LABELS, labels)])).fails(2, cause);
    }
    Ending::from(on_files(&[(IMAGES, &images)])).fails(2, "labels is missing");
    Ending::from(on_files(&[])).fails(2, "expected a folder with");
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_DATA"]
fn it_reads_97_percent_of_held_out_mnist() {
    let data = env::var_os("PLIMSOLL_TEST_DATA").expect("PLIMSOLL_TEST_DATA is not set");
    let text = printed(digits("", Some(&Path::new(&data).join("mnist"))));
    assert!(
        text.contains("with 2000 held out") && percent_right(&text) >= 97.0,
        "{text}"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_kill_at_any_file_operation_leaves_a_whole_old_or_new_file() {
    let data = tempfile::tempdir().unwrap();
    fs::write(data.path().join(IMAGES), idx(&[10, 28, 28], 9)).unwrap();
    fs::write(data.path().join(LABELS), idx(&[10], 3)).unwrap();
    plimsoll_test_support::faults::check_kills_leave_a_whole_file(|| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_digits"));
        command
            .args("--device cpu --steps 1 --mnist".split(' '))
            .arg(data.path());
        command
    });
}

#[test]
fn it_resumes_exactly() {
    plimsoll_test_support::check_resumes_exactly(&[3, 5, 2], || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_digits"));
        command.args("--device cpu --batch-size 500".split(' '));
        command
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_that_is_killed_at_any_file_operation_resumes_to_the_same_files() {
    use plimsoll_test_support::Outputs;
    use plimsoll_test_support::faults::{Fault, Injector};

    let data = tempfile::tempdir().unwrap();
    fs::write(data.path().join(IMAGES), idx(&[10, 28, 28], 9)).unwrap();
    fs::write(data.path().join(LABELS), idx(&[10], 3)).unwrap();
    let command = |folder: &Path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_digits"));
        command.args("--device cpu --memory-limit 64MiB --batch-size 4 --epochs 2 --save-every 1 --out . --mnist".split(' '));
        command.arg(data.path()).current_dir(folder);
        command.args(
            folder
                .join("latest.safetensors")
                .exists()
                .then_some("--resume"),
        );
        command
    };
    let start = || {
        let folder = tempfile::tempdir().unwrap();
        let command = command(folder.path());
        (folder, command)
    };
    let finish = |folder: &Path| {
        Ending::from(command(folder).output().unwrap()).succeeds();
        Outputs::of(folder)
    };
    let unbroken = {
        let (folder, _) = start();
        finish(folder.path())
    };
    assert_eq!(unbroken.count(".safetensors"), 2);
    Injector::new(Fault::Kill).at_each_operation(start, |folder, ending| {
        finish(folder.path()).assert_equals(&unbroken, &ending.text)
    });
}
