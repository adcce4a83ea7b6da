"""A training step of each short example and of three classifiers, against its twin in `twins.py`."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .language_models import MODELS
from .options import Options
from .processes import FORMATS, Job, Paused, Worker
from .report import Ratio, Row, Table, at_least
from .rounds import take_turns


@dataclass(frozen=True)
class Example:
    label: str
    # With none, our worker has the twin's namesake.
    program: str | None
    flags: str
    # The twin's name in `twins.TWINS`, and its arguments but for the memory format.
    twin: str
    arguments: dict[str, int] = field(default_factory=dict)
    # In one turn, of which each side's fastest counts. Ours is a new process, so its first is slow.
    steps: int = 3
    formats: tuple[str, ...] = FORMATS
    target: float = 1.0


BF16 = "--precision bf16"
DISTILGPT2 = f"--weights {MODELS}/distilbert/distilgpt2/model.safetensors --sample 0"
FINE_TUNING = Example(
    "distilgpt2, 4 × 128 tokens",
    "gpt",
    f"{DISTILGPT2} --batch-size 4",
    "gpt",
    {"batch": 4, "vocabulary": 50257, "context": 1024, "width": 768, "layers": 6},
    formats=("contiguous",),
    target=1.3,
)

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
    FINE_TUNING,
    Example("3-D U-Net, two volumes of 128³", "unet3d", "--size 128", "unet3d", {"batch": 2, "side": 128}, target=1.3),
    Example("LSTM, 2 layers of 256, 32 × 512 steps", None, "", "lstm", {"batch": 32}, formats=("contiguous",)),
    Example("MobileNetV2, 224 px, batch 16", None, "", "mobilenet_v2", {"batch": 16}, target=1.3),
    Example("ConvNeXt-T, 224 px, batch 16", None, "", "convnext_tiny", {"batch": 16}, target=1.3),
]
IN_BF16 = replace(
    FINE_TUNING,
    label="distilgpt2, bf16",
    flags=f"{FINE_TUNING.flags} {BF16}",
    arguments=FINE_TUNING.arguments | {"is_bf16": True},
)


def measure(options: Options) -> Iterator[Table]:
    examples = [*EXAMPLES, IN_BF16] if options.has_bf16 else EXAMPLES
    rows = [compare(example, options) for example in examples if options.wants(example.label)]
    yield Table("A step of each short example and of three classifiers", rows)


def program_turn(example: Example, program: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        command = [program, *example.flags.split(), "--device", "cpu"]
        with Paused([*command, "--steps", example.steps, "--summary", summary], {}) as process:
            process.run_to_end()
        return min(step["seconds"] for step in json.loads(summary.read_text())["steps"])


def worker_turn(example: Example, worker: Worker, job: Job) -> float:
    return min(worker.fastest(job, 0) for _ in range(example.steps - 1))


def compare(example: Example, options: Options) -> Row:
    twin = {"name": example.twin, **example.arguments}
    with Worker.pytorch(options) as worker, ExitStack() as stack:
        if example.program:
            turns = {"ours": partial(program_turn, example, options.program(example.program))}
        else:
            turns = {
                "ours": partial(worker_turn, example, stack.enter_context(Worker.ours(options)), {"classifier": twin})
            }
        for name in example.formats:
            turns[name] = partial(worker_turn, example, worker, {"example": {**twin, "memory_format": name}})
        ours, pytorch = take_turns(turns, options.rounds or 3, [list(example.formats)]).values()
    ratio = Ratio.of(pytorch, ours)
    return {
        "": example.label,
        "Ours, ms": 1e3 * statistics.median(ours),
        "Eager, ms": 1e3 * statistics.median(pytorch),
        "Eager over ours": ratio,
        "Target": at_least(example.target, ratio.median),
    }
