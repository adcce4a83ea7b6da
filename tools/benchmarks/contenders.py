"""The sides of a comparison of whole steps. Equal contenders are run only once."""

import hashlib
import json
import os
import re
import statistics
import subprocess
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import nets
import pictures
import torch

from . import disk, language_models
from .examples import DISTILGPT2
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
    model: Literal[
        "cyclegan", "hourglass", "generator", "photo", "unet3d", "distilgpt2", "135M", "1.7B", "8B", "writing"
    ]
    batch: int = 1
    size: int = 256
    stacks: int = 0

    @property
    def is_language_model(self) -> bool:
        """Then its size is in tokens. `writing` is SmolLM2-135M's generating."""
        return self.model in ("135M", "1.7B", "8B", "writing")


@dataclass(frozen=True)
class Ours:
    work: Work
    limit_mib: int | Literal["smallest"] | None = None
    flags: str = ""
    forces_avx2: bool = False
    is_cached: bool = True
    # If it is set, each turn is a new process of so many steps.
    restarts_after: int | None = None


@dataclass(frozen=True)
class PyTorch:
    work: Work
    is_compiled: bool = False
    is_bf16: bool = False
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
    # The rest is known only of our programs.
    page_faults: list[int] = field(default_factory=list)
    resident_mib: float = 0
    # Whether it was waiting for the disk, at each look during its last turn.
    waits: list[bool] = field(default_factory=list)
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
        work = contender.work
        language = {"is_writing": work.model == "writing", "batch": work.batch, "length": work.size}
        kind, fields = ("language_model", language) if work.is_language_model else ("whole", asdict(work) | settings)
        self.job = {kind: {**fields, "is_bf16": contender.is_bf16}}

    def turn(self) -> float:
        return self.worker.fastest(self.job, 0)


class FmaRun(Run):
    def __init__(self, contender: FmaLoop, options: Options, stack: ExitStack) -> None:
        self.worker = stack.enter_context(Worker.ours(options, contender.threads))

    def turn(self) -> float:
        return self.worker.fastest({"ceiling": {"flops": 3 << 34}}, 0)


