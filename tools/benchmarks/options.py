"""What the command line decides for every section."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    programs: Path
    threads: int
    only: re.Pattern[str]
    rounds: int | None

    def program(self, name: str) -> Path:
        path = self.programs / name
        if not path.is_file():
            raise SystemExit(f"error: there is no {path}; run `cargo build --release`, or give --programs")
        return path

    def wants(self, row: str) -> bool:
        return self.only.search(row) is not None
