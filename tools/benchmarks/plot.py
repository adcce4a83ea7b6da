"""The README's picture of time against memory. Needs matplotlib."""

from pathlib import Path

from matplotlib import pyplot

from .contenders import Contender, Ours, Outcome, PyTorch
from .steps import CYCLEGAN, LIMITS, MIB

# PyTorch's live tensors at the peak of this step, from its profiler's allocation events.
PYTORCH_MIB = 2528


def draw(path: Path, outcomes: dict[Contender, Outcome]) -> None:
    runs = [Ours(CYCLEGAN), *(Ours(CYCLEGAN, limit) for limit in LIMITS), Ours(CYCLEGAN, "smallest")]
    sizes = [outcomes[run].summary["peak_reserved_bytes"] / MIB for run in runs]
    ours, pytorch = [outcomes[run].step_seconds() for run in runs], outcomes[PyTorch(CYCLEGAN)].step_seconds()

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plimsoll"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    axes.plot(sizes, ours, "o-", label="Plimsoll")
    axes.plot([PYTORCH_MIB], [pytorch], "s", label="PyTorch")
    axes.set_xscale("log", base=2)
    ticks = [4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set(xlabel="memory (MiB)", ylabel="seconds a step", ylim=(0, 1.15 * max(pytorch, *ours)))
    axes.set_title("CycleGAN at 256 px, batch 1, on the CPU")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(path, metadata={"Date": None})
