"""Times the full CycleGAN step (256 px, batch 1) under several memory limits, on the CPU.

Prints each limit's time as a ratio to the unlimited step's, its peak resident memory, and whether
the weights equal the unlimited run's. Linux only. Needs torch, numpy, Pillow and matplotlib, and
`cargo build --release`.
"""

import argparse
import hashlib
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import compare_cyclegan
from matplotlib import pyplot

MIB = 2**20
# The first step has no earlier one from which to learn the order of uses.
STEPS = 5
# PyTorch's live tensors at the peak of this step, from its profiler's allocation events.
PYTORCH_MIB = 2528


@dataclass
class Result:
    seconds: float
    reserved_mib: float
    resident_mib: float
    recomputed_mib: float
    offloaded_mib: float
    weights: str


def drop_from_page_cache(pid: int, folder: Path) -> None:
    """Writes the process's offload file to the disk, and has the system forget its pages."""
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if link.readlink().is_relative_to(folder):
                with link.open("rb") as file:
                    os.fdatasync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train(program: str, folder: Path, limit_mib: int | None, is_cached: bool = True) -> Result:
    flags = f"--name run --device cpu --load-size 256 --steps {STEPS} --no-html".split()
    flags += ["--memory-limit", f"{limit_mib}MiB"] if limit_mib else []
    paths = ["--dataroot", folder, "--checkpoints-dir", folder, "--offload-dir", folder / "offload"]
    child = subprocess.Popen([program, "train", *flags, *paths, "--summary", folder / "summary.json"])
    resident_kib = 0
    while child.poll() is None:
        # The kernel keeps the peak, so the last reading covers all that came before it.
        with suppress(OSError, IndexError):
            resident_kib = int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        if not is_cached:
            drop_from_page_cache(child.pid, folder / "offload")
        time.sleep(0.02)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, program)
    summary = json.loads((folder / "summary.json").read_text())
    weights = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("run/latest_net_*"))))
    return Result(
        compare_cyclegan.step_time(summary["steps"]),
        summary["peak_reserved_bytes"] / MIB,
        resident_kib / 1024,
        summary["steps"][-1]["recomputed_bytes"] / MIB,
        summary["steps"][-1]["offloaded_bytes"] / MIB,
        weights.hexdigest(),
    )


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
    parser.add_argument("--limits", type=int, nargs="+", default=[2048, 1024, 512, 256, 64], metavar="MIB")
    parser.add_argument("--uncached", type=int, default=512, metavar="MIB", help="also run this limit past the cache")
    parser.add_argument("--plot", type=Path, help="also time PyTorch, and draw both in this file")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        compare_cyclegan.prepare(folder, STEPS, 256)
        results = {"none": train(args.program, folder, None)}
        results |= {str(limit): train(args.program, folder, limit) for limit in args.limits}
        results[f"{args.uncached}, past the page cache"] = train(args.program, folder, args.uncached, is_cached=False)
        results["none, again"] = train(args.program, folder, None)
        unlimited = (results["none"].seconds + results["none, again"].seconds) / 2

        print("| limit (MiB) | seconds | ratio | reserved | resident | recomputed | offloaded | same weights |")
        for limit, result in results.items():
            sizes = (result.reserved_mib, result.resident_mib, result.recomputed_mib, result.offloaded_mib)
            cells = [limit, f"{result.seconds:.2f}", f"{result.seconds / unlimited:.2f}"]
            print("|", " | ".join([*cells, *(f"{size:.0f}" for size in sizes)]), end=" | ")
            print("yes |" if result.weights == results["none"].weights else "NO |")
        print("the disk writes {:.0f} and reads {:.0f} MiB/s".format(*disk_speeds(folder)))

        if args.plot:
            runs = [compare_cyclegan.train_pytorch_apart(folder, setting) for setting in compare_cyclegan.SETTINGS]
            pytorch = min(map(compare_cyclegan.step_time, runs))
            print(f"PyTorch's best: {pytorch:.2f} s, {pytorch / unlimited:.2f} times ours")
            ours = {min(limit, results["none"].reserved_mib): results[str(limit)].seconds for limit in args.limits}
            plot(args.plot, ours, pytorch)


if __name__ == "__main__":
    main()
