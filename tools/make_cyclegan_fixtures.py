"""Writes a tiny CycleGAN's weights and pictures, and what PyTorch makes of them in float64.

Generators are saved in PyTorch's old format with the stale buffers of the published weights, and
discriminators in the zip format. Needs torch, safetensors, numpy and Pillow.
"""

import json
from pathlib import Path

import nets
import pictures
import torch
from safetensors.torch import save_file

FIXTURES = Path(__file__).parent.parent / "examples/cyclegan/tests/program/fixtures"


def main() -> None:
    torch.manual_seed(0)
    model = nets.CycleGan(ngf=4, ndf=2, blocks=2)
    (FIXTURES / "tiny").mkdir(parents=True, exist_ok=True)
    for name, network in model.named_children():
        state, is_old = network.state_dict(), name.startswith("G")
        if is_old:
            state.update({"model.2.running_mean": torch.zeros(4), "model.2.running_var": torch.ones(4)})
        torch.save(state, FIXTURES / f"tiny/latest_net_{name}.pth", _use_new_zipfile_serialization=not is_old)

    pairs = pictures.write_pairs(FIXTURES, count=2, size=32)
    model.double().start()
    expected = {"fake_B": model.G_A(pairs[0][0])}
    losses = []
    for a, b in pairs:
        losses.append({name: loss.item() for name, loss in model.step(a, b).items()})
        for name, parameter in model.named_parameters():
            expected.setdefault(name, parameter.grad.clone())
    save_file({name: value.detach().float() for name, value in expected.items()}, FIXTURES / "expected.safetensors")
    (FIXTURES / "losses.json").write_text(json.dumps(losses, indent=1) + "\n")


if __name__ == "__main__":
    main()
