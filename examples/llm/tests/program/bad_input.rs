use serde_json::json;

use crate::support::Workplace;
use crate::{EVAL, TRAIN};

#[test]
fn what_would_be_ignored_in_a_config_is_refused_by_name() {
    let cases = [
        (
            "model/config.json",
            json!({"model_type": "gemma2"}),
            "architecture gemma2",
        ),
        (
            "model/config.json",
            json!({"architectures": ["LlamaForSequenceClassification"]}),
            "LlamaForSequenceClassification",
        ),
        (
            "model/config.json",
            json!({"hidden_act": "gelu"}),
            "hidden_act = \"gelu\"",
        ),
        (
            "model/config.json",
            json!({"sliding_window": 4}),
            "sliding_window = 4",
        ),
        (
            "model/config.json",
            json!({"quantization_config": {"bits": 4}}),
            "quantization_config",
        ),
        (
            "model/config.json",
            json!({"rope_parameters": {"rope_type": "yarn"}}),
            "of type yarn",
        ),
        (
            "model/config.json",
            json!({"rope_parameters": {"partial_rotary_factor": 0.5}}),
            "partial_rotary_factor",
        ),
        (
            "model/config.json",
            json!({"num_attention_heads": 0}),
            "num_attention_heads is 0",
        ),
        (
            "model/config.json",
            json!({"hidden_size": "wide"}),
            "hidden_size is \"wide\"",
        ),
        (
            "model/config.json",
            json!({"num_hidden_layers": 1}),
            "no place for model.layers.1",
        ),
        (
            "adapter/adapter_config.json",
            json!({"use_dora": true}),
            "use_dora = true",
        ),
        (
            "adapter/adapter_config.json",
            json!({"alpha_pattern": {"q_proj": 1}}),
            "alpha_pattern",
        ),
        (
            "adapter/adapter_config.json",
            json!({"init_lora_weights": "pissa"}),
            "pissa",
        ),
        (
            "adapter/adapter_config.json",
            json!({"r": 3}),
            "does not have the rank",
        ),
    ];
    for (file, change, words) in cases {
        let place = Workplace::with("llama");
        place.edit(file, &change);
        place
            .run(&format!("{EVAL} --adapter adapter"))
            .fails(2, words);
    }
}

#[test]
fn a_bad_line_is_named_before_any_training() {
    let place = Workplace::with("llama");
    let cases: [(&[u8], &str); 9] = [
        (
            b"{\"messages\": [{\"role\": \"Assistant\", \"content\": \"a\"}]}",
            "not one word in lower case",
        ),
        (b"{\"text\": \"cut", "EOF"),
        (b"[1]", "one whole JSON object"),
        (b"{\"text\": 5}", "expected a string"),
        (b"{\"text\": \"\xe9\"}", "unicode"),
        (b"{\"prompt\": \"a\"}", "it needs `text`"),
        (
            b"{\"prompt\": \"a\", \"completion\": []}",
            "must both be strings",
        ),
        (
            b"{\"messages\": [{\"from\": \"gpt\"}]}",
            "message 1 needs a `role`",
        ),
        (
            b"{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]}",
            "no message to learn",
        ),
    ];
    for (line, words) in cases {
        place.write("data.jsonl", [b"{\"text\": \"fine\"}\n\n", line].concat());
        let ending = place.run(TRAIN);
        ending.fails(2, "data.jsonl: line 3: ");
        ending.fails(2, words);
    }
    place.write("data.jsonl", "\n \n");
    place.run(TRAIN).fails(2, "has no samples");
    place.write("latin.txt", b"one\ntwo \xe9\n");
    place
        .run(&format!("{TRAIN} --data latin.txt"))
        .fails(2, "line 2 is not text in UTF-8");
    assert!(!place.path("out/checkpoint.safetensors").exists());
}

#[test]
fn data_as_people_save_it_gives_the_same_loss() {
    let place = Workplace::with("llama");
    let (clean, expected) = (
        String::from_utf8(place.read("data.jsonl")).unwrap(),
        place.loss(EVAL),
    );
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let more_keys = clean
        .trim_end()
        .replace("{\"messages", "{\"id\": 1, \"text\": null, \"messages");
    for content in [windows.into_bytes(), wide, more_keys.into_bytes()] {
        place.write("saved.txt", content);
        assert_eq!(place.loss("eval --model model --data saved.txt"), expected);
    }
}

#[test]
fn truncated_samples_are_counted() {
    let place = Workplace::with("llama");
    place.write("data.jsonl", "{\"text\": \"a\"}\n{\"text\": \"x y z x y z\"}\n{\"prompt\": \"x y z x y z\", \"completion\": \"a\"}");
    for line in [EVAL, TRAIN] {
        let text = place.run(&format!("{line} --length 4")).succeeds();
        assert!(
            text.contains(
                "2 of 3 samples were truncated at --length, 1 of them before any token that counts"
            ),
            "{text}"
        );
        assert_eq!(place.summary()["truncated"], 2);
    }
}

#[test]
fn a_batch_in_which_nothing_counts_teaches_nothing() {
    let (place, line) = (
        Workplace::with("llama"),
        format!("{TRAIN} --length 4 --batch-size 1 --epochs 3"),
    );
    let [counted, emptied] = [
        "{\"text\": \"a b\"}\n",
        "{\"prompt\": \"x y z x y z\", \"completion\": \"a\"}\n",
    ];
    let outcomes = [counted.to_owned(), [emptied, counted, emptied].concat()].map(|data| {
        place.write("data.jsonl", data);
        place.run(&line).succeeds();
        let log = String::from_utf8(place.read("out/loss_log.txt")).unwrap();
        (log[..21].to_owned(), place.read(crate::ADAPTER))
    });
    assert!(outcomes[0] == outcomes[1] && outcomes[0].0.starts_with("step 3  loss "));
    place.write("data.jsonl", emptied);
    place.run(&line).fails(2, "no token that counts");
}

#[test]
fn no_folder_is_left_with_a_mixture_that_would_load_as_another_model() {
    let (place, merge) = (
        Workplace::with("llama"),
        "merge --model model --adapter adapter --out",
    );
    place
        .run(&format!("{merge} adapter"))
        .fails(2, "adapter_config.json");
    place.run(&format!("{merge} out")).succeeds();
    place.run(TRAIN).fails(2, "holds another model");
    std::fs::remove_file(place.path("model/chat_template.jinja")).unwrap();
    place
        .run(&format!("{merge} out"))
        .fails(2, "chat_template.jinja");
}

#[test]
fn flags_that_cannot_be_meant_are_refused() {
    let place = Workplace::with("llama");
    let cases = [
        (
            "--lora-targets q_proj,lm_head",
            "\"lm_head\", which is no linear layer",
        ),
        ("--adapter adapter --lora-rank 4", "--lora-rank differs"),
        ("--full --lora-rank 4", "--full takes neither"),
        ("--out model", "the model's own folder"),
        ("--model adapter", "holds an adapter"),
        ("--model ./nowhere", "there is no folder ./nowhere"),
        ("--resume", "has no checkpoint.safetensors"),
    ];
    for (flags, words) in cases {
        place.run(&format!("{TRAIN} {flags}")).fails(2, words);
    }
}
