//! The `llm` program, as a user runs it.

mod agreement;
mod bad_input;
#[cfg(feature = "download")]
mod download;
mod keeping;
mod memory;
mod support;

use std::process::Command;

use plimsoll_test_support::Ending;
use support::Workplace;

const TRAIN: &str = "train --model model --data data.jsonl --out out";
const EVAL: &str = "eval --model model --data data.jsonl";
const ADAPTER: &str = "out/adapter_model.safetensors";

impl Workplace {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_llm"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command.args("--device cpu --threads 2 --summary summary.json".split(' '));
        command
    }

    fn run(&self, line: &str) -> Ending {
        self.command(line).output().unwrap().into()
    }

    fn loss(&self, line: &str) -> f64 {
        self.run(line).succeeds();
        self.summary()["loss"].as_f64().unwrap()
    }

    fn answer(&self, flags: &str, prompt: &str) -> String {
        let output = self
            .command(&format!("generate {flags}"))
            .args(["--prompt", prompt])
            .output()
            .unwrap();
        let answer = String::from_utf8(output.stdout.clone()).unwrap();
        Ending::from(output).succeeds();
        answer
    }
}
