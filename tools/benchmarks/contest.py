"""Runs the contenders of many rows together, so that rows can share them."""

import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from . import disk
from .contenders import (
    Contender,
    FmaLoop,
    FmaRun,
    Ours,
    Outcome,
    PyTorch,
    PyTorchRun,
    Restarted,
    Run,
    Training,
    Work,
    prepare,
)
from .examples import BF16
from .options import Options
from .processes import FORMATS
from .report import Row
from .rounds import take_turns


@dataclass(frozen=True, eq=False)
class Case:
    """A row of a table, which `cells` makes from its contenders' outcomes."""

    label: str
    ours: Ours
    others: list[Contender]
    cells: Callable[..., Row]
    rounds: int = 3

    @property
    def contenders(self) -> list[Contender]:
        return [self.ours, *self.others]


def decide(cases: Iterable[Case], options: Options) -> dict[Case, list[Outcome]]:
    """Cases in which `ours` does the same work are one contest, with the most rounds that any asks for.

    Other precisions and instruction sets are apart, since all of PyTorch's processes would not fit in memory.
    """
    contests: dict[tuple[Work, bool, bool], list[Case]] = {}
    for case in cases:
        contests.setdefault((case.ours.work, BF16 in case.ours.flags, case.ours.forces_avx2), []).append(case)
    outcomes: dict[Case, list[Outcome]] = {}
    for (work, *_), members in contests.items():
        contenders = list(dict.fromkeys(contender for case in members for contender in case.contenders))
        rounds = options.rounds or max(case.rounds for case in members)
        print(f"{work}: {len(contenders)} contenders, {rounds} rounds", file=sys.stderr)
        held = hold(contenders, rounds, options)
        outcomes |= {case: [held[contender] for contender in case.contenders] for case in members}
    return outcomes


def hold(contenders: list[Contender], rounds: int, options: Options) -> dict[Contender, Outcome]:
    with ExitStack() as stack:
        runs = [(contender, run) for contender in contenders for run in start(contender, rounds, options, stack)]
        rivals = [[entry for entry in runs if entry[0] == contender] for contender in contenders]
        restarted = [entry for entry in runs if isinstance(entry[1], Restarted)]
        seconds = take_turns({entry: entry[1].turn for entry in runs}, rounds, rivals, cold=restarted)
        return {contender: replace(run.finish(), seconds=times) for (contender, run), times in seconds.items()}


def start(contender: Contender, rounds: int, options: Options, stack: ExitStack) -> list[Run]:
    """One run for each way in which the contender may be fastest."""
    if isinstance(contender, FmaLoop):
        return [FmaRun(contender, options, stack)]
    if isinstance(contender, PyTorch):
        # The compiler makes convolutions channels-last whatever it is given.
        formats = ["channels_last"] if contender.is_compiled or contender.work.is_language_model else FORMATS
        return [PyTorchRun(contender, name, options, stack) for name in formats]
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk.FOLDER)))
    program = prepare(contender, contender.restarts_after or rounds + 1, options, folder)
    return [Restarted(program) if contender.restarts_after else Training(contender, program, stack)]
