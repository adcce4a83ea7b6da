"""Writes a tiny CycleGAN's and a tiny pix2pix's weights and pictures, and what PyTorch makes of them in float64.

CycleGAN's generators are saved in PyTorch's old format with the stale buffers of the published weights,
and the other networks in the zip format. Needs torch, safetensors, numpy and Pillow.
"""

import copy
import json
import tempfile
from pathlib import Path

import nets
import numpy
import pictures
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

FIXTURES = Path(__file__).parent.parent / "examples/cyclegan/tests/program/fixtures"


def record_steps(
    folder: Path, model: nets.CycleGan | nets.Pix2Pix, pairs: list[tuple[Tensor, Tensor]], expected: dict[str, Tensor]
) -> None:
    """Writes each step's losses, and `expected` with the first step's gradients and running statistics."""
    losses = []
    for a, b in pairs:
        losses.append({name: loss.item() for name, loss in model.step(a, b).items()})
        for name, parameter in model.named_parameters():
            expected.setdefault(name, parameter.grad.clone())
        for name, buffer in model.named_buffers():
            if "running" in name:
                expected.setdefault(name, buffer.clone())
    save_file({name: value.detach().float() for name, value in expected.items()}, folder / "expected.safetensors")
    (folder / "losses.json").write_text(json.dumps(losses, indent=1) + "\n")


def write_cyclegan(folder: Path) -> None:
    torch.manual_seed(0)
    model = nets.CycleGan(ngf=4, ndf=2, blocks=2)
    (folder / "tiny").mkdir(parents=True, exist_ok=True)
    for name, network in model.named_children():
        state, is_old = network.state_dict(), name.startswith("G")
        if is_old:
            state.update({"model.2.running_mean": torch.zeros(4), "model.2.running_var": torch.ones(4)})
        torch.save(state, folder / f"tiny/latest_net_{name}.pth", _use_new_zipfile_serialization=not is_old)

    pairs = pictures.write_pairs(folder, count=2, size=32)
    model.double().start()
    record_steps(folder, model, pairs, {"fake_B": model.G_A(pairs[0][0])})


def write_pix2pix(folder: Path) -> None:
    torch.manual_seed(0)
    model = nets.Pix2Pix(ngf=1, ndf=2, halvings=6)
    for part in ("tiny", "train"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as apart:
        pairs = pictures.write_pairs(Path(apart), count=2, size=64)
        for name in ("000.png", "001.png"):
            halves = [numpy.array(Image.open(Path(apart, side, name))) for side in ("trainA", "trainB")]
            Image.fromarray(numpy.hstack(halves)).save(folder / "train" / name)

    # Weights this small would leave the picture grey whatever the inner levels did.
    with torch.no_grad():
        for parameter in model.G.parameters():
            parameter *= 10 if parameter.dim() == 4 else 1
        for _ in range(10):
            model.G(pairs[1][0].float())
    for name, network in model.named_children():
        torch.save(network.state_dict(), folder / f"tiny/latest_net_{name}.pth")

    model.double().start(lr=2e-3)
    modes = {"fake_B": True, "eval_fake_B": False}
    fakes = {name: copy.deepcopy(model.G).train(mode)(pairs[0][0]) for name, mode in modes.items()}
    record_steps(folder, model, pairs, fakes)


if __name__ == "__main__":
    write_cyclegan(FIXTURES)
    write_pix2pix(FIXTURES / "pix2pix")
