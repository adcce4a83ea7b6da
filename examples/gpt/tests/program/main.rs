//! The program as a user runs it, and its model beside PyTorch's.

#[allow(dead_code)]
#[path = "../../src/model.rs"]
mod model;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use plimsoll::{Device, Layer, Module, Parameter, Tensor, Walk, WeightFile, no_grad};
use plimsoll_test_support::{Ending, relative_error};

use model::Gpt;

fn gpt(folder: &Path, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt"));
    command
        .current_dir(folder)
        .args(["--device", "cpu", "--threads", "2"]);
    command.args(flags.split_whitespace()).output().unwrap()
}

/// What a successful run prints.
fn printed(folder: &Path, flags: &str) -> String {
    let output = gpt(folder, flags);
    Ending::from(output.clone()).succeeds();
    String::from_utf8(output.stdout).unwrap()
}

fn distilgpt2() -> PathBuf {
    let models = env::var_os("PLIMSOLL_TEST_MODELS").expect("PLIMSOLL_TEST_MODELS is set");
    Path::new(&models).join("distilbert/distilgpt2/model.safetensors")
}

#[test]
fn it_learns_a_text_and_writes_it_again_from_saved_weights() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("text"), "The tide is in. ".repeat(20)).unwrap();
    let flags = "--text text --length 16 --batch-size 4 --sample 28";
    for more in ["--steps 100 --save saved", "--steps 0 --weights saved"] {
        let written = printed(folder.path(), &format!("{flags} {more}"));
        assert!(
            written.ends_with("The tide is in. The tide is in.\n"),
            "{written}"
        );
    }
}

#[test]
fn it_learns_the_same_in_less_memory_than_its_weights_gradients_and_moments() {
    const LIMIT: u64 = 4 << 20;
    let folder = tempfile::tempdir().unwrap();
    let flags = "--steps 3 --length 32 --batch-size 2 --micro-batch 1 --sample 0";
    printed(folder.path(), &format!("{flags} --save free"));
    printed(
        folder.path(),
        &format!("{flags} --save tight --memory-limit {LIMIT}B"),
    );
    let [free, tight] = ["free", "tight"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(free == tight);
    assert!(4 * free.len() as u64 > LIMIT * 3 / 2);
}

#[test]
fn weights_load_without_the_prefix_and_are_saved_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let model = Gpt::new([256, 8, 64, 1], &Device::cpu().unwrap()).unwrap();
    model.save_weights(folder.path().join("bare")).unwrap();
    printed(
        folder.path(),
        "--weights bare --save saved --steps 0 --sample 12",
    );
    let [bare, saved] =
        ["bare", "saved"].map(|name| WeightFile::open(folder.path().join(name)).unwrap());
    assert_eq!(saved.metadata("format"), Some("pt"));
    assert_eq!(saved.names().count(), 16);
    for name in bare.names() {
        assert_eq!(
            saved.read(&format!("transformer.{name}")).unwrap(),
            bare.read(name).unwrap()
        );
    }
}

/// Whatever tensors a file is to hold.
struct Named(Vec<(String, Parameter)>);

impl Module for Named {
    fn visit(&self, walk: &mut Walk) {
        for (name, parameter) in &self.0 {
            walk.child(name, parameter);
        }
    }
}

