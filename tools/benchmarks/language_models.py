"""The language models that are timed, and their inputs."""

import json
import math
import os
import shutil
from pathlib import Path

import torch

# Where `.ci/run` puts the pretrained models.
MODELS = os.environ.get("PLIMSOLL_TEST_MODELS", "target/ci-tools/models")
PROMPT = "What is a Plimsoll line?"
WRITTEN_TOKENS = 64
LLAMA_3_8B = {"vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "rope_theta": 500000}


def smollm2(size: str) -> Path:
    folder = Path(MODELS, f"HuggingFaceTB/SmolLM2-{size}-Instruct").absolute()
    if not folder.is_dir():
        raise SystemExit(f"error: run `hf download HuggingFaceTB/{folder.name} --local-dir {folder}`")
    return folder


def write_text(path: Path, tokens: int) -> Path:
    """Lines that are all truncated, so that every sample is as long as the run allows."""
    line = json.dumps({"text": " ".join(f"ship {number % 97} sails" for number in range(tokens))})
    path.write_text(f"{line}\n" * 16)
    return path


def write_llama_3_8b(folder: Path) -> Path:
    """Its shape, with random weights of bf16 and SmolLM2's tokenizer."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**LLAMA_3_8B, max_position_embeddings=8192)
    config.save_pretrained(folder)
    for path in smollm2("135M").glob("tokenizer*.json"):
        shutil.copy(path, folder)
    with torch.device("meta"):
        shapes = {name: list(weight.shape) for name, weight in LlamaForCausalLM(config).state_dict().items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    # Its length is prime, so no two rows are alike.
    noise = (torch.randn(15_485_863) * 0.02).bfloat16()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            values = noise.roll(file.tell()) if len(shape) == 2 else torch.ones(shape).bfloat16()
            for start in range(0, math.prod(shape), len(values)):
                file.write(values[: math.prod(shape) - start].view(torch.int16).numpy().data)
    return folder
