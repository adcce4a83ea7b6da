"""Compares bf16 and f16 with f32 on both programs, and prints the tables of docs/precision.md.

Memory comes from dry runs at full size. Losses come from each program's
demonstration, with the same seed. Needs `cargo build --release`, and nothing beyond Python's own library.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

Summary = dict[str, Any]

PRECISIONS = ("f32", "bf16", "f16")
FULL_SIZE = {
    "cyclegan": "--load-size 256 --crop-size 256 --ngf 64 --ndf 64 --netG resnet_9blocks --n-layers-D 3 --batch-size 1",
    "hourglass": "--stacks 2 --channels 256 --input-size 256 --batch-size 4",
}
RATES = {"cyclegan": 0.001, "hourglass": 0.004}
WINDOWS = 4


def train(options: argparse.Namespace, program: str, flags: str) -> Summary:
    with tempfile.TemporaryDirectory() as folder:
        out = "--checkpoints-dir" if program == "cyclegan" else "--out"
        words = f"train {out} run --summary summary.json --no-html --device {options.device} --memory-limit 50% {flags}"
        subprocess.run([options.programs / program, *words.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        summary: Summary = json.loads((Path(folder) / "summary.json").read_text())
        return summary


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: object) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare_memory(options: argparse.Namespace) -> None:
    heading("Program", "Precision", "Activations, MiB", "Of f32", "Peak, MiB", "Of f32")
    for program, flags in FULL_SIZE.items():
        runs = {name: train(options, program, f"{flags} --dry-run --steps 2 --precision {name}") for name in PRECISIONS}
        for name, run in runs.items():
            keys = ("peak_activation_bytes", "peak_live_bytes")
            pairs = [(f"{run[key] / 2**20:,.0f}", f"{run[key] / runs['f32'][key]:.3f}") for key in keys]
            row(program, name, *pairs[0], *pairs[1])


def mean_losses(run: Summary, steps: int) -> list[float]:
    """The mean, in each window of steps, of the sum of the logged losses."""
    totals = [sum(step["losses"].values()) for step in run["steps"]]
    assert len(totals) == steps
    return [statistics.mean(totals[part * steps // WINDOWS : (part + 1) * steps // WINDOWS]) for part in range(WINDOWS)]


def compare_losses(options: argparse.Namespace) -> None:
    steps = options.steps
    windows = [f"{part * steps // WINDOWS + 1}–{(part + 1) * steps // WINDOWS}" for part in range(WINDOWS)]
    heading("Program", "Run", *(f"Steps {window}" for window in windows))
    for program, rate in RATES.items():
        runs = {name: f"--precision {name} --lr {rate}" for name in PRECISIONS}
        # Training magnifies any difference, so this shows how far apart equally good runs drift.
        runs["f32, rate 0.1% higher"] = f"--precision f32 --lr {rate * 1.001}"
        with ThreadPoolExecutor() as pool:
            lines = [f"{flags} --steps {steps} --seed {options.seed} --threads 1" for flags in runs.values()]
            exact, *others = (mean_losses(run, steps) for run in pool.map(partial(train, options, program), lines))
        row(program, "f32", *(f"{mean:.4g}" for mean in exact))
        for name, means in zip(list(runs)[1:], others):
            row(program, name, *(f"{mean / expected - 1:+.1%}" for mean, expected in zip(means, exact)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = {"memory": compare_memory, "losses": compare_losses}
    parser.add_argument("table", nargs="?", choices=tables, help="by default all")
    parser.add_argument("--programs", type=lambda text: Path(text).resolve(), default="target/release")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=200, choices=range(WINDOWS, 801), metavar="N")
    options = parser.parse_args()
    for name in [options.table] if options.table else tables:
        tables[name](options)


if __name__ == "__main__":
    main()
