"""Ratios, targets, and the tables that hold them."""

import statistics
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ratio:
    """One contender's time over another's in the same round: the median over the rounds, and the range."""

    median: float
    lowest: float
    highest: float

    @staticmethod
    def of(first: list[float], second: list[float]) -> "Ratio":
        ratios = [over / under for over, under in zip(first, second)]
        return Ratio(statistics.median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.lowest:.2f} to {self.highest:.2f})"


@dataclass(frozen=True)
class Verdict:
    target: str
    is_met: bool

    def __str__(self) -> str:
        return f"{self.target}: {'met' if self.is_met else '**missed**'}"


def at_least(bound: float, value: float) -> Verdict:
    return Verdict(f"≥ {bound}", value >= bound)


def at_most(bound: float, value: float) -> Verdict:
    return Verdict(f"≤ {bound}", value <= bound)


Cell = str | int | float | Ratio | Verdict | None
Row = dict[str, Cell]


def show(cell: Cell) -> str:
    if isinstance(cell, int) or (isinstance(cell, float) and cell >= 100):
        return f"{cell:,.0f}"
    if isinstance(cell, float):
        return f"{cell:#.3g}"
    return "" if cell is None else str(cell)


@dataclass
class Table:
    """Prints as Markdown."""

    title: str
    rows: list[Row] = field(default_factory=list)
    note: str = ""

    def verdicts(self) -> list[Verdict]:
        return [cell for row in self.rows for cell in row.values() if isinstance(cell, Verdict)]

    def __str__(self) -> str:
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        is_numeric = [any(isinstance(row.get(column), int | float) for row in self.rows) for column in columns]
        lines = [columns, ["---:" if right else "---" for right in is_numeric]]
        lines += [[show(row.get(column)) for column in columns] for row in self.rows]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return "\n\n".join(filter(None, [f"### {self.title}", grid, self.note]))
