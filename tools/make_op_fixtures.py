"""Writes what PyTorch gives, in float64, for the tables in crates/op-table.

Name the tables to write, or none for all. Needs cargo, torch and safetensors. With w = numbers(0), a case has:

    NAME.output
    NAME.gradient.I   the gradient of sum(output * w) by input I
    NAME.second.I     that of the sum over J of sum(dL/dx[J] * numbers(100 + J)), where PyTorch has it

L is sum(output * w) + sum(output ** 2 * w) / 2. The square has even a linear op's gradient rule differentiated.
"""

import json
import math
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.autograd import grad
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

ROOT = Path(__file__).parent.parent


def numbers(seed: int, shape: list[int]) -> Tensor:
    """The op table's fixed inputs."""
    state, values = seed * 0x9E3779B9 % 2**32, []
    for _ in range(math.prod(shape)):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append((0.125 + (state >> 15 & 0xFFFF) / 65536) * (-1 if state >> 31 else 1))
    return torch.tensor(values, dtype=torch.float64).reshape(shape)


def classes(*shape: int) -> Tensor:
    return (torch.arange(math.prod(shape)) * 3 % 5).reshape(shape)


def indices(shape: list[int], length: int) -> Tensor:
    places = torch.arange(math.prod(shape))
    return ((places**2 // 3 + places) % length).reshape(shape)


def seeded(layer: nn.Module) -> nn.Module:
    for seed, parameter in enumerate(layer.double().parameters(), 10):
        parameter.data = numbers(seed, list(parameter.shape)) / 2
    return layer


def joined(outcome: tuple[Tensor, tuple[Tensor, Tensor]]) -> Tensor:
    return torch.cat([part.flatten() for part in (outcome[0], *outcome[1])])


def results(name: str, shapes: list[list[int]], expression: str) -> dict[str, Tensor]:
    x = [numbers(seed, shape).requires_grad_() for seed, shape in enumerate(shapes, 1)]
    names = {"torch": torch, "nn": nn, "F": F} | {it.__name__: it for it in (classes, indices, seeded, joined)}
    # The fused back ends have no second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        output = eval(expression, {"x": x, **names})
    weights = numbers(0, list(output.shape))
    parts = {"gradient": grad(output, x, weights, retain_graph=True)}
    try:
        slopes = grad(((output + output**2 / 2) * weights).sum(), x, create_graph=True)
        total = sum((slope * numbers(100 + place, shapes[place])).sum() for place, slope in enumerate(slopes))
        parts["second"] = grad(total, x, materialize_grads=True)
    except RuntimeError as error:
        print(f"{name} has no second derivative: {error}", file=sys.stderr)
    found = {f"{name}.{part}.{place}": value for part, values in parts.items() for place, value in enumerate(values)}
    return {f"{name}.output": output, **found}


def save(name: str, tensors: dict[str, Tensor]) -> None:
    stored = {key: value.detach().float().contiguous() for key, value in tensors.items()}
    save_file(stored, ROOT / f"crates/plimsoll/tests/library/fixtures/{name}.safetensors")


def main() -> None:
    listing = subprocess.check_output(["cargo", "run", "--quiet", "--example", "list_cases"], cwd=ROOT)
    tables = defaultdict(list)
    for table, *case in map(json.loads, listing.splitlines()):
        tables[table].append(case)
    if unknown := set(sys.argv[1:]) - set(tables):
        sys.exit(f"error: there is no table {', '.join(unknown)}; the tables are {', '.join(tables)}")
    for table in sys.argv[1:] or tables:
        save(f"ops-{table}", {key: value for case in tables[table] for key, value in results(*case).items()})


if __name__ == "__main__":
    main()
