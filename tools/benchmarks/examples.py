"""A training step of each short example, against its twin in `twins.py`."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .language_models import MODELS
from .options import Options
from .processes import FORMATS, Paused, Worker
from .report import Ratio, Row, Table, at_least
from .rounds import take_turns


@dataclass(frozen=True)
class Example:
    label: str
    program: str
    flags: str
    # The twin's name in `twins.TWINS`, and its arguments but for the memory format.
    twin: str
    arguments: dict[str, int] = field(default_factory=dict)
    # In one turn, of which each side's fastest counts. Ours is a new process, so its first is slow.
    steps: int = 3
    formats: tuple[str, ...] = FORMATS


DISTILGPT2 = f"--weights {MODELS}/distilbert/distilgpt2/model.safetensors --sample 0"

EXAMPLES = [
    Example("digits, batch 64", "digits", "--batch-size 64", "digits", {"batch": 64}, steps=30),
    Example("ResNet-18, 224 px, batch 16", "resnet", "--size 224 --batch-size 16", "resnet", {"batch": 16}),
    Example(
        "small GPT, 8 × 128 tokens",
        "gpt",
        "--sample 0",
        "gpt",
        {"batch": 8, "vocabulary": 256, "context": 128, "width": 128, "layers": 2},
        steps=30,
        formats=("contiguous",),
    ),
    Example(
        "distilgpt2, 4 × 128 tokens",
        "gpt",
        f"{DISTILGPT2} --batch-size 4",
        "gpt",
        {"batch": 4, "vocabulary": 50257, "context": 1024, "width": 768, "layers": 6},
        formats=("contiguous",),
    ),
]


def measure(options: Options) -> Iterator[Table]:
    rows = [compare(example, options) for example in EXAMPLES if options.wants(example.label)]
    yield Table("A step of each short example", rows)


def our_turn(example: Example, options: Options) -> float:
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        command = [options.program(example.program), *example.flags.split(), "--device", "cpu"]
        with Paused([*command, "--steps", example.steps, "--summary", summary], {}) as process:
            process.run_to_end()
        return min(step["seconds"] for step in json.loads(summary.read_text())["steps"])


def pytorch_turn(example: Example, pytorch: Worker, memory_format: str) -> float:
    job = {"example": {"name": example.twin, "memory_format": memory_format, **example.arguments}}
    return min(pytorch.fastest(job, 0) for _ in range(example.steps - 1))


def compare(example: Example, options: Options) -> Row:
    with Worker.pytorch(options) as worker:
        turns = {"ours": partial(our_turn, example, options)}
        turns |= {name: partial(pytorch_turn, example, worker, name) for name in example.formats}
        ours, pytorch = take_turns(turns, options.rounds or 3, [list(example.formats)]).values()
    ratio = Ratio.of(pytorch, ours)
    return {
        "": example.label,
        "Ours, ms": 1e3 * statistics.median(ours),
        "Eager, ms": 1e3 * statistics.median(pytorch),
        "Eager over ours": ratio,
        "Target": at_least(1.0, ratio.median),
    }
