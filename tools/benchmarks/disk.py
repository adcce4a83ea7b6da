"""Offloading to the disk itself, where the page cache would otherwise hold the file."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# /tmp is often held in memory.
FOLDER = "/var/tmp"


def forget(descriptor: int) -> None:
    os.fdatasync(descriptor)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def repeating(action: Callable[[], None], period: float) -> Iterator[None]:
    is_done = threading.Event()

    def repeat() -> None:
        while not is_done.wait(period):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def forget_files(pid: int, folder: Path) -> None:
    """Flushes the files that a process has open in a folder, and drops their pages."""
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(FileNotFoundError):
            if link.readlink().is_relative_to(folder):
                with link.open("rb") as file:
                    forget(file.fileno())


def is_waiting(pid: int) -> bool:
    """Whether a thread that computes is waiting for the disk."""
    with suppress(OSError):
        threads = (stat.read_text().rsplit(") ", 1) for stat in Path(f"/proc/{pid}/task").glob("*/stat"))
        return any(state.startswith("D") and "offloa" not in name for name, state in threads)
    return False


def speeds() -> tuple[float, float]:
    """MiB a second to write and to read 1 GiB."""
    block = os.urandom(4 << 20)
    with tempfile.TemporaryFile(dir=FOLDER, buffering=0) as file:
        begin = time.perf_counter()
        for _ in range(256):
            file.write(block)
        forget(file.fileno())
        file.seek(0)
        written = time.perf_counter()
        while file.read(len(block)):
            pass
        return 1024 / (written - begin), 1024 / (time.perf_counter() - written)
