"""Runs the stacked hourglass in Plimsoll and, in float64, in PyTorch, from the same checkpoint.pt.

Prints how far the heatmaps differ, and one training step's loss, running statistics and gradients.
Exits with 1 if any is past its tolerance. Needs torch, safetensors, numpy and Pillow, and
`cargo build --release`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nets
import pictures
import torch
from safetensors.torch import load_file
from torch import Tensor

TOLERANCES = {"heatmaps": 1e-4, "loss": 1e-4, "running_mean": 1e-4, "running_var": 1e-4, "gradients": 2e-2}
PICTURES = ("trainA/000.png", "trainB/000.png")
NO_AUGMENTATION = "--rotation 0 --scale-jitter 0 --flip-chance 0 --colour-jitter 0"


def write_people(folder: Path, joints: int, size: int) -> tuple[Tensor, Tensor]:
    """Writes two people whose crops are their whole pictures. Returns the input and the targets."""
    images = (torch.cat(pictures.write_pairs(folder, 1, size)[0]) + 1) / 2
    points = torch.randint(4, size - 4, (len(images), joints, 2))
    visibility = torch.arange(points[..., 0].numel()).view(len(images), joints, 1) % 3
    side = size / 1.25
    box = [(size - 1 - side) / 2] * 2 + [side] * 2
    keypoints = torch.cat((points, visibility), 2).flatten(1).tolist()
    coco = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(PICTURES)],
        "annotations": [{"image_id": number, "bbox": box, "keypoints": row} for number, row in enumerate(keypoints)],
    }
    (folder / "people.json").write_text(json.dumps(coco) + "\n")

    cells = torch.arange(size // 4, dtype=torch.float64) + 0.5
    sigmas = (cells - (points[..., None].double() + 0.5) / 4) / max(1, size / 256)
    across, down = ((-(sigmas**2) / 2).exp() * (sigmas.abs() <= 4)).unbind(2)
    return images, down[..., :, None] * across[..., None, :] * (visibility[..., None] > 0)


def save_as_reference(state: dict[str, Tensor], optimizer: dict[str, Any], path: Path) -> None:
    renamed = {f"model.module.{name}": value for name, value in state.items()}
    torch.save({"state_dict": renamed, "optimizer": optimizer, "epoch": 3}, path)


def gather(tensors: dict[str, Tensor], ending: str = "") -> Tensor:
    return torch.cat([tensors[name].flatten() for name in sorted(tensors) if name.endswith(ending)])


def run_pytorch(model: nets.Hourglass, images: Tensor, targets: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The results by name, and the gradients by parameter."""
    with torch.no_grad():
        results = {"heatmaps": model.double().eval()(images)[:, -1].contiguous()}
    results["loss"] = model.train().start().step(images, targets)["heatmap"]
    results |= {name: gather(model.state_dict(), name) for name in ("running_mean", "running_var")}
    return results, {name: value.grad for name, value in model.named_parameters() if value.grad is not None}


def run_plimsoll(program: Path, folder: Path, size: int) -> dict[str, Tensor]:
    def run(words: str) -> None:
        common = f"--weights checkpoint.pt --input-size {size} --device cpu --out out"
        subprocess.run([program.resolve(), *words.split(), *common.split()], cwd=folder, check=True)

    run(f"predict --no-flip-test --heatmaps heatmaps.safetensors {' '.join(PICTURES)}")
    recipe = f"--batch-size {len(PICTURES)} --steps 1 {NO_AUGMENTATION}"
    run(f"train --annotations people.json --images . --no-html --summary summary.json {recipe}")
    results = load_file(folder / "heatmaps.safetensors")
    results["loss"] = torch.tensor(json.loads((folder / "summary.json").read_text())["steps"][0]["losses"]["heatmap"])
    weights = load_file(folder / "out/model.safetensors")
    results |= {name: gather(weights, name) for name in ("running_mean", "running_var")}
    # After one step, Adam's first moment is a tenth of the gradient.
    results["gradients"] = 10 * gather(load_file(folder / "out/checkpoint.safetensors"), ".mean")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default="target/release/hourglass")
    parser.add_argument("--stacks", type=int, default=8)
    parser.add_argument("--channels", type=int, default=256)
    parser.add_argument("--size", type=int, default=256)
    args = parser.parse_args()

    torch.manual_seed(0)
    model = nets.Hourglass(args.stacks, args.channels).start()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images, targets = write_people(folder, 16, args.size)
        # A first step gives the checkpoint running statistics and an optimizer's state.
        model.step(images.float(), targets.float())
        save_as_reference(model.state_dict(), model.opt.state_dict(), folder / "checkpoint.pt")
        ours = run_plimsoll(args.program, folder, args.size)
        theirs, gradients = run_pytorch(model, images, targets)
        theirs["gradients"] = gather(gradients)
        model.load_state_dict(load_file(folder / "out/model.safetensors"), strict=True)

    errors = {name: float((ours[name] - value).norm() / value.norm()) for name, value in theirs.items()}
    for name, error in errors.items():
        print(f"{name}: {error:.1e} (tolerance {TOLERANCES[name]:.0e})")
    sys.exit(not all(error <= TOLERANCES[name] for name, error in errors.items()))


if __name__ == "__main__":
    main()
