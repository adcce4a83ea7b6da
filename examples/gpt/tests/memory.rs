//! The program under the smallest limit, and on a long text.

#[allow(dead_code)]
#[path = "../src/text.rs"]
mod text;

use std::process::Command;

use plimsoll_test_support::memory::assert_advice_holds;

#[test]
fn the_advised_limit_trains_however_the_batch_may_be_split() {
    for way in ["", "--no-exact", "--micro-batch 2"] {
        assert_advice_holds("16KiB", |limit| {
            let flags = format!(
                "--device cpu --threads 2 --steps 2 --length 32 --batch-size 4 --sample 2 {way} {limit}"
            );
            let mut program = Command::new(env!("CARGO_BIN_EXE_gpt"));
            program
                .args(flags.split_whitespace())
                .output()
                .unwrap()
                .into()
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_text_takes_no_more_memory_than_a_short_one() {
    use plimsoll_test_support::memory::{MIB, peak_resident};

    let folder = tempfile::tempdir().unwrap();
    let [short, long] = [100, 300_000].map(|lines| {
        std::fs::write(
            folder.path().join("text"),
            "Ahoy, Tromsø!\r\n".repeat(lines),
        )
        .unwrap();
        let flags =
            "--device cpu --text text --steps 1 --length 16 --sample 0 --memory-limit 32MiB";
        let mut program = Command::new(env!("CARGO_BIN_EXE_gpt"));
        peak_resident(program.args(flags.split(' ')).current_dir(&folder))
    });
    assert!(long < short + 12 * MIB, "{long} and {short}");
}

#[test]
fn a_text_read_in_pieces_has_the_tokens_of_the_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("text");
    let line = |n: usize| {
        format!(
            "{}Tromsø's 港 {n}{}\n",
            " ".repeat(n % 3),
            "\n".repeat(n % 2)
        )
    };
    let whole = String::from_iter((0..12_000).map(line));
    std::fs::write(&path, whole.replace('\n', "\r\n")).unwrap();
    for tokens in [text::Tokens::Bytes, text::Tokens::Gpt2] {
        let text = text::Text::read(Some(&path), tokens, &Default::default()).unwrap();
        assert!(text.window(0, text.len()).unwrap() == tokens.encode(&whole).unwrap());
    }
}