@dataclass
class Program:
    """One of ours, with its inputs written to its folder."""

    command: list[object]
    folder: Path
    # A pattern for the files that it makes, and what it prints after each step.
    results: str
    cue: str = ""

    def summary(self) -> dict[str, Any]:
        return json.loads((self.folder / "summary.json").read_text())

    def digest(self) -> str:
        files = sorted(self.folder.glob(self.results))
        assert files, f"the run made no {self.results}"
        return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def prepare(contender: Ours, steps: int, options: Options, folder: Path) -> Program:
    work = contender.work
    torch.manual_seed(0)
    training: list[object] = ["--batch-size", work.batch, "--steps", steps, "--print-freq", 1, "--no-html"]
    in_folder: list[object] = ["--name", ".", "--checkpoints-dir", folder]
    words: list[object]
    if work.model == "cyclegan":
        pictures.write_pairs(folder, steps * work.batch, work.size)
        words = [options.program("cyclegan"), "train", *training, *in_folder, "--dataroot", folder]
        # PyTorch's side has no pools of earlier fakes.
        words += ["--load-size", work.size, "--crop-size", work.size, "--pool-size", 0]
        program = Program(words, folder, "latest_net_*", "cycle_A ")
    elif work.model == "hourglass":
        words = [options.program("hourglass"), "train", *training, "--out", folder]
        words += ["--stacks", work.stacks, "--channels", 256, "--input-size", work.size]
        program = Program(words, folder, "model.safetensors", "  heatmap ")
    elif work.model == "writing":
        words = [options.program("llm"), "generate", "--model", language_models.smollm2("135M")]
        words += ["--prompt", language_models.PROMPT, "--tokens", language_models.WRITTEN_TOKENS + 1]
        program = Program(words, folder, "summary.json")
    elif work.is_language_model:
        # Files in that folder are the ones that are kept out of the page cache.
        generated = language_models.write_llama_3_8b(folder / "offload/model") if work.model == "8B" else None
        words = [options.program("llm"), "train", "--model", generated or language_models.smollm2(work.model)]
        words += ["--data", language_models.write_text(folder / "data.jsonl", work.size), "--length", work.size]
        words += ["--batch-size", work.batch, "--epochs", steps, "--steps", steps, "--print-freq", 1]
        program = Program([*words, "--out", folder / "out"], folder, "out/adapter_model.safetensors", "  loss ")
    elif work.model in ("distilgpt2", "unet3d"):
        name, flags = ("gpt", DISTILGPT2) if work.model == "distilgpt2" else ("unet3d", f"--size {work.size}")
        words = [options.program(name), *flags.split(), "--batch-size", work.batch, "--steps", steps]
        program = Program([*words, "--save", folder / "model.safetensors"], folder, "model.safetensors")
    else:
        pictures.write_pairs(folder, steps, (work.size * 3 // 4, work.size) if work.model == "photo" else work.size)
        torch.save(nets.generator().state_dict(), folder / "latest_net_G.pth")
        words = [options.program("cyclegan"), "test", "--model", "test", "--preprocess", "none", *in_folder]
        words += ["--dataroot", folder / "trainA", "--results-dir", folder / "results"]
        program = Program(words, folder, "results/**/*_fake.png")
    program.command += ["--device", "cpu", *contender.flags.split()]
    program.command += ["--offload-dir", folder / "offload", "--summary", folder / "summary.json"]
    if limit := contender.limit_mib:
        program.command += ["--memory-limit", smallest_limit(program.command) if limit == "smallest" else f"{limit}MiB"]
    return program


class Restarted(Run):
    """A turn is a new process, whose last step is timed. Between turns it holds no memory."""

    def __init__(self, program: Program) -> None:
        self.program, self.resident_mib = program, 0.0

    def turn(self) -> float:
        with Paused(self.program.command, {}) as process:
            self.resident_mib = max(self.resident_mib, process.watch_to_end())
        summary = self.program.summary()
        if times := summary.get("token_seconds"):
            return (times[-1] - times[0]) / (len(times) - 1)
        return summary["steps"][-1]["seconds"]

    def finish(self) -> Outcome:
        return Outcome(resident_mib=self.resident_mib, summary=self.program.summary(), weights=self.program.digest())


class Training(Run):
    """A training program, paused whenever it has printed a step's losses."""

    def __init__(self, contender: Ours, program: Program, stack: ExitStack) -> None:
        self.program, self.is_cached, self.outcome = program, contender.is_cached, Outcome()
        # A layer's weights are read ahead for seconds, and next used a minute later.
        self.period = 2 if contender.work.is_language_model else 0.02
        self.process = stack.enter_context(Paused(program.command, FORCE_AVX2 if contender.forces_avx2 else {}))

    def turn(self) -> float:
        faults, pid = self.process.page_faults(), self.process.child.pid
        # Otherwise the disk would still be busy with what other contenders wrote.
        os.sync()
        with ExitStack() as stack:
            if not self.is_cached:
                offload, waits = self.program.folder / "offload", self.outcome.waits
                waits.clear()
                stack.enter_context(disk.repeating(lambda: disk.forget_files(pid, offload), self.period))
                stack.enter_context(disk.repeating(lambda: waits.append(disk.is_waiting(pid)), 0.05))
            begin = time.perf_counter()
            with self.process.running():
                self.process.read_until(self.program.cue)
            seconds = time.perf_counter() - begin
        self.outcome.page_faults.append(self.process.page_faults() - faults)
        self.outcome.resident_mib = self.process.peak_resident_mib()
        return seconds

    def finish(self) -> Outcome:
        self.process.run_to_end()
        return replace(self.outcome, summary=self.program.summary(), weights=self.program.digest())


def smallest_limit(command: list[object]) -> str:
    said = subprocess.run([*map(str, command), "--dry-run"], capture_output=True, text=True, check=True).stdout
    return re.findall(r"smallest limit that works is (\w+)", said)[0]
