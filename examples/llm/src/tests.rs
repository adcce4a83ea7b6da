//! What the program does not show: its logits, its tokens, and which of those count.

#[path = "../tests/program/support.rs"]
mod support;

use std::path::Path;

use plimsoll::data::{Dataset, Random};
use plimsoll::no_grad;
use plimsoll::prelude::*;
use plimsoll::program::RunArgs;
use serde_json::Value;

use crate::data::{self, Data};
use crate::model::IGNORED;
use crate::pretrained::Pretrained;
use crate::tokenizer::Tokenizer;
use support::{FAMILIES, Workplace, assert_close, copy_files, expected, fixture, numbers, smollm2};

fn ids(list: &Value) -> Vec<i64> {
    Vec::from_iter(numbers(list).into_iter().map(|id| id as i64))
}

fn check_logits(folder: &Path, expected: &Value) {
    let (device, tokens) = (Device::cpu().unwrap(), ids(&expected["tokens"]));
    let model = Pretrained::find(folder.to_str().unwrap())
        .unwrap()
        .model(&device)
        .unwrap();
    let tokens = Tensor::from_slice(&tokens, &[1, tokens.len()], &device).unwrap();
    let logits = no_grad(|| {
        model
            .logits(&model.hidden(&tokens, &mut [])?)?
            .to_vec::<f32>()
    })
    .unwrap();
    let found = logits
        .into_iter()
        .step_by(expected["every"].as_u64().unwrap() as usize);
    assert_close(
        &Vec::from_iter(found.map(f64::from)),
        &numbers(&expected["logits"]),
        1e-4,
    );
}

fn rows(text: &str, name: &str, tokenizer: &Tokenizer, length: usize) -> Vec<data::Row> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let data = Data::open(
        &folder.path().join(name),
        tokenizer,
        length,
        &RunArgs::default(),
    )
    .unwrap();
    let row = |index| data::rows(&[data.sample(index, &mut Random::new(0)).unwrap()]).remove(0);
    (0..data.len()).map(row).collect()
}

fn check_tokens(folder: &Path, expected: &Value) {
    let tokenizer = Tokenizer::read(folder).unwrap();
    for case in expected["texts"].as_array().unwrap() {
        let found = tokenizer.encode(case["text"].as_str().unwrap()).unwrap();
        assert_eq!(
            Vec::from_iter(found.into_iter().map(i64::from)),
            ids(&case["ids"]),
            "{}",
            case["text"]
        );
    }
    for case in expected["chats"].as_array().unwrap() {
        let (tokens, targets) =
            rows(&case["record"].to_string(), "chat", &tokenizer, 999).remove(0);
        assert_eq!(
            [&tokens[..], &targets[targets.len() - 1..]].concat(),
            ids(&case["ids"]),
            "{}",
            case["record"]
        );
    }
}

#[test]
fn each_familys_logits_are_transformers() {
    for family in FAMILIES {
        check_logits(&Workplace::with(family).path("model"), &expected(family));
    }
}

#[test]
fn tokens_and_chats_are_transformers_on_awkward_text() {
    for kind in ["bytes", "pieces"] {
        check_tokens(&fixture(kind), &expected(kind));
    }
}

#[test]
#[ignore = "needs PLIMSOLL_TEST_MODELS"]
fn smollm2s_logits_tokens_and_chats_are_transformers() {
    check_tokens(&smollm2(), &expected("smollm2"));
    check_logits(&smollm2(), &expected("smollm2"));
}

#[test]
fn replies_are_found_under_templates_that_rewrite_earlier_turns() {
    let folder = tempfile::tempdir().unwrap();
    copy_files(&fixture("bytes"), folder.path());
    for case in expected("bytes")["others"].as_array().unwrap() {
        std::fs::write(
            folder.path().join("chat_template.jinja"),
            case["template"].as_str().unwrap(),
        )
        .unwrap();
        let (_, targets) = rows(
            case["line"].as_str().unwrap(),
            "chat",
            &Tokenizer::read(folder.path()).unwrap(),
            999,
        )
        .remove(0);
        let counted = ids(&case["ids"])
            .into_iter()
            .zip(ids(&case["counts"]))
            .skip(1);
        let counted = counted.map(|(id, counts)| if counts == 1 { id } else { IGNORED });
        assert_eq!(targets, Vec::from_iter(counted), "{}", case["line"]);
    }
}

#[test]
fn every_token_of_a_long_plain_text_is_learnt_once() {
    let tokenizer = Tokenizer::read(&fixture("bytes")).unwrap();
    let text = String::from_iter((0..30_000).map(|n: usize| {
        format!(
            "{}Tromsø's 港 {n}.{}\n",
            " ".repeat(n % 3),
            "\n".repeat(n % 2)
        )
    }));
    let passages = rows(
        &format!("\u{feff}{}", text.replace('\n', "\r\n")),
        "book.txt",
        &tokenizer,
        1000,
    );
    assert!(
        passages
            .iter()
            .rev()
            .skip(1)
            .all(|(tokens, _)| tokens.len() == 999)
    );
    let whole = tokenizer
        .encode(&text)
        .unwrap()
        .into_iter()
        .chain([tokenizer.end])
        .skip(1);
    assert!(
        passages
            .into_iter()
            .flat_map(|(_, targets)| targets)
            .eq(whole.map(i64::from))
    );
}
