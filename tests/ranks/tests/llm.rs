#[path = "../../../examples/llm/tests/program/support.rs"]
mod support;

use std::fs;

use crate::cyclegan::DIFFER;
use crate::launch::Site;
use support::{assert_close, copy_files, expected, furnish, losses_in, numbers};

#[test]
fn ranks_with_samples_of_other_lengths_train_as_peft_does_on_the_first_ranks_weights() {
    let site = Site::new();
    furnish(&site.path(""), "llama");
    copy_files(&site.path("model"), &site.path("other"));
    let mut weights = fs::read(site.path("other/model.safetensors")).unwrap();
    *weights.last_mut().unwrap() ^= 0x80;
    fs::write(site.path("other/model.safetensors"), weights).unwrap();
    let line = |model| {
        format!(
            "llm train --device cpu --threads 1 --model {model} --adapter adapter --data data.jsonl --val-data data.jsonl --out out --epochs 3 --lr 0.01 --summary summary.json"
        )
    };
    for models in [["model"; 3], ["model", "other", "model"]] {
        let text = site.run(&models.map(line)).succeeds();
        assert_eq!(text.contains(DIFFER), models[1] == "other", "{text}");
        let found = [
            losses_in(&site.summary()),
            vec![site.summary()["val_loss"].as_f64().unwrap()],
        ];
        assert_close(
            &found.concat(),
            &numbers(&expected("llama")["lora"])[..4],
            1e-4,
        );
    }
}
