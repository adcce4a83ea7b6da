"""Times Plimsoll and PyTorch in turn on the same cores, and prints Markdown tables.

Linux only. Needs torch, numpy and Pillow, and `cargo build --release`. To use some of the cores, run
it under `taskset`.
"""

import argparse
import json
import os
import re
from dataclasses import asdict
from pathlib import Path

from benchmarks import layers, tiny
from benchmarks.options import Options

SECTIONS = {"layers": layers.measure, "tiny": tiny.measure}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="only the rows that match")
    parser.add_argument("--programs", type=Path, default="target/release", metavar="DIR")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the tables here")
    args = parser.parse_args()
    options = Options(args.programs, len(os.sched_getaffinity(0)), args.only, args.rounds)
    tables = []
    for section in args.sections or SECTIONS:
        for table in SECTIONS[section](options):
            if table.rows:
                tables.append(table)
                print(table, end="\n\n", flush=True)
    if args.json:
        args.json.write_text(json.dumps([asdict(table) for table in tables], indent=1, ensure_ascii=False))


if __name__ == "__main__":
    main()
