"""Offloading to the disk itself, where the page cache would otherwise hold the file."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# /tmp is often held in memory.
FOLDER = "/var/tmp"


def forget(descriptor: int) -> None:
    os.fdatasync(descriptor)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def past_the_page_cache(pid: int, folder: Path) -> Iterator[None]:
    """Every 20 ms, flushes the files that a process has open in a folder, and drops their pages."""
    is_done = threading.Event()

    def keep_forgetting() -> None:
        while not is_done.wait(0.02):
            for link in Path(f"/proc/{pid}/fd").glob("*"):
                with suppress(FileNotFoundError):
                    if link.readlink().is_relative_to(folder):
                        with link.open("rb") as file:
                            forget(file.fileno())

    thread = threading.Thread(target=keep_forgetting)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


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
