"""Trains CycleGAN for two steps in Plimsoll and in PyTorch, and prints how far the losses differ.

Both start from the same weights and pictures. Needs torch, numpy and Pillow, and `cargo build --release`.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import nets
import pictures
import torch

STEPS = 2


def train_plimsoll(program: str, folder: Path, size: int) -> list[dict[str, float]]:
    flags = f"--name . --continue-train --device cpu --load-size {size} --crop-size {size}"
    flags += f" --steps {STEPS} --serial-batches --no-flip --pool-size 0 --no-html"
    paths = ["--dataroot", folder, "--checkpoints-dir", folder, "--summary", folder / "summary.json"]
    subprocess.run([program, "train", *flags.split(), *map(str, paths)], check=True)
    return [step["losses"] for step in json.loads((folder / "summary.json").read_text())["steps"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/cyclegan")
    parser.add_argument("--size", type=int, default=256)
    args = parser.parse_args()

    torch.manual_seed(0)
    # It stays contiguous, because channels-last has given wrong gradients.
    model = nets.CycleGan().start()
    with tempfile.TemporaryDirectory() as folder:
        for name, network in model.named_children():
            torch.save(network.state_dict(), Path(folder, f"latest_net_{name}.pth"))
        pairs = pictures.write_pairs(Path(folder), STEPS, args.size)
        steps = train_plimsoll(args.program, Path(folder), args.size)
    for number, (ours, (a, b)) in enumerate(zip(steps, pairs), 1):
        worst = max(abs(ours[name] / loss.item() - 1) for name, loss in model.step(a.float(), b.float()).items())
        print(f"step {number}: the eight losses differ by at most {worst:.1e}")


if __name__ == "__main__":
    main()
