"""Writes a tiny model of each family, with what transformers and peft give for it and for SmolLM2.

Name the folder of HuggingFaceTB/SmolLM2-135M-Instruct. Needs torch, transformers, peft and jinja2.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import llm_reference as reference
import torch
import transformers
from llm_reference import AWKWARD, RECORDS, turns
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

FIXTURES = Path(__file__).parent.parent / "examples/llm/tests/fixtures"
VOCABULARY = 330
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 2}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
# Each family's type of weights, and settings that reach all its code.
FAMILIES: dict[str, tuple[torch.dtype, dict[str, Any]]] = {
    "Llama": (
        torch.bfloat16,
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 50.0, **LLAMA3}, "head_dim": 8, "mlp_bias": True},
    ),
    "Mistral": (torch.float16, {"sliding_window": 5, "num_key_value_heads": 1}),
    "Qwen2": (torch.bfloat16, {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}),
    "Qwen3": (torch.float32, {"head_dim": 6, "tie_word_embeddings": True, "attention_bias": True}),
}

CHATML = """{{ bos_token }}{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content | trim }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}"""
# Their `generation` tags tell transformers which tokens count.
TEMPLATES = {
    # Only the last reply keeps its thoughts, and tools are written as JSON.
    "thinking": """{%- set state = namespace(last=-1) %}
{%- for message in messages[::-1] %}
    {%- if state.last < 0 and message.role == 'user' %}{% set state.last = messages | length - loop.index %}{% endif %}
{%- endfor %}
{%- if tools is not none %}{{ tools | tojson }}{{ tools[0] | tojson(indent=2) }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.role != 'assistant' %}{{ message.content + '<|im_end|>\\n' }}{% continue %}{% endif %}
    {%- generation %}
        {%- set parts = (message.content or '').split('</think>') %}
        {%- if loop.index0 > state.last %}{{ '<think>' + parts[:-1] | join | replace('<think>', '') + '</think>' }}{% endif %}
        {{- parts[-1].lstrip('\\n') }}
        {%- for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}
        {{- '<|im_end|>\\n' }}
    {%- endgeneration %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}""",
    # The system message goes into the last question, and a message that calls tools has no content.
    "instruction": """{%- set asked = messages | selectattr('role', 'equalto', 'user') | list %}
{{- bos_token }}
{%- for message in messages if message.role != 'system' %}
    {%- if message.role == 'user' %}
        {{- '[INST] ' + (messages[0].content + '\\n' if message == asked[-1] and messages[0].role == 'system' else '') }}
        {{- message.content + '[/INST]' + eos_token }}
    {%- else %}
        {%- set reply = message.tool_calls | tojson if message.tool_calls else message.content.strip() %}
        {%- generation %}{{ reply + eos_token }}{% endgeneration %}
    {%- endif %}
{%- endfor %}""",
}
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Tromsø <é>", "at": [1.5, None, True]}}}
CHATS: list[dict[str, Any]] = [
    {"messages": turns(AWKWARD[1], AWKWARD[3], AWKWARD[7], AWKWARD[4])},
    RECORDS[3],
    {"messages": turns("Why?", "<think>Hm.</think>\nTides.", "Sure?", "<think>Yes.</think>\nQuite.")},
    {
        "messages": [
            *turns("Tide?"),
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            *turns("?", "Low."),
        ],
        "tools": [{"name": "tide", "about": "'High' or \"low\"", "empty": {}}],
    },
]


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def make_tokenizer(is_byte_level: bool) -> Any:
    """In the manner of Llama 3 and Qwen, or of Llama 2 and Mistral."""
    special = ["<s>", "<|im_start|>", "<|im_end|>"]
    tokenizer = Tokenizer(models.BPE(byte_fallback=not is_byte_level))
    if is_byte_level:
        words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        split = pre_tokenizers.Split(Regex(words + r"|\s*[\r\n]+|\s+(?!\S)|\s+"), "isolated")
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
        alphabet: dict[str, Any] = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": special}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        tokenizer.decoder = decoders.Sequence(steps)
        alphabet = {"limit_alphabet": 30, "special_tokens": special + [f"<0x{byte:02X}>" for byte in range(256)]}
    corpus = [json.dumps(RECORDS), *AWKWARD[1:3], AWKWARD[5], AWKWARD[8]]
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=VOCABULARY, show_progress=False, **alphabet))
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    settings = json.loads(tokenizer.to_str())
    settings["added_tokens"] = settings["added_tokens"][: len(special)]
    plain = Tokenizer.from_str(json.dumps(settings))
    return PreTrainedTokenizerFast(tokenizer_object=plain, bos_token="<s>", eos_token="<|im_end|>")


def tokens_of(tokenizer: Any, templates: dict[str, str]) -> dict[str, Any]:
    def chat(template: str, record: dict[str, Any]) -> dict[str, Any]:
        settings = {"tools": record.get("tools"), "chat_template": template, "return_assistant_tokens_mask": True}
        found = tokenizer.apply_chat_template(record["messages"], **settings)
        return {
            "template": template,
            "line": json.dumps(record),
            "ids": found.input_ids,
            "counts": found.assistant_masks,
        }

    own = [{"messages": turns(text, text)} for text in AWKWARD]
    return {
        "texts": [{"text": text, "ids": tokenizer(text).input_ids} for text in AWKWARD],
        "chats": [{"record": record, "ids": reference.chat_ids(tokenizer, record["messages"])} for record in own],
        "others": [chat(template, record) for template in templates.values() for record in CHATS],
    }


def outcomes(base: Path, adapter: Path, tokenizer: Any, rate: float, every: int) -> dict[str, Any]:
    model, inputs = reference.load(base).eval(), reference.batch(tokenizer)
    prompt = torch.tensor([reference.chat_ids(tokenizer, turns("Name a port."), is_prompt=True)])
    with torch.no_grad():
        tokens = inputs["input_ids"][-1:]
        written = model.generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
        found = {"tokens": tokens[0].tolist(), "every": every, "loss": model(**inputs).loss.item()}
        found["logits"] = [round(logit, 6) for logit in model(tokens).logits.flatten()[::every].tolist()]
    found |= {"counted": int((inputs["labels"][:, 1:] != reference.IGNORED).sum()), "rate": rate}
    found["answer"] = tokenizer.decode(written, skip_special_tokens=True)
    found["lora"] = reference.losses(reference.load(base, adapter), inputs, rate, 10)
    return found | {"full": reference.losses(model, inputs, rate / 10, 3)}


def save_adapter(model: Any, folder: Path) -> None:
    model.peft_config["default"].base_model_name_or_path = None
    model.save_pretrained(folder)
    (folder / "README.md").unlink()


def make_family(name: str, tokenizer: Any) -> None:
    (dtype, settings), folder = FAMILIES[name], FIXTURES / name.lower()
    model = AutoModelForCausalLM.from_config(getattr(transformers, f"{name}Config")(**SIZES | settings))
    for key, parameter in model.named_parameters():
        parameter.data.normal_(1 if "norm" in key else 0, 0.3)
    model.to(dtype).save_pretrained(folder, max_shard_size="15KB" if name == "Mistral" else "1GB")
    targets = ["q_proj", "down_proj"] if name == "Qwen2" else "all-linear"
    lora = {"r": 2, "lora_alpha": 3, "target_modules": targets, "use_rslora": name == "Mistral"}
    save_adapter(reference.with_random_adapter(model.float(), 0.1, **lora), folder / "adapter")
    write_json(folder / "expected.json", outcomes(folder, folder / "adapter", tokenizer, 1e-2, 101))


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for name in ["pieces", "bytes"]:
        tokenizer = make_tokenizer(name == "bytes")
        tokenizer.chat_template = CHATML
        tokenizer.save_pretrained(FIXTURES / name)
        write_json(FIXTURES / name / "tokenizer.json", json.loads((FIXTURES / name / "tokenizer.json").read_text()))
        write_json(FIXTURES / name / "expected.json", tokens_of(tokenizer, TEMPLATES if name == "bytes" else {}))
    (FIXTURES / "data.jsonl").write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS))
    for name in FAMILIES:
        make_family(name, tokenizer)

    real, folder = Path(sys.argv[1]), FIXTURES / "smollm2"
    tokenizer, few = reference.tokenizer(real), {"layers_to_transform": [0, 17, 29]}
    lora = reference.with_random_adapter(reference.load(real), 0.01, r=1, target_modules=["v_proj", "o_proj"], **few)
    save_adapter(lora, folder / "adapter")
    write_json(
        folder / "expected.json", outcomes(real, folder / "adapter", tokenizer, 1e-3, 4999) | tokens_of(tokenizer, {})
    )


if __name__ == "__main__":
    main()
