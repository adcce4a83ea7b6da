"""What an op costs besides its arithmetic."""

import statistics
from collections.abc import Iterator
from functools import partial

from .options import Options
from .processes import Worker
from .report import Ratio, Table, at_least
from .rounds import take_turns

LENGTH = 100


def measure(options: Options) -> Iterator[Table]:
    table = Table("An op on a tiny tensor", note=f"Each is one of a chain of {LENGTH} on 4×4, forward and backward.")
    with Worker.ours(options) as ours, Worker.pytorch(options) as pytorch:
        for op in filter(options.wants, ("add", "mul", "relu", "matmul")):
            job = {"chain": {"op": op, "length": LENGTH}}
            turns = {worker: partial(worker.fastest, job, 0.02) for worker in (ours, pytorch)}
            seconds = take_turns(turns, options.rounds or 9)
            ratio = Ratio.of(seconds[pytorch], seconds[ours])
            table.rows.append(
                {
                    "Op": op,
                    "Ours, µs": 1e6 * statistics.median(seconds[ours]) / LENGTH,
                    "PyTorch, µs": 1e6 * statistics.median(seconds[pytorch]) / LENGTH,
                    "PyTorch over ours": ratio,
                    "Target": at_least(1.0, ratio.median),
                }
            )
    yield table
