"""Taking turns, so that a machine whose speed drifts treats all contenders alike."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import TypeVar

Name = TypeVar("Name")


def take_turns(
    turns: Mapping[Name, Callable[[], float]],
    rounds: int,
    rivals: Iterable[list[Name]] = (),
    cold: Container[Name] = (),
) -> dict[Name, list[float]]:
    """Returns each contender's seconds in each round, after one round that warms up those that are not `cold`.

    Of each list of `rivals`, only the one with the fastest turn so far stays after the first round.
    """
    seconds = {name: [math.inf if name in cold else turn()] for name, turn in turns.items()}
    for number in range(rounds):
        # Every other round runs backwards, which cancels a steady drift.
        for name in list(seconds)[:: 1 if number % 2 else -1]:
            seconds[name].append(turns[name]())
        for names in rivals if number == 0 else ():
            for loser in sorted(names, key=lambda name: min(seconds[name]))[1:]:
                del seconds[loser]
    return {name: times[1:] for name, times in seconds.items()}
