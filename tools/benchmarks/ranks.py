"""Two ranks of one thread against one process of one thread, on the same batch."""

import json
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .options import Options
from .report import Ratio, Row, Table, at_least

MPIRUN = (
    "mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo -n 2"
)
# Without --dataroot the pictures are drawn, and the networks' defaults are small.
TRAIN = "train --device cpu --threads 1 --memory-limit 4GiB --ngf 64 --ndf 64 --netG resnet_9blocks --no-html"
# The first step warms up. With more, or more than two rounds, the section would take over three minutes.
STEPS, ROUNDS = 2, 2


def step_seconds(command: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--steps", str(STEPS), "--summary", "summary.json"]
        ended = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True, check=False)
        if ended.returncode:
            raise SystemExit(f"{ended.stderr}error: this stopped early: {' '.join(command)}")
        steps = json.loads((Path(folder) / "summary.json").read_text())["steps"]
    return float(steps[-1]["seconds"])


def compare(options: Options, size: int) -> Row:
    sizes = f"--batch-size 2 --load-size {size} --crop-size {size}"
    alone = [str(options.program("cyclegan")), *TRAIN.split(), *sizes.split()]
    commands = [alone, [*MPIRUN.split(), *alone]]
    seconds: list[list[float]] = [[], []]
    for number in range(options.rounds or ROUNDS):
        # Every other round runs backwards, which cancels a steady drift.
        for side in (0, 1)[:: 1 if number % 2 else -1]:
            seconds[side].append(step_seconds(commands[side]))
    gain = Ratio.of(*seconds)
    one, two = map(statistics.median, seconds)
    return {"One process, s": one, "Two ranks, s": two, "Throughput ratio": gain, "Target": at_least(1.8, gain.median)}


def measure(options: Options) -> Iterator[Table]:
    label = "CycleGAN, 256 px, batch 2"
    if not options.wants(label):
        return
    if not shutil.which("mpirun") or b"MPI_Init_thread" not in options.program("cyclegan").read_bytes():
        print("Left out the section ranks, which needs Open MPI and `cargo build --release --features mpi`.\n")
        return
    yield Table("Ranks", [{"": label, **compare(options, 256)}])
