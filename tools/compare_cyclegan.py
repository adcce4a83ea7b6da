"""Trains CycleGAN in Plimsoll and in PyTorch, in turn, from the same weights and pictures.

Prints how far the losses differ, and each side's median step time on this machine's cores.
Needs torch, numpy and Pillow, and `cargo build --release`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nets
import pictures
import torch

Steps = list[dict[str, Any]]

# glibc otherwise returns each large freed buffer, and PyTorch pays for the page faults again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36), "MALLOC_TOP_PAD_": str(2**28)}
SETTINGS = ("contiguous", "channels_last")


def prepare(folder: Path, steps: int, size: int) -> None:
    torch.manual_seed(0)
    model = nets.CycleGan()
    for name, network in model.named_children():
        torch.save(network.state_dict(), folder / f"latest_net_{name}.pth")
    torch.save((model.state_dict(), pictures.write_pairs(folder, steps, size)), folder / "start.pt")


def train_pytorch(folder: Path, setting: str) -> Steps:
    layout = torch.channels_last if setting == "channels_last" else torch.contiguous_format
    weights, pairs = torch.load(folder / "start.pt")
    model = nets.CycleGan()
    model.load_state_dict(weights)
    model.to(memory_format=layout).start()
    steps = []
    for pair in pairs:
        begin = time.perf_counter()
        losses = model.step(*(picture.float().contiguous(memory_format=layout) for picture in pair))
        steps.append({"seconds": time.perf_counter() - begin, "losses": {k: v.item() for k, v in losses.items()}})
    return steps


def train_pytorch_apart(folder: Path, setting: str) -> Steps:
    command = [sys.executable, __file__, "--pytorch", str(folder), setting]
    return json.loads(subprocess.check_output(command, env=os.environ | KEEP_FREED_MEMORY))


def train_plimsoll(folder: Path, args: argparse.Namespace) -> dict[str, Any]:
    flags = f"--name . --continue-train --device cpu --load-size {args.size} --crop-size {args.size}"
    flags += f" --steps {args.steps} --serial-batches --no-flip --pool-size 0 --no-html"
    paths = ["--dataroot", folder, "--checkpoints-dir", folder, "--summary", folder / "summary.json"]
    subprocess.run([args.program, "train", *flags.split(), *map(str, paths)], check=True)
    return json.loads((folder / "summary.json").read_text())


def step_time(steps: Steps) -> float:
    """The first step pays for setting up, so it is left out."""
    return statistics.median(step["seconds"] for step in steps[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/cyclegan")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=4, choices=range(2, 101), metavar="N")
    parser.add_argument("--pytorch", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.pytorch:
        print(json.dumps(train_pytorch(Path(args.pytorch[0]), args.pytorch[1])))
        return

    with tempfile.TemporaryDirectory() as name:
        prepare(Path(name), args.steps, args.size)
        ours = train_plimsoll(Path(name), args)
        theirs = {setting: train_pytorch_apart(Path(name), setting) for setting in SETTINGS}

    # Only the contiguous run is a yardstick for values: channels-last has given wrong gradients.
    for number, (our, their) in enumerate(zip(ours["steps"][:2], theirs["contiguous"]), 1):
        worst = max(abs(our["losses"][name] / loss - 1) for name, loss in their["losses"].items())
        print(f"step {number}: the eight losses differ by at most {worst:.1e}")
    our_time = step_time(ours["steps"])
    print(f"Plimsoll: {our_time:.2f} s a step, {ours['peak_reserved_bytes'] / 2**20:.0f} MiB reserved")
    for setting, steps in theirs.items():
        seconds = step_time(steps)
        print(f"PyTorch {torch.__version__}, {setting}: {seconds:.2f} s, {seconds / our_time:.2f} times ours")


if __name__ == "__main__":
    main()
