"""Checks prebuilt Plimsoll programs on a real GPU, times them beside PyTorch, and prints one table.

Run it from the folder that tools/gpu-check.sh packs, with a Python that has PyTorch. It needs no
Rust, network or data, carries on past a failure, and exits with 1 unless every row passed.
"""

import argparse
import ctypes
import itertools
import json
import math
import multiprocessing
import os
import random
import shutil
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

MIB = 1 << 20
HERE = Path(__file__).resolve().parent
SECONDS_IN_ALL = 465

Summary = dict[str, Any]


@dataclass(frozen=True)
class Scale:
    side: int
    filters: int
    blocks: int
    # A batch that needs more memory than either of the next two.
    large_batch: int
    limit: int
    left_by_neighbour: int
    timed_batches: tuple[int, ...]
    warm_steps: int
    timed_steps: int


FULL = Scale(256, 64, 9, 4, 2048 * MIB, 4096 * MIB, (1, 4), 10, 30)
SMALL = Scale(32, 8, 1, 8, 6 * MIB, 62 * MIB, (1,), 1, 1)


class Failed(Exception):
    pass


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def write_pictures(root: Path, side: int, count: int) -> None:
    """Fills trainA and trainB with PNG files of noise, which cost a step as much as photos do."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    numbers = random.Random(0)
    header = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    for folder in (root / "trainA", root / "trainB"):
        folder.mkdir(parents=True)
        for index in range(count):
            rows = b"".join(b"\0" + numbers.randbytes(3 * side) for _ in range(side))
            (folder / f"{index}.png").write_bytes(header + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b""))


def take_all_but(left: int) -> None:
    """Takes the first card's free memory, until this process ends."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        status = getattr(driver, name)(*arguments)
        expect(status == 0, f"the neighbour's {name} gave status {status}")

    context, free, total, address = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    if free.value > left:
        call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(free.value - left))


def time_pytorch(scale: Scale, device: str, batch: int, precision: str) -> float:
    """The median seconds of a step, in the faster of PyTorch's two memory formats."""
    import nets
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "f32"
    pictures = torch.rand(2, batch, 3, scale.side, scale.side) * 2 - 1
    if device == "cuda":
        pictures = pictures.pin_memory()
    medians = []
    for layout in (torch.contiguous_format, torch.channels_last):
        model = nets.CycleGan(scale.filters, scale.filters, scale.blocks).to(device, memory_format=layout).start()
        seconds = []
        for _ in range(scale.warm_steps + scale.timed_steps):
            start = time.perf_counter()
            a, b = (side.to(device, non_blocking=True, memory_format=layout) for side in pictures)
            with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
                losses = model.step(a, b)
            for loss in losses.values():
                loss.item()
            seconds.append(time.perf_counter() - start)
        medians.append(statistics.median(seconds[scale.warm_steps :]))
    return min(medians)


def losses_differ_by(ours: Summary, reference: Summary) -> float:
    """The largest relative difference among the first step's losses."""
    losses = ours["steps"][0]["losses"]
    return max(abs(losses[name] / expected - 1) for name, expected in reference["steps"][0]["losses"].items())


