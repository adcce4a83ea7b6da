"""The sides of a comparison of whole steps. Equal contenders are run only once."""

import hashlib
import json
import re
import statistics
import subprocess
import time
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import nets
import pictures
import torch

from .disk import past_the_page_cache
from .options import Options
from .processes import Paused, Worker

FORCE_AVX2 = {
    "PLIMSOLL_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Work:
    model: Literal["cyclegan", "hourglass", "generator"]
    batch: int = 1
    size: int = 256
    stacks: int = 0


@dataclass(frozen=True)
class Ours:
    work: Work
    limit_mib: int | Literal["smallest"] | None = None
    flags: str = ""
    forces_avx2: bool = False
    is_cached: bool = True


@dataclass(frozen=True)
class PyTorch:
    work: Work
    is_compiled: bool = False
    forces_avx2: bool = False


@dataclass(frozen=True)
class FmaLoop:
    """Shows what the machine itself gains from more threads."""

    threads: int


Contender = Ours | PyTorch | FmaLoop


@dataclass
class Outcome:
    """What a contender did in the timed rounds."""

    seconds: list[float] = field(default_factory=list)
    # The rest is known only of our training runs.
    page_faults: list[int] = field(default_factory=list)
    resident_mib: float = 0
    summary: dict[str, Any] = field(default_factory=dict)
    weights: str = ""

    def step_seconds(self) -> float:
        return statistics.median(self.seconds)


class Run:
    """A contender at work. Each turn is one step."""

    def turn(self) -> float:
        raise NotImplementedError

    def finish(self) -> Outcome:
        return Outcome()


class PyTorchRun(Run):
    def __init__(self, contender: PyTorch, memory_format: str, options: Options, stack: ExitStack) -> None:
        # Freezing lets the compiler repack the weights for inference.
        environment = {"TORCHINDUCTOR_FREEZING": "1", **(FORCE_AVX2 if contender.forces_avx2 else {})}
        self.worker = stack.enter_context(Worker.pytorch(options, environment))
        settings = {"memory_format": memory_format, "is_compiled": contender.is_compiled}
        self.job = {"whole": asdict(contender.work) | settings}

    def turn(self) -> float:
        return self.worker.fastest(self.job, 0)


class FmaRun(Run):
    def __init__(self, contender: FmaLoop, options: Options, stack: ExitStack) -> None:
        self.worker = stack.enter_context(Worker.ours(options, contender.threads))

    def turn(self) -> float:
        return self.worker.fastest({"ceiling": {"flops": 3 << 34}}, 0)


def device_flags(contender: Ours, folder: Path) -> list[object]:
    paths = ["--offload-dir", folder / "offload", "--summary", folder / "summary.json"]
    return ["--device", "cpu", *contender.flags.split(), *paths]


class Translation(Run):
    """`cyclegan test`. A turn is a new process, whose second picture is timed."""

    def __init__(self, contender: Ours, options: Options, folder: Path) -> None:
        pictures.write_pairs(folder, 2, contender.work.size)
        torch.save(nets.generator().state_dict(), folder / "latest_net_G.pth")
        paths = ["--dataroot", folder / "trainA", "--checkpoints-dir", folder, "--results-dir", folder]
        self.command = [options.program("cyclegan"), "test", "--model", "test", "--name", ".", *paths]
        self.command += ["--crop-size", contender.work.size, *device_flags(contender, folder)]
        self.summary = folder / "summary.json"

    def turn(self) -> float:
        with Paused(self.command, {}) as process:
            process.run_to_end()
        return json.loads(self.summary.read_text())["steps"][-1]["seconds"]


class Training(Run):
    """`cyclegan train` or `hourglass train`, paused whenever it has printed a step's losses."""

    def __init__(self, contender: Ours, steps: int, options: Options, folder: Path, stack: ExitStack) -> None:
        work, self.folder, self.outcome = contender.work, folder, Outcome()
        self.is_cached = contender.is_cached
        command = [options.program(work.model), "train", "--batch-size", work.batch, "--steps", steps]
        command += ["--print-freq", 1, "--no-html", *device_flags(contender, folder)]
        if work.model == "cyclegan":
            torch.manual_seed(0)
            pictures.write_pairs(folder, steps * work.batch, work.size)
            command += ["--name", ".", "--dataroot", folder, "--checkpoints-dir", folder]
            # PyTorch's side has no pools of earlier fakes.
            command += ["--load-size", work.size, "--crop-size", work.size, "--pool-size", 0]
            self.cue, self.weight_files = "cycle_A ", "latest_net_*"
        else:
            command += ["--stacks", work.stacks, "--channels", 256, "--input-size", work.size, "--out", folder]
            self.cue, self.weight_files = "  heatmap ", "model.safetensors"
        if limit := contender.limit_mib:
            command += ["--memory-limit", smallest_limit(command) if limit == "smallest" else f"{limit}MiB"]
        self.process = stack.enter_context(Paused(command, FORCE_AVX2 if contender.forces_avx2 else {}))

    def turn(self) -> float:
        faults, pid = self.process.page_faults(), self.process.child.pid
        with nullcontext() if self.is_cached else past_the_page_cache(pid, self.folder / "offload"):
            begin = time.perf_counter()
            with self.process.running():
                self.process.read_until(self.cue)
            seconds = time.perf_counter() - begin
        self.outcome.page_faults.append(self.process.page_faults() - faults)
        self.outcome.resident_mib = self.process.peak_resident_mib()
        return seconds

    def finish(self) -> Outcome:
        self.process.run_to_end()
        self.outcome.summary = json.loads((self.folder / "summary.json").read_text())
        files = sorted(self.folder.glob(self.weight_files))
        assert files, "the run saved no weights"
        self.outcome.weights = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
        return self.outcome


def smallest_limit(command: list[object]) -> str:
    said = subprocess.run([*map(str, command), "--dry-run"], capture_output=True, text=True, check=True).stdout
    return re.findall(r"smallest limit that works is (\w+)", said)[0]
