use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use plimsoll_nn::WeightFile;
use plimsoll_tensor::{Device, Error, Result};

use crate::{fixture, save_counting};

type Contents = (Vec<(String, Vec<usize>, Vec<f32>)>, Option<String>);

fn read_all(path: &Path) -> Result<Contents> {
    let file = WeightFile::open(path)?;
    file.verify()?;
    static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::cpu().unwrap());
    for name in file.names() {
        file.tensor(name, &DEVICE)?;
    }
    let tensor = |name| Ok((name, file.shape(name).unwrap(), file.read(name)?));
    let tensors = (file.names().map(tensor))
        .map(|tensor| tensor.map(|(name, shape, values)| (name.into(), shape.into(), values)))
        .collect::<Result<_>>()?;
    Ok((tensors, file.metadata("note").map(String::from)))
}

/// The message of `error`, which must be one short line that names the file.
#[track_caller]
fn cause(path: &Path, error: &Error) -> String {
    let message = error.to_string();
    assert_eq!(error.exit_status(), 2, "{message}");
    let cause = message.strip_prefix(&format!("{}: ", path.display()));
    let cause = cause.expect(&message);
    assert!(cause.len() < 1000 && !cause.contains('\n'), "{cause}");
    cause.to_owned()
}

#[test]
fn what_is_not_weights_is_called_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net_G.pth");
    let refusal = |path: &Path| cause(path, &WeightFile::open(path).unwrap_err());
    assert!(refusal(&path).contains("os error 2"));
    assert!(refusal(folder.path()).contains("a folder"));
    assert!(refusal(&fixture("huge_view.pth")).contains("far more than the file holds"));
    for (content, expected) in [
        ("", "empty"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        ("404: Not Found", "not a file of weights"),
        ("}.", "no tensors"),
    ] {
        fs::write(&path, content).unwrap();
        assert!(refusal(&path).contains(expected), "{}", refusal(&path));
    }
}

#[test]
fn a_tensor_that_would_be_misread_is_named() {
    for (name, expected) in [
        ("sparse.pth", r#""odd" is sparse"#),
        ("meta.pth", r#""odd" was saved from the meta device"#),
        ("complex.pth", r#""odd" is of type ComplexFloat"#),
        ("negated.pth", r#""odd" is negated"#),
        ("same_name.pth", r#""a.b" has the same name as another"#),
    ] {
        let path = fixture(name);
        let cause = cause(&path, &read_all(&path).unwrap_err());
        assert!(cause.contains(expected), "{cause}");
    }
}

const FORMATS: [&str; 3] = [
    "tensors_zip.pth",
    "tensors_legacy.pth",
    "python.safetensors",
];

#[test]
fn a_file_cut_short_is_refused_when_opened() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cut");
    for name in FORMATS {
        let bytes = fs::read(fixture(name)).unwrap();
        for len in (1..bytes.len()).rev().step_by(7) {
            fs::write(&path, &bytes[..len]).unwrap();
            let cause = cause(&path, &WeightFile::open(&path).expect_err(name));
            assert!(cause.contains("cut short"), "{name} at {len}: {cause}");
        }
    }
}

#[test]
fn no_flipped_bit_changes_a_checkpoint_unnoticed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    save_counting(&path, &[("a", &[2, 3]), ("b", &[4])]).unwrap();
    let (bytes, original) = (fs::read(&path).unwrap(), read_all(&path).unwrap());
    for bit in 0..bytes.len() * 8 {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        fs::write(&path, flipped).unwrap();
        match read_all(&path) {
            // The flip hit the checksum's own name.
            Ok(contents) => assert_eq!(contents, original, "bit {bit}"),
            Err(error) => drop(cause(&path, &error)),
        }
    }
}

#[test]
fn scrambled_files_give_an_error_or_few_values_and_never_panic() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scrambled");
    let mut random = fastrand::Rng::with_seed(1);
    for name in FORMATS {
        let bytes = fs::read(fixture(name)).unwrap();
        let mut refused = 0;
        for _ in 0..1500 {
            let mut scrambled = bytes.clone();
            for _ in 0..random.usize(1..4) {
                let byte = &mut scrambled[random.usize(..bytes.len())];
                *byte = [*byte ^ 1 << random.u8(..8), random.u8(..), 0xff][random.usize(..3)];
            }
            fs::write(&path, scrambled).unwrap();
            match read_all(&path) {
                Ok((tensors, _)) => assert!(tensors.iter().all(|tensor| tensor.2.len() < 1 << 16)),
                Err(error) => {
                    cause(&path, &error);
                    refused += 1;
                }
            }
        }
        assert!(refused > 500, "{name}: {refused}");
    }
}
