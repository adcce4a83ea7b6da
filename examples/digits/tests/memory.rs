//! The program under the smallest limit.

use std::process::Command;

use plimsoll_test_support::memory::assert_advice_holds;

#[test]
fn the_advised_limit_trains_however_the_batch_may_be_split() {
    for way in ["", "--no-exact", "--micro-batch 2"] {
        assert_advice_holds("64KiB", |limit| {
            let flags = format!("--device cpu --threads 2 --steps 2 --batch-size 4 {way} {limit}");
            let mut program = Command::new(env!("CARGO_BIN_EXE_digits"));
            program
                .args(flags.split_whitespace())
                .output()
                .unwrap()
                .into()
        });
    }
}
