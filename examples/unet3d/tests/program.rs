//! The program, run as a user would.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use plimsoll_test_support::Ending;

fn unet3d(flags: &str, folder: &Path) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unet3d"));
    command.args(
        "--device cpu --threads 2"
            .split(' ')
            .chain(flags.split_whitespace()),
    );
    command.current_dir(folder).output().unwrap()
}

#[test]
fn it_learns_to_segment() {
    let folder = tempfile::tempdir().unwrap();
    let output = unet3d("--size 16 --channels 8 --epochs 3", folder.path());
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    Ending::from(output).succeeds();
    let dice = text
        .rsplit_once("dice ")
        .unwrap()
        .1
        .split(',')
        .next()
        .unwrap();
    // At this size a lesion is a few voxels, and the organ alone gives at most 0.5.
    assert!(dice.parse::<f64>().unwrap() > 0.45, "{text}");
    Ending::from(unet3d("--size 20", folder.path())).fails(2, "multiple of 8");
}

#[test]
fn a_limit_below_its_largest_tensor_changes_no_bit_of_the_weights() {
    let folder = tempfile::tempdir().unwrap();
    let train = |limit: &str| {
        let said = Ending::from(unet3d(
            &format!("--size 40 --steps 1 --save weights {limit}"),
            folder.path(),
        ))
        .succeeds();
        (fs::read(folder.path().join("weights")).unwrap(), said)
    };
    let ((free, _), (tight, said)) = (train(""), train("--memory-limit 12MiB"));
    assert!(
        said.contains("all 2 stay together") && said.contains(" tiles"),
        "{said}"
    );
    assert!(free == tight);
}

#[test]
fn it_resumes_exactly() {
    plimsoll_test_support::check_resumes_exactly(&[1, 2], || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unet3d"));
        command.args("--device cpu --size 16 --channels 2 --batch-size 16".split(' '));
        command
    });
}
