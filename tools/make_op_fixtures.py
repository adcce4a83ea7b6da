"""Writes what PyTorch gives, in float64, for the op tables and for training.

Name the tables to write, or none for all. Needs torch and safetensors.
"""

import sys
from pathlib import Path

import torch
from op_fixtures import basic, images, sequences, tensors, training
from op_fixtures.common import Cases, numbers
from safetensors.torch import save_file
from torch import Tensor

FIXTURES = Path(__file__).parent.parent / "crates/plimsoll/tests/library/fixtures"
TABLES = {"basic": basic.CASES, "images": images.CASES, "sequences": sequences.CASES, "tensors": tensors.CASES}


def ops(cases: Cases) -> dict[str, Tensor]:
    results = {}
    for name, (shapes, op) in cases.items():
        inputs = [numbers(seed, shape).requires_grad_() for seed, shape in enumerate(shapes, 1)]
        output = results[f"{name}.output"] = op(*inputs)
        gradients = torch.autograd.grad(output, inputs, numbers(0, list(output.shape)))
        results.update({f"{name}.gradient.{place}": gradient for place, gradient in enumerate(gradients)})
    return results


def main() -> None:
    for table in sys.argv[1:] or [*TABLES, "training"]:
        name, results = (table, training.results()) if table == "training" else (f"ops-{table}", ops(TABLES[table]))
        stored = {key: value.detach().float().contiguous() for key, value in results.items()}
        save_file(stored, FIXTURES / f"{name}.safetensors")


if __name__ == "__main__":
    main()
