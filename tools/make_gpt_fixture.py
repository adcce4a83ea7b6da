"""Writes some of the logits that transformers gives, in float64, for distilbert/distilgpt2.

Name the model's model.safetensors. Needs torch, transformers and safetensors.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import GPT2Config, GPT2LMHeadModel

FIXTURE = Path(__file__).parent.parent / "examples/gpt/tests/program/fixtures/distilgpt2.safetensors"
# Keeping one logit in this many keeps the file small.
EVERY = 127


def main() -> None:
    model = GPT2LMHeadModel(GPT2Config(n_layer=6))
    missing, _ = model.load_state_dict(load_file(sys.argv[1]), strict=False)
    assert missing == ["lm_head.weight"], missing
    tokens = torch.arange(40) * 7919 % 3001
    with torch.no_grad():
        logits = model.double().eval()(tokens[None]).logits
    save_file({"tokens": tokens.float(), "logits": logits.flatten()[::EVERY].float().contiguous()}, FIXTURE)


if __name__ == "__main__":
    main()
