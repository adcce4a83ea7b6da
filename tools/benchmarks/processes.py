"""Child processes that run only during their turns, so that no idle thread of one slows another."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from .options import Options

Job = dict[str, Any]

TOOLS = Path(__file__).resolve().parents[1]

# glibc otherwise returns each large freed buffer, and PyTorch pays for the page faults again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36), "MALLOC_TOP_PAD_": str(2**28)}
FORMATS = ("channels_last", "contiguous")


class Paused:
    """A process that is stopped outside `running`, and killed at the end of a `with` block."""

    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self.command = [str(word) for word in command]
        self.child = subprocess.Popen(
            self.command,
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.child.send_signal(signal.SIGSTOP)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()

    @contextmanager
    def running(self) -> Iterator[None]:
        self.child.send_signal(signal.SIGCONT)
        yield
        self.child.send_signal(signal.SIGSTOP)

    def read_until(self, cue: str) -> str:
        """Returns the next line of output that has `cue` in it."""
        assert self.child.stdout
        said = ""
        while cue not in (line := self.child.stdout.readline()):
            if not line:
                raise self.failure(said)
            said += line
        return line

    def run_to_end(self) -> None:
        with self.running():
            said, _ = self.child.communicate()
        if self.child.returncode:
            raise self.failure(said)

    def watch_to_end(self) -> float:
        """Returns the peak resident MiB. The system forgets that at the end, so it is read until then."""
        peak = 0.0
        with ThreadPoolExecutor() as threads:
            ending = threads.submit(self.run_to_end)
            while not wait([ending], timeout=0.05).done:
                with suppress(OSError, IndexError):
                    peak = self.peak_resident_mib()
        ending.result()
        return peak

    def failure(self, said: str) -> SystemExit:
        return SystemExit(f"{said}error: this stopped early: {' '.join(self.command)}")

    def peak_resident_mib(self) -> float:
        return int(Path(f"/proc/{self.child.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    def page_faults(self) -> int:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rsplit(")")[-1].split()
        return int(fields[7]) + int(fields[9])


class Worker(Paused):
    """A process that times jobs when asked."""

    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        super().__init__(command, environment)
        self.description = self.answer()

    @classmethod
    def ours(cls, options: Options, threads: int | None = None) -> Self:
        return cls([options.program("benchmark-worker"), threads or options.threads], {})

    @classmethod
    def pytorch(cls, options: Options, environment: Mapping[str, str] | None = None) -> Self:
        command = [sys.executable, "-m", "benchmarks.pytorch", options.threads]
        return cls(command, {**KEEP_FREED_MEMORY, "PYTHONPATH": str(TOOLS), **(environment or {})})

    def fastest(self, job: Job, seconds: float) -> float:
        """Repeats the job for this long, and returns the time of the fastest call."""
        assert self.child.stdin
        print(json.dumps([job, seconds]), file=self.child.stdin, flush=True)
        return float(self.answer())

    def answer(self) -> str:
        with self.running():
            return self.read_until("answer: ").split("answer: ")[1].strip()
