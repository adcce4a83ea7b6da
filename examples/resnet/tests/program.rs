//! The program, run as a user would, and its network against timm's.

#[path = "../src/network.rs"]
mod network;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use plimsoll::data::Image;
use plimsoll::{Device, Layer, Module, Tensor, WeightFile, eval_mode, nn};
use plimsoll_test_support::Ending;

use crate::network::ResNet;

fn resnet(folder: &Path, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_resnet"));
    command
        .args(["--device", "cpu"])
        .args(flags.split_whitespace());
    command.current_dir(folder).output().unwrap()
}

fn write_class(folder: &Path, name: &str, pictures: usize) {
    for number in 0..pictures {
        let picture = Image::from_pixels(9, 1 + number, 1, vec![200; 9 + 9 * number]).unwrap();
        picture
            .save(folder.join(format!("pets/{name}/{number}.png")))
            .unwrap();
    }
}

#[test]
fn a_frozen_backbone_is_saved_as_it_was_with_a_new_head() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    Ending::from(resnet(
        folder,
        "--steps 1 --size 33 --batch-size 48 --save stripes",
    ))
    .succeeds();
    write_class(folder, "dog", 5);
    write_class(folder, "cat", 6);
    let output = resnet(
        folder,
        "--images pets --weights stripes --freeze --size 33 --epochs 1 --save tuned",
    );
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    Ending::from(output).succeeds();
    assert!(
        printed.contains("9 pictures of 2 classes, with 2 held out"),
        "{printed}"
    );

    let [before, after] =
        ["stripes", "tuned"].map(|name| WeightFile::open(folder.join(name)).unwrap());
    for name in ["conv1.weight", "layer4.0.downsample.1.running_var"] {
        assert_eq!(before.read(name).unwrap(), after.read(name).unwrap());
    }
    assert_eq!(after.shape("fc.weight").unwrap(), [2, 512]);
    assert_eq!(after.metadata("classes"), Some("cat\ndog"));
}

#[test]
fn too_few_pictures_and_other_networks_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write_class(folder, "dog", 5);
    Ending::from(resnet(folder, "--images pets")).fails(2, "at least 2 classes");
    Ending::from(resnet(folder, "--images pets/dog")).fails(2, "for each class");
    fs::create_dir(folder.join("pets/cat")).unwrap();
    Ending::from(resnet(folder, "--images pets")).fails(2, "no pictures in this folder");

    #[derive(Module)]
    struct Other {
        bn1: nn::BatchNorm2d,
    }
    let bn1 = nn::BatchNorm2d::new(64, &Device::cpu().unwrap()).unwrap();
    Other { bn1 }.save_weights(folder.join("other")).unwrap();
    Ending::from(resnet(folder, "--weights other")).fails(2, "not ResNet-18's weights");
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_MODELS"]
fn pretrained_logits_equal_timms() {
    let models = PathBuf::from(
        env::var_os("PLIMSOLL_TEST_MODELS").expect("PLIMSOLL_TEST_MODELS is not set"),
    );
    let device = Device::cpu().unwrap();
    let model = ResNet::new(1000, &device).unwrap();
    let report = model.load_weights(models.join("timm/resnet18.a1_in1k/model.safetensors"));
    assert_eq!(report.unwrap().unused, [""; 0]);
    assert_eq!(model.fc.weight.shape(), [1000, 512]);

    // As in tools/make_resnet_fixture.py.
    let value = |at: u64| (at * at / 1021 % 257) as f32 / 64.0 - 2.0;
    let values = Vec::from_iter((0..2 * 3 * 224 * 224).map(value));
    let images = Tensor::from_slice(&values, &[2, 3, 224, 224], &device).unwrap();
    let logits = eval_mode(|| model.forward(&images)?.to_vec::<f32>()).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/logits.safetensors");
    let expected = WeightFile::open(fixture).unwrap().read("logits").unwrap();
    assert_eq!(logits.len(), expected.len());
    let errors = logits
        .iter()
        .zip(expected)
        .map(|(ours, timms)| (ours - timms).abs());
    let worst = errors.max_by(f32::total_cmp).unwrap();
    println!("the logits differ by at most {worst:e}");
    assert!(worst < 1e-4);
}

#[test]
#[cfg(target_os = "linux")]
fn a_kill_at_any_file_operation_leaves_a_whole_old_or_new_file() {
    let data = tempfile::tempdir().unwrap();
    write_class(data.path(), "dog", 5);
    write_class(data.path(), "cat", 1);
    plimsoll_test_support::faults::check_kills_leave_a_whole_file(|| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_resnet"));
        command
            .args("--device cpu --steps 0 --size 33 --images".split(' '))
            .arg(data.path().join("pets"));
        command
    });
}

#[test]
fn it_resumes_exactly() {
    plimsoll_test_support::check_resumes_exactly(&[1, 1], || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_resnet"));
        command.args("--device cpu --size 33 --batch-size 4".split(' '));
        command
    });
}
