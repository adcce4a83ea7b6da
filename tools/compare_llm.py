"""Passes adapters and a merged model between `llm` and peft, and prints the loss that each side finds.

Name a model's folder. Needs torch, transformers, peft, jinja2 and `cargo build --release`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import llm_reference as reference
import torch

PROGRAM = Path(__file__).parent.parent / "target/release/llm"
RATE, STEPS, TOLERANCE = 2e-4, 10, 1e-4


def compare(base: Path, folder: Path) -> dict[str, float]:
    """The largest difference in each comparison."""
    data, summary = folder / "data.jsonl", folder / "summary.json"
    data.write_text("".join(json.dumps(record) + "\n" for record in reference.RECORDS))
    inputs = reference.batch(reference.tokenizer(base))

    def run(*words: object) -> None:
        command = [PROGRAM, *words, "--precision", "f32", "--summary", summary]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)

    def ours(*model: object) -> float:
        run("eval", "--data", data, "--model", *model)
        return float(json.loads(summary.read_text())["loss"])

    def theirs(model: Path, adapter: Path | None = None) -> float:
        with torch.no_grad():
            return float(reference.load(model, adapter).eval()(**inputs).loss)

    start, trained, merged = folder / "start", folder / "trained", folder / "merged"
    reference.with_random_adapter(reference.load(base), 0.01, r=8, target_modules="all-linear").save_pretrained(start)
    run("train", "--model", base, "--adapter", start, "--data", data, "--lr", RATE, "--epochs", STEPS, "--out", trained)
    steps = [step["losses"]["loss"] for step in json.loads(summary.read_text())["steps"]]
    expected = reference.losses(reference.load(base, start), inputs, RATE, STEPS)
    run("merge", "--model", base, "--adapter", trained, "--out", merged)
    loss = ours(base, "--adapter", trained)
    print(f"the loss went from {steps[0]:.6f} to {loss:.6f}")
    return {
        "peft's adapter in llm": abs(ours(base, "--adapter", start) - expected[0]),
        f"{STEPS} steps from it": max(abs(a - b) for a, b in zip(steps, expected, strict=True)),
        "llm's adapter in peft": abs(theirs(base, trained) - loss),
        "the merged model in transformers": abs(theirs(merged) - loss),
        "the merged model in llm": abs(ours(merged) - loss),
    }


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        differences = compare(Path(sys.argv[1]), Path(folder))
    for name, difference in differences.items():
        print(f"{name}: the losses differ by {difference:.1e}")
    if not max(differences.values()) <= TOLERANCE:
        raise SystemExit(f"error: a difference is over {TOLERANCE}")


if __name__ == "__main__":
    main()
