"""Writes the memory snapshots that the tests of `plimsoll replay` read.

They are laid out as torch.cuda.memory._snapshot documents, and need neither PyTorch nor a GPU.
Run it from the repository's root.
"""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path("crates/replay/tests/replay/fixtures")
MIB = 1 << 20
BASE = 0x7F00_0000_0000
# As in a real snapshot, entries share their frames.
FRAMES = [
    {"filename": "CUDACachingAllocator.cpp", "line": 0, "name": "malloc"},
    {"filename": "/src/net.py", "line": 12, "name": "<lambda>"},
]


class PrintsWhenUnpickled:
    """Python would call print on loading this."""

    def __reduce__(self) -> tuple[Callable[..., None], tuple[str]]:
        return print, ("code from the file ran",)


def entry(action: str, at: int, mib: int) -> dict[str, Any]:
    place = {"addr": BASE + at * MIB, "size": mib * MIB}
    return {"action": action, **place, "stream": 0, "pool_id": (0, 0), "frames": FRAMES}


def freed(at: int, mib: int) -> list[dict[str, Any]]:
    return [entry("free_requested", at, mib), entry("free_completed", at, mib)]


def segment(device: int, blocks: list[tuple[int, str]]) -> dict[str, Any]:
    listed = [{"size": mib * MIB, "requested_size": mib * MIB, "state": state, "frames": []} for mib, state in blocks]
    return {"device": device, "address": BASE, "stream": 0, "blocks": listed}


def snapshot() -> dict[str, Any]:
    """On device 1, 7 MiB of weights and a block of 4 MiB are older than the history."""
    step = [entry("alloc", 11, 3), entry("alloc", 14, 2), *freed(11, 3), *freed(14, 2)]
    history = [
        entry("segment_map", 11, 20),
        *step,
        *freed(7, 4),
        *step,
        {"action": "oom", "size": 1 << 40, "stream": 0, "device_free": 5, "frames": FRAMES},
        entry("an_action_of_the_future", 0, 0),
        entry("alloc", 7, 1),
    ]
    blocks = [(7, "active_allocated"), (1, "active_allocated"), (12, "inactive")]
    whole: dict[str, Any] = {
        "segments": [segment(1, blocks)],
        "device_traces": [[entry("alloc", 0, 9)], history, []],
        "allocator_settings": {"expandable_segments": False, "max_split_size": -1},
        "external_annotations": [],
    }
    whole["itself"] = whole
    return whole


def main() -> None:
    files = {f"protocol{n}": pickle.dumps(snapshot(), n) for n in range(6)}
    with_code = {"device_traces": [[entry("alloc", 0, 1)]], "external_annotations": [PrintsWhenUnpickled()]}
    files |= {f"code{n}": pickle.dumps(with_code, n) for n in (0, 2, 4)}
    files["no_history"] = pickle.dumps({**snapshot(), "device_traces": [[], []], "itself": None})
    files["bad_entry"] = pickle.dumps({"device_traces": [[entry("alloc", 0, -1)]]})
    files["no_snapshot"] = pickle.dumps({"weights": [1.5]})
    for name, contents in files.items():
        (FOLDER / f"{name}.pickle").write_bytes(contents)


if __name__ == "__main__":
    main()
