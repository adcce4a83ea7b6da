"""Checks a log against the real TensorBoard.

    python tools/check_tensorboard.py checkpoints/demo/log
    python tools/check_tensorboard.py --fixture

With a folder, it starts TensorBoard on the loopback interface, once with its Python reader and once
with its Rust data server, and fails unless each serves exactly the points in scalars.csv. With
--fixture, TensorBoard's own encoder writes the file that our event writer's test must match.
"""

import argparse
import csv
import json
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

import numpy
from tensorboard import program
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FIXTURE = Path(__file__).parent.parent / "crates/run/src/log/events.fixture"
PATIENCE_SECONDS = 60

Curves = dict[str, list[tuple[int, str]]]


def write_fixture() -> None:
    values = [Summary.Value(tag="loss", simple_value=0.25), Summary.Value(tag="größe/Δ", simple_value=-3)]
    events = [
        Event(wall_time=1000.5, file_version="brain.Event:2"),
        Event(wall_time=1000.5, step=300, session_log=SessionLog(status=SessionLog.START)),
        Event(wall_time=1001.5, step=300, summary=Summary(value=values)),
    ]
    with FIXTURE.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def point(step: Any, value: Any) -> tuple[int, str]:
    """With the value as text, so that NaN equals NaN."""
    return int(step), str(numpy.float32(float(value)))


def read_table(folder: Path) -> Curves:
    with (folder / "scalars.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    curves = {
        name.removeprefix("'"): [point(row[0], row[column].lstrip("'")) for row in rows if row[column]]
        for column, name in enumerate(header[2:], 2)
    }
    return {name: points for name, points in curves.items() if points}


def fetch(server: str, route: str, **query: str) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{server}data/plugin/{route}?{urllib.parse.urlencode(query)}") as reply:
        return json.load(reply)


def read_served(server: str) -> Curves:
    return {
        tag: [point(step, value) for _, step, value in fetch(server, "scalars/scalars", run=".", tag=tag)]
        for tag in fetch(server, "scalars/tags").get(".", {})
    }


def check(folder: Path, load_fast: str) -> None:
    board = program.TensorBoard()
    flags = f"--host=127.0.0.1 --port=0 --load_fast={load_fast} --samples_per_plugin=scalars=100000000"
    board.configure(["tensorboard", f"--logdir={folder}", *flags.split()])
    server, expected, deadline = board.launch(), read_table(folder), time.time() + PATIENCE_SECONDS
    while (served := read_served(server)) != expected:
        if time.time() > deadline:
            differing = [name for name in served | expected if served.get(name) != expected.get(name)]
            sys.exit(f"--load_fast={load_fast}: TensorBoard and the CSV differ in {differing}")
        time.sleep(1)
    pictures = list(fetch(server, "images/tags").get(".", {}))
    points = sum(map(len, served.values()))
    print(f"--load_fast={load_fast}: {points} points of {len(served)} curves agree; pictures: {pictures}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("folder", type=Path, nargs="?")
    choice.add_argument("--fixture", action="store_true")
    arguments = parser.parse_args()
    if arguments.fixture:
        write_fixture()
    else:
        check(arguments.folder, "false")
        check(arguments.folder, "true")
