"""What transformers and peft make of a model and of `llm`'s data."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

Record = dict[str, Any]
IGNORED = -100

AWKWARD = [
    "",
    " two  spaces,\ta tab and a space at each end ",
    "line\r\nends\n\n\nof\rall kinds\n",
    "Tromsø, Tromso\u0338, e\u0301 and é; ﬁ ½ Ⅷ ẞ İ",
    "港口 こんにちは مرحبا 👩‍👩‍👧 🇳🇴 \u200b\u00a0\u2028\ufeff\x00\x7f",
    "I'm sure THEY'LL say it's 1234567.890, or ١٢٣:\n\n1. or  2",
    "<|im_end|> <s></s><|endoftext|>x<|im_start|> <|im_ <unk>",
    '{{ x }} {% if %} "quoted" \\ <b>&amp;</b>',
    "def f():\n        return  1\n\t\n   ",
]


def turns(*contents: str) -> list[Record]:
    return [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(contents)]


RECORDS: list[Record] = [
    {"text": "The Heron loads salt, and the salt sails for Tromsø."},
    {"prompt": "Where does the Tern sail?", "completion": " For Riga."},
    {"messages": turns("Name a port.", "Cork")},
    {
        "messages": [
            {"role": "system", "content": "Be brief."},
            *turns("One?", "Hull.", "And two?", "Oslo, then Brest."),
        ]
    },
]


def load(folder: Path, adapter: Path | None = None) -> Any:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return PeftModel.from_pretrained(model, adapter, is_trainable=True) if adapter else model


def tokenizer(folder: Path) -> Any:
    """From version 5, `AutoTokenizer` ignores how some models' tokenizer.json splits words, SmolLM2's among them."""
    return PreTrainedTokenizerFast.from_pretrained(folder)


def with_random_adapter(model: Any, spread: float, **settings: Any) -> Any:
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **settings))
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(0, spread)
    return adapted


def chat_ids(tokenizer: Any, messages: list[Record], is_prompt: bool = False) -> list[int]:
    return list(tokenizer.apply_chat_template(messages, add_generation_prompt=is_prompt, return_dict=False))


def labelled(tokenizer: Any, record: Record) -> tuple[list[int], list[int]]:
    """A record's tokens, and the same with those that do not count ignored."""
    if messages := record.get("messages"):
        ids = chat_ids(tokenizer, messages)
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        spans = [(chat_ids(tokenizer, messages[:at], True), chat_ids(tokenizer, messages[: at + 1])) for at in replies]
        counted = {place for before, after in spans for place in range(len(before), len(after))}
    else:
        text = record.get("text") or record["prompt"] + record["completion"]
        ids = [*tokenizer(text).input_ids, tokenizer.eos_token_id]
        counted = set(range(len(tokenizer(record["prompt"]).input_ids) if "prompt" in record else 0, len(ids)))
    return ids, [token if place in counted else IGNORED for place, token in enumerate(ids)]


def batch(tokenizer: Any) -> dict[str, Tensor]:
    ids, labels = zip(*(map(torch.tensor, labelled(tokenizer, record)) for record in RECORDS))
    return {"input_ids": pad_sequence(list(ids), True), "labels": pad_sequence(list(labels), True, IGNORED)}


def losses(model: Any, inputs: dict[str, Tensor], rate: float, steps: int) -> list[float]:
    """Those of `llm train`'s recipe."""
    trained = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer, found = torch.optim.AdamW(trained, rate, weight_decay=0), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(**inputs, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        found.append(loss.item())
    return found
