"""Writes the logits that timm's ResNet-18 gives, in float64, for a generated input.

Name the weights of timm/resnet18.a1_in1k. Needs torch, timm and safetensors.
"""

import sys
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

FIXTURE = Path(__file__).parent.parent / "examples/resnet/tests/logits.safetensors"


def main(weights: str) -> None:
    model = timm.create_model("resnet18", checkpoint_path=weights).double().eval()
    at = torch.arange(2 * 3 * 224 * 224).reshape(2, 3, 224, 224)
    with torch.no_grad():
        logits = model((at * at // 1021 % 257).double() / 64 - 2)
    save_file({"logits": logits.float()}, FIXTURE)


if __name__ == "__main__":
    main(*sys.argv[1:])
