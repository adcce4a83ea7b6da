"""Times the full CycleGAN step (256 px, batch 1) under several memory limits, on the CPU.

The runs take turns, a step each, so that a machine whose speed drifts treats them alike. Prints each
limit's time as a ratio to the unlimited step's, its peak resident memory, and whether the weights
equal the unlimited run's. Linux only. Needs torch, numpy, Pillow and matplotlib, and
`cargo build --release`.
"""

import argparse
import hashlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import compare_cyclegan
from matplotlib import pyplot

MIB = 2**20
STEPS = 7
# PyTorch's live tensors at the peak of this step, from its profiler's allocation events.
PYTORCH_MIB = 2528


class Run:
    """`cyclegan train` under one limit, paused between its turns."""

    def __init__(self, program: str, pictures: Path, limit_mib: int | None, is_cached: bool = True) -> None:
        self.folder, self.is_cached = Path(tempfile.mkdtemp(dir=pictures)), is_cached
        self.seconds: list[float] = []
        self.resident_mib = 0.0
        flags = f"--name . --device cpu --load-size 256 --steps {STEPS} --print-freq 1 --no-html".split()
        flags += ["--memory-limit", f"{limit_mib}MiB"] if limit_mib else []
        paths = ["--dataroot", pictures, "--checkpoints-dir", self.folder, "--offload-dir", self.folder / "offload"]
        command = [program, "train", *flags, *map(str, paths), "--summary", str(self.folder / "summary.json")]
        self.child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.run_until("training on")

    def run_until(self, cue: str) -> float:
        """Lets it run until it prints `cue`, and returns how long that took."""
        assert self.child.stderr
        is_done = threading.Event()
        watcher = threading.Thread(target=self.watch, args=[is_done], daemon=True)
        watcher.start()
        begin = time.perf_counter()
        self.child.send_signal(signal.SIGCONT)
        while cue not in (line := self.child.stderr.readline()):
            if not line or line.startswith("error"):
                raise SystemExit(f"cyclegan stopped early. {line}")
        self.child.send_signal(signal.SIGSTOP)
        seconds = time.perf_counter() - begin
        is_done.set()
        watcher.join()
        return seconds

    def watch(self, is_done: threading.Event) -> None:
        while not is_done.wait(0.02):
            with suppress(OSError, IndexError):
                # The kernel keeps the peak, so the last reading covers all that came before it.
                status = Path(f"/proc/{self.child.pid}/status").read_text()
                self.resident_mib = int(status.split("VmHWM:")[1].split()[0]) / 1024
                if not self.is_cached:
                    self.drop_from_page_cache()

    def drop_from_page_cache(self) -> None:
        """Writes the offload file to the disk, and has the system forget its pages."""
        for link in Path(f"/proc/{self.child.pid}/fd").iterdir():
            if link.readlink().is_relative_to(self.folder / "offload"):
                with link.open("rb") as file:
                    os.fdatasync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self) -> None:
        self.run_until("peak memory")
        self.child.send_signal(signal.SIGCONT)
        self.child.communicate()
        self.summary = json.loads((self.folder / "summary.json").read_text())
        files = sorted(self.folder.glob("latest_net_*"))
        self.weights = hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()

    def row(self, unlimited: "Run") -> list[str]:
        # The first step has no earlier one from which to learn the order of uses.
        ratios = sorted(ours / theirs for ours, theirs in zip(self.seconds[1:], unlimited.seconds[1:]))
        last = self.summary["steps"][-1]
        sizes = [self.summary["peak_reserved_bytes"], self.resident_mib * MIB]
        sizes += [last["recomputed_bytes"], last["offloaded_bytes"]]
        return [
            f"{self.step_time():.2f}",
            f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            *(f"{size / MIB:.0f}" for size in sizes),
            "yes" if self.weights == unlimited.weights else "NO",
        ]

    def step_time(self) -> float:
        return statistics.median(self.seconds[1:])


def disk_speeds(folder: Path) -> tuple[float, float]:
    """MiB a second to write and to read 1 GiB, past the page cache."""
    block, blocks = os.urandom(4 * MIB), 256
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        begin = time.perf_counter()
        for _ in range(blocks):
            file.write(block)
        os.fdatasync(file.fileno())
        written = time.perf_counter()
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(0)
        forgotten = time.perf_counter()
        while file.read(len(block)):
            pass
        return 1024 / (written - begin), 1024 / (time.perf_counter() - forgotten)


def plot(path: Path, ours: dict[float, float], pytorch_seconds: float) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plimsoll"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    axes.plot(*zip(*sorted(ours.items())), "o-", label="Plimsoll")
    axes.plot([PYTORCH_MIB], [pytorch_seconds], "s", label="PyTorch")
    axes.set_xscale("log", base=2)
    ticks = [64, 128, 256, 512, 1024, 2048]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="memory (MiB)", ylabel="seconds a step", ylim=(0, 1.15 * max(pytorch_seconds, *ours.values())))
    axes.set_title("CycleGAN at 256 px, batch 1, on the CPU")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/cyclegan")
    parser.add_argument("--limits", type=int, nargs="+", default=[2048, 1024, 512, 256, 49], metavar="MIB")
    parser.add_argument("--uncached", type=int, default=512, metavar="MIB", help="also run this limit past the cache")
    parser.add_argument("--plot", type=Path, help="also time PyTorch, and draw both in this file")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        compare_cyclegan.prepare(folder, 4, 256)
        runs = {str(limit): Run(args.program, folder, limit) for limit in args.limits}
        runs[f"{args.uncached}, past the page cache"] = Run(args.program, folder, args.uncached, is_cached=False)
        unlimited = Run(args.program, folder, None)
        runs = {"none": unlimited} | runs
        for _ in range(STEPS):
            for run in runs.values():
                run.seconds.append(run.run_until("cycle_A"))

        print("| limit (MiB) | seconds | ratio | reserved | resident | recomputed | offloaded | same weights |")
        for limit, run in runs.items():
            run.finish()
            print("|", " | ".join([limit, *run.row(unlimited)]), "|", flush=True)
        print("the disk writes {:.0f} and reads {:.0f} MiB/s".format(*disk_speeds(folder)))

        if args.plot:
            steps = [compare_cyclegan.train_pytorch_apart(folder, setting) for setting in compare_cyclegan.SETTINGS]
            pytorch = min(map(compare_cyclegan.step_time, steps))
            print(f"PyTorch's best: {pytorch:.2f} s, {pytorch / unlimited.step_time():.2f} times ours")
            limited = [runs[str(limit)] for limit in args.limits]
            plot(args.plot, {run.summary["peak_reserved_bytes"] / MIB: run.step_time() for run in limited}, pytorch)


if __name__ == "__main__":
    main()