#[test]
fn no_tensor_of_a_file_is_dropped() {
    let (folder, device) = (tempfile::tempdir().unwrap(), Device::cpu().unwrap());
    let path = folder.path().join("weights");
    let [model, other] = [(); 2].map(|()| Gpt::new([256, 8, 64, 2], &device).unwrap());
    let table = |model: &Gpt| model.parameters().remove(0).1;
    let load = |without: &str, more: (&str, Parameter)| {
        let kept = model
            .parameters()
            .into_iter()
            .filter(|(name, _)| name != without);
        let kept = kept.map(|(name, parameter)| (format!("transformer.{name}"), parameter));
        Named(kept.chain([(more.0.into(), more.1)]).collect())
            .save_weights(&path)
            .unwrap();
        Gpt::load(&path, &device)
            .map(drop)
            .map_err(|error| error.to_string())
    };
    let tied = || ("lm_head.weight", table(&model));
    assert_eq!(load("", tied()), Ok(()));
    let compiled = model
        .parameters()
        .into_iter()
        .map(|(name, parameter)| (format!("model._orig_mod.transformer.{name}"), parameter));
    Named(compiled.collect()).save_weights(&path).unwrap();
    Gpt::load(&path, &device).unwrap();
    let config = folder.path().join("config.json");
    std::fs::write(
        &config,
        r#"{"model_type": "gpt2", "n_embd": 64, "n_head": 4}"#,
    )
    .unwrap();
    assert!(load("", tied()).unwrap_err().contains("its n_head is 4"));
    std::fs::remove_file(config).unwrap();
    for (outcome, words) in [
        (
            load("", ("lm_head.weight", table(&other))),
            "lm_head differs",
        ),
        (
            load("", ("score.weight", table(&other))),
            "no place for score.weight",
        ),
        (load("h.1.ln_1.weight", tied()), "no place for h.1."),
        (load("h.1.ln_2.bias", tied()), "h.1.ln_2.bias"),
    ] {
        let message = outcome.unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_text_saved_on_windows_teaches_the_same() {
    let (folder, clean) = (tempfile::tempdir().unwrap(), "Ahoy, Tromsø!\n".repeat(3));
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let weights = [clean.into_bytes(), windows.into_bytes(), wide].map(|bytes| {
        fs::write(folder.path().join("text"), bytes).unwrap();
        printed(
            folder.path(),
            "--text text --length 16 --steps 1 --sample 0 --save saved",
        );
        fs::read(folder.path().join("saved")).unwrap()
    });
    assert!(weights.iter().all(|saved| *saved == weights[0]));
}

#[test]
fn bad_files_are_named() {
    let (folder, device) = (tempfile::tempdir().unwrap(), Device::cpu().unwrap());
    fs::write(folder.path().join("short"), "Ahoy").unwrap();
    fs::write(folder.path().join("binary"), [0xff; 200]).unwrap();
    for (name, sizes) in [("narrow", [256, 8, 48, 1]), ("foreign", [300, 8, 64, 1])] {
        let model = Gpt::new(sizes, &device).unwrap();
        model.save_weights(folder.path().join(name)).unwrap();
    }
    for (flags, words) in [
        ("--text short", "more than 128 tokens"),
        ("--text binary", "UTF-8"),
        ("--weights narrow", "not the weights of a GPT-2"),
        ("--weights foreign", "300 tokens"),
        ("--text short --save short", "is an input"),
        ("--weights narrow --save narrow", "is an input"),
    ] {
        Ending::from(gpt(folder.path(), flags)).fails(2, words);
    }
    let refused = gpt(folder.path(), "--save short/weights --steps 1");
    assert!(
        !refused.status.success() && refused.stdout.is_empty(),
        "it trained first"
    );
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_MODELS"]
fn the_logits_of_distilgpt2_equal_pytorchs() {
    /// As in `tools/make_gpt_fixture.py`.
    const EVERY: usize = 127;
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/program/fixtures");
    let pytorch = WeightFile::open(fixture.join("distilgpt2.safetensors")).unwrap();
    let [tokens, expected] = ["tokens", "logits"].map(|name| pytorch.read(name).unwrap());
    let (tokens, device) = (
        Vec::from_iter(tokens.iter().map(|&it| it as i64)),
        Device::cpu().unwrap(),
    );
    let tokens = Tensor::from_slice(&tokens, &[1, tokens.len()], &device).unwrap();
    let model = Gpt::load(&distilgpt2(), &device).unwrap();
    let logits = no_grad(|| model.forward(&tokens)?.to_vec::<f32>()).unwrap();
    let logits = Vec::from_iter(logits.into_iter().step_by(EVERY));
    let gaps = logits
        .iter()
        .zip(&expected)
        .map(|(ours, theirs)| (ours - theirs).abs());
    let (error, worst) = (relative_error(&logits, &expected), gaps.fold(0.0, f32::max));
    println!("relative error {error:e}, largest difference {worst:e}");
    assert!(error < 1e-6 && worst < 1e-4, "{error} and {worst}");
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_MODELS"]
fn distilgpt2_reads_and_writes_its_own_tokens() {
    let (folder, counting) = (tempfile::tempdir().unwrap(), "1,2,3,4,5,6,7,8,9,10,11");
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt"));
    fs::write(folder.path().join("text"), counting).unwrap();
    let flags =
        format!("--device cpu --text text --length 8 --steps 0 --sample 4 --prompt {counting}");
    command.current_dir(folder.path()).args(flags.split(' '));
    let output = command.arg("--weights").arg(distilgpt2()).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        format!("{counting},12,13\n")
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_kill_at_any_file_operation_leaves_a_whole_old_or_new_file() {
    plimsoll_test_support::faults::check_kills_leave_a_whole_file(|| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpt"));
        command.args("--device cpu --steps 1 --length 4 --sample 0".split(' '));
        command
    });
}

#[test]
fn resuming_with_a_shorter_schedule_says_so_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let said = |flags| {
        Ending::from(gpt(
            folder.path(),
            &format!("--length 4 --sample 0 --out out {flags}"),
        ))
        .succeeds()
    };
    said("--total-steps 4 --steps 2");
    let text = said("--steps 2 --resume");
    assert!(
        text.contains("--total-steps is now 2") && text.contains("all its steps"),
        "{text}"
    );
    assert!(said("--total-steps 4 --resume").contains("latest.safetensors after step 4"));
    Ending::from(gpt(folder.path(), "--out out --save out/best.safetensors"))
        .fails(2, "two outputs");
}

#[test]
fn it_resumes_exactly() {
    plimsoll_test_support::check_resumes_exactly(&[2, 3], || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpt"));
        command.args("--device cpu --length 8 --sample 0 --total-steps 5".split(' '));
        command
    });
}