class Checker:
    """Each check returns the last cell of its row, or raises."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.scale = SMALL if options.small else FULL
        self.deadline = self.end = time.monotonic() + SECONDS_IN_ALL
        self.log = work / "log"
        self.self_test_output = ""
        self.rows: list[tuple[str, str, str, str]] = []

    def check(self, name: str, most_seconds: int, body: Callable[[], str]) -> None:
        start = time.monotonic()
        self.deadline = min(start + most_seconds, self.end)
        self.log = self.options.out / f"{len(self.rows) + 1:02}.log"
        self.log.write_text(f"{name}\n")
        try:
            expect(start < self.end, "no time was left")
            verdict, detail = "pass", body()
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the other checks must run)
            verdict, detail = "FAIL", str(error) if isinstance(error, Failed) else repr(error)
        self.rows.append((name, verdict, f"{time.monotonic() - start:.0f}", " ".join(detail.split())[:200]))
        print(f"{verdict} {name} ({self.log})", file=sys.stderr, flush=True)

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def run(self, *command: object) -> str:
        words = [str(word) for word in command]
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            process = subprocess.Popen(words, cwd=self.work, stdout=output, stderr=output, start_new_session=True)
            try:
                status = f"status {process.wait(self.seconds_left())}"
            except subprocess.TimeoutExpired:
                # The whole group, or a sanitizer's child would keep the card.
                os.killpg(process.pid, signal.SIGKILL)
                status = "out of time"
            output.seek(0)
            text = output.read().strip()
        with self.log.open("a") as log:
            print("$", *words, f"\n{text}\n{status}", file=log)
        expect(status == "status 0", f"{status}: {last_line(text)}")
        return text

    @contextmanager
    def in_another_process(self, work: Callable[[], Any]) -> Iterator[Any]:
        """Gives the result of `work`, whose process lives until the block ends."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(work)
            try:
                yield result.result(self.seconds_left())
            finally:
                for child in multiprocessing.active_children():
                    child.kill()

    def train(self, batch: int, steps: int, *flags: object, device: str = "cuda:0", precision: str = "f32") -> Summary:
        scale, summary = self.scale, self.work / "summary.json"
        self.run(
            *(self.options.programs / "cyclegan", "train", "--dataroot", self.work, "--summary", summary),
            *("--ngf", scale.filters, "--ndf", scale.filters, "--netG", f"resnet_{scale.blocks}blocks"),
            *("--load-size", scale.side, "--crop-size", scale.side, "--pool-size", 0, "--no-html"),
            *("--batch-size", batch, "--steps", steps, "--device", device, "--precision", precision),
            *("--save-epoch-freq", 0, *flags),
        )
        result: Summary = json.loads(summary.read_text())
        expect(len(result["steps"]) == steps, f"only {len(result['steps'])} of {steps} steps ran")
        expect(result["peak_reserved_bytes"] <= result["limit_bytes"], "more was reserved than the limit")
        expect(all(map(math.isfinite, result["steps"][-1]["losses"].values())), "a loss is not finite")
        return result

    def self_test(self, *prefix: object) -> str:
        self.self_test_output = self.run(*prefix, self.options.programs / "plimsoll", "doctor", "--self-test")
        return last_line(self.self_test_output)

    def nccl(self) -> str:
        """The self-test leaves NCCL out where it is not installed, and here that is a failure."""
        _, found, rest = self.self_test_output.partition("ok      NCCL at one rank: ")
        expect(bool(found), "the self-test failed or found no NCCL; `plimsoll doctor` says more")
        return rest.partition("\n")[0]

    def sanitize(self, tool: str) -> str:
        folders = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        sanitizer = shutil.which("compute-sanitizer", path=folders)
        expect(sanitizer is not None, "compute-sanitizer is not on PATH")
        # The self-test fills the card, which is quicker when little is free, and is refused on purpose.
        with self.in_another_process(partial(take_all_but, self.scale.left_by_neighbour)):
            # An overrun from one tensor into the next shows only if each has an allocation of its own.
            exact = ("env", "PLIMSOLL_CUDA_MEMORY=exact")
            return self.self_test(*exact, sanitizer, "--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no")

    def match_cpu(self) -> str:
        error = losses_differ_by(self.train(1, 1), self.train(1, 1, device="cpu"))
        expect(error < 1e-4, f"the losses differ by {error:.1e}")
        return f"the losses differ by {error:.1e}"

    def match_f32(self, precision: str, tolerance: float) -> str:
        half, exact = self.train(1, 2, precision=precision), self.train(1, 1)
        error = losses_differ_by(half, exact)
        share = half["peak_activation_bytes"] / exact["peak_activation_bytes"]
        detail = f"the losses differ by {error:.1e}, with {share:.2f} of the activations' bytes"
        expect(error < tolerance, detail)
        return detail

    def recover(self, *flags: object) -> str:
        """Trains a batch that does not fit, and compares it with the same batch one sample at a time."""
        batch = self.scale.large_batch
        summary = self.train(batch, 2, *flags)
        error = losses_differ_by(summary, self.train(batch, 1, "--micro-batch", 1, *flags))
        retries = sum(step["retries"] for step in summary["steps"])
        detail = (
            f"{summary['peak_reserved_bytes'] // MIB} of {summary['limit_bytes'] // MIB} MiB, {retries} retries, "
            f"micro-batch {summary['steps'][-1]['micro_batch']} of {batch}, the losses differ by {error:.1e}"
        )
        expect(retries > 0 and error < 1e-4, detail)
        return detail

    def recover_beside_neighbour(self, *flags: object) -> str:
        with self.in_another_process(partial(take_all_but, self.scale.left_by_neighbour)):
            return self.recover(*flags)

    def race(self, batch: int, precision: str) -> str:
        scale = self.scale
        steps = self.train(batch, scale.warm_steps + scale.timed_steps, precision=precision)["steps"]
        ours = statistics.median(step["seconds"] for step in steps[scale.warm_steps :])
        detail = f"ours {ours * 1000:.1f} ms"
        timing = partial(time_pytorch, scale, self.options.torch_device, batch, precision)
        try:
            with self.in_another_process(timing) as theirs:
                detail += f", PyTorch {theirs * 1000:.1f} ms, ratio {ours / theirs:.2f}"
        except Exception as error:
            raise Failed(f"{detail}; PyTorch failed: {error!r}") from error
        expect(ours <= theirs, f"slower: {detail}")
        return detail

    def check_all(self) -> None:
        scale = self.scale
        write_pictures(self.work, scale.side, 4 * scale.large_batch)
        self.check("self-test", 60, self.self_test)
        self.check("NCCL at one rank", 1, self.nccl)
        self.check("CycleGAN equals the CPU", 45, self.match_cpu)
        for precision, tolerance in (("bf16", 5e-2), ("f16", 1e-2)):
            self.check(f"CycleGAN in {precision}", 30, partial(self.match_f32, precision, tolerance))
        self.check(f"CycleGAN under {scale.limit // MIB} MiB", 40, partial(self.recover, "--memory-limit", scale.limit))
        self.check("beside a neighbour", 40, self.recover_beside_neighbour)
        self.check("a limit above what is free", 40, partial(self.recover_beside_neighbour, "--memory-limit", "90%"))
        self.check("compute-sanitizer memcheck", 90, partial(self.sanitize, "memcheck"))
        races = [*itertools.product(scale.timed_batches, ("tf32", "f32")), (scale.timed_batches[-1], "bf16")]
        for batch, precision in races:
            self.check(f"step, batch {batch}, {precision}", 70, partial(self.race, batch, precision))
        self.check("compute-sanitizer racecheck", 90, partial(self.sanitize, "racecheck"))

    def table(self) -> str:
        rows = [("Check", "Result", "Seconds", "Detail"), *self.rows]
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        return "\n".join("  ".join([*map(str.ljust, row, widths), row[-1]]) for row in rows)


def last_line(text: str) -> str:
    return text.rpartition("\n")[2]


def main() -> int:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=absolute, default=HERE, help="the folder with plimsoll and cyclegan")
    parser.add_argument("--out", type=absolute, default="gpu-check-logs", help="the folder for the logs and the table")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try this script on the stand-in driver")
    parser.add_argument("--torch-device", default="cuda", help="cpu, to try this script without a GPU")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    # Plimsoll finds the CUDA libraries that came with this Python's PyTorch.
    os.environ["VIRTUAL_ENV"] = sys.prefix
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(options, Path(work))
        checker.check_all()
    (options.out / "table.txt").write_text(checker.table() + "\n")
    print(checker.table())
    return int(any(verdict != "pass" for _, verdict, _, _ in checker.rows))


if __name__ == "__main__":
    sys.exit(main())
