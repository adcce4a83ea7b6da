"""Saves weights in the ways that people do, with a list of the tensors that each file must give.

With no argument it writes the few files that are kept with the tests. Given a folder it writes all
of them there, and `PLIMSOLL_WEIGHT_SWEEP=FOLDER cargo test --workspace --test files sweep` reads them.
Run it from the repository's root, with torch, numpy and safetensors installed.
"""

import argparse
import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import json
import pickle
import re
import struct
import sys
import tarfile
import types
import uuid
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy
import torch
from safetensors.torch import save_file
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

KEPT = Path("crates/nn/tests/files/fixtures/sweep")
FORMATS = {"zip": True, "legacy": False}
Tensors = dict[str, torch.Tensor]

MAPPINGS: list[type] = [dict, collections.OrderedDict, collections.Counter, collections.UserDict]
SEQUENCES: list[type] = [list, tuple, collections.deque, collections.UserList]
SETS: list[type] = [set, frozenset]


def subclass(base: type) -> type:
    """Pickle finds a class by its name in its module."""
    name = f"My{base.__name__}"
    return globals().setdefault(name, type(name, (base,), {"__module__": __name__}))


def with_subclasses(bases: list[type]) -> list[type]:
    return bases + [subclass(base) for base in bases]


Pair = collections.namedtuple("Pair", ["first", "second"])
Phase = enum.Enum("Phase", ["TRAIN"])
Level = enum.IntEnum("Level", ["LOW"])


@dataclasses.dataclass
class Record:
    first: object
    second: object


@dataclasses.dataclass(slots=True)
class Slotted:
    first: object

    def __getstate__(self) -> tuple[None, dict[str, object]]:
        return None, {"first": self.first}


def plain_values() -> dict[str, object]:
    loop: list[object] = []
    loop.append(loop)
    knot: tuple[list[object]] = ([],)
    knot[0].append(knot)
    doubling: list[object] = []
    for _ in range(60):
        doubling = [doubling, doubling]
    values: list[object] = [
        *(kind({"loss": 1}) for kind in with_subclasses(MAPPINGS)),
        *(kind([1.0, "a"]) for kind in with_subclasses(SEQUENCES + SETS)),
        *(kind(list, loss=[1.0]) for kind in with_subclasses([collections.defaultdict])),
        *(kind(b"\0\xff\n\\u") for kind in with_subclasses([bytes, bytearray])),
        *(kind("größe \\u 😀\n\ud800") for kind in with_subclasses([str, collections.UserString])),
        *(kind(-3) for kind in with_subclasses([int, float, complex])),
        *(kind("f", [1.0]) for kind in with_subclasses([array.array])),
        *(kind({"a": 1}, {}) for kind in with_subclasses([collections.ChainMap])),
        *(None, True, 1 << 70, -(1 << 40), float("nan"), "", range(3), slice(1, 2), ...),
        *(Pair(1, 2), Record(1, 2), Slotted(1), Phase.TRAIN, Level.LOW, Record, len),
        *(argparse.Namespace(lr=0.1), types.SimpleNamespace(lr=0.1), functools.partial(max, 1)),
        *(datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), datetime.timedelta(1)),
        *(decimal.Decimal("1.5"), fractions.Fraction(1, 3), uuid.UUID(int=1), re.compile("a")),
        *(PurePosixPath("runs/a"), ValueError("no"), loop, knot, doubling),
        {(1, 2): 1, None: 2, 0.5: 3, b"key": 4, Phase.TRAIN: 5, frozenset([1]): 6},
        *(numpy.arange(3.0), numpy.float32(1), numpy.array([None, "a"], dtype=object)),
        *(torch.device("cpu"), torch.float16, torch.Size([2, 3])),
    ]
    return {f"{index}_{type(value).__name__}": value for index, value in enumerate(values)}


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def holders(weights: Tensors) -> dict[str, tuple[object, Tensors]]:
    """Objects with the weights inside, and the names that these then have."""
    cases: dict[str, tuple[object, Tensors]] = {}
    for kind in with_subclasses(MAPPINGS):
        cases[kind.__name__] = kind(weights), weights
    for kind in with_subclasses([collections.defaultdict]):
        cases[kind.__name__] = kind(list, weights), weights
    for kind in with_subclasses(SEQUENCES):
        cases[kind.__name__] = kind([3, weights]), under("1.", weights)
    for kind in [Record, argparse.Namespace, types.SimpleNamespace]:
        cases[kind.__name__] = kind(first=3, second=weights), under("second.", weights)
    loop: dict[str, object] = {"größe 😀": weights}
    loop["loop"] = loop
    return cases | {
        "Pair": (Pair(3, weights), under("1.", weights)),
        "Slotted": (Slotted(weights), under("first.", weights)),
        "loop": (loop, under("größe 😀.", weights)),
        "keys": ({-1: weights, (1, 2): weights}, under("-1.", weights) | under("#1.", weights)),
        "Parameter": ({name: torch.nn.Parameter(it) for name, it in weights.items()}, weights),
        "Tensor": ({n: it.as_subclass(subclass(torch.Tensor)) for n, it in weights.items()}, weights),
    }


class Sweep:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.expected: dict[str, dict[str, object]] = {}

    def expect(self, name: str, tensors: Tensors) -> None:
        self.expected[name] = {
            key: [list(tensor.shape), tensor.float().flatten().tolist()] for key, tensor in tensors.items()
        }

    def save(self, name: str, content: object, tensors: Tensors, **options: Any) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        torch.save(content, self.folder / name, **options)
        self.expect(name, tensors)

    def save_every_way(self, name: str, content: object, tensors: Tensors) -> None:
        for form, zipped in FORMATS.items():
            for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
                options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
                self.save(f"{form}_{protocol}/{name}.pth", content, tensors, **options)

    def save_shards(self, stem: str, extension: str, weights: Tensors) -> None:
        homes = {name: f"{stem}-{at + 1:05}.{extension}" for at, name in enumerate(weights)}
        for name, home in homes.items():
            save = save_file if extension == "safetensors" else torch.save
            save({name: weights[name]}, self.folder / home)
        index = {"metadata": {"total_size": 32}, "weight_map": homes}
        name = f"{stem}.{extension}.index.json"
        (self.folder / name).write_text(json.dumps(index, indent=2) + "\n")
        self.expect(name, weights)

    def zip_again(self, name: str, weights: Tensors) -> None:
        saved = io.BytesIO()
        torch.save(weights, saved)
        with zipfile.ZipFile(saved) as old, zipfile.ZipFile(self.folder / name, "w") as new:
            for entry in old.namelist():
                new.writestr(zipfile.ZipInfo(entry), old.read(entry), zipfile.ZIP_DEFLATED)
        self.expect(name, torch.load(self.folder / name))

    def save_as_tar(self, name: str, weights: Tensors) -> None:
        """PyTorch no longer writes its first format, but reads it, and so gives the values."""
        dump = functools.partial(pickle.dumps, protocol=2)
        storages = tensors = dump(len(weights))
        for key, tensor in enumerate(weights.values()):
            storages += dump((key, "cpu", torch.FloatStorage))
            storages += struct.pack("<q", tensor.numel()) + tensor.numpy().tobytes()
            numbers = [tensor.dim(), *tensor.shape, *tensor.stride(), 0]
            tensors += dump((100 + key, key, None)) + struct.pack(f"<{len(numbers)}q", *numbers)
        keys = {id(tensor): str(100 + key) for key, tensor in enumerate(weights.values())}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> str | None:
                return keys.get(id(value))

        main = io.BytesIO()
        Pickler(main, 2).dump(weights)
        parts = {"pickle": main.getvalue(), "tensors": tensors, "storages": storages + dump([])}
        with tarfile.open(self.folder / name, "w") as archive:
            for part, content in parts.items():
                entry = tarfile.TarInfo(part)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        self.expect(name, torch.load(self.folder / name, weights_only=False))


def main() -> None:
    is_full = len(sys.argv) > 1
    sweep = Sweep(Path(sys.argv[1]) if is_full else KEPT)
    linear = torch.nn.Linear(3, 2)
    linear.load_state_dict({"weight": torch.arange(6.0).view(2, 3), "bias": -torch.arange(1, 3)})
    weights = linear.state_dict()
    values, cases = plain_values(), holders(dict(weights))

    sweep.save("checkpoint_epoch_1000.pth", weights, weights)
    everything: dict[str, object] = {"values": values} | {name: content for name, (content, _) in cases.items()}
    names = {f"{name}.{key}": it for name, (_, held) in cases.items() for key, it in held.items()}
    sweep.save_every_way("everything", everything, names)
    sweep.save_shards("model", "safetensors", weights)
    sweep.save_shards("pytorch_model", "bin", weights)
    sweep.zip_again("deflated.pth", {"tail": weights["weight"][1], "turned": weights["weight"].t()})
    sweep.save_as_tar("tar.pth", weights)

    parallel = torch.nn.DataParallel
    wrapped = {
        "parallel": parallel(linear).state_dict(),
        "compiled": torch.compile(linear).state_dict(),
        "nested": torch.compile(parallel(parallel(linear))).state_dict(),
        "averaged": torch.optim.swa_utils.AveragedModel(linear).state_dict(),
    }
    whole = {"whole": parallel(checkpoint_wrapper(linear))}
    names = {f"{name}.{key}": it for name, held in wrapped.items() for key, it in held.items()}
    names |= under("whole.module._checkpoint_wrapped_module.", weights)
    sweep.save("wrapped.pth", wrapped | whole, names)

    if is_full:
        for length in range(1, 101):
            sweep.save_every_way("n" * length, weights, weights)
            sweep.save("ü" * length + ".pth", weights, weights)
        for name, value in (values | {"long": "x" * 100_000}).items():
            content = {"before": value, "model": weights, "after": value}
            sweep.save_every_way(f"beside_{name}", content, under("model.", weights))
        for name, (holder, held) in cases.items():
            sweep.save_every_way(f"within_{name}", holder, held)
        model = torch.nn.Sequential(linear, torch.nn.BatchNorm1d(2))
        model.register_buffer("scratch", torch.ones(1), persistent=False)
        model.loose = torch.ones(1)
        sweep.save_every_way("whole_model", model, model.state_dict())
        optimizer = torch.optim.SGD(linear.parameters(), momentum=0.9)
        linear(torch.ones(3)).sum().backward()
        optimizer.step()
        state = optimizer.state_dict()
        moments = {f"state.{at}.{k}": it for at, of in state["state"].items() for k, it in of.items()}
        sweep.save_every_way("optimizer", state, moments)
        rare = {str(kind): torch.ones(2, dtype=kind) for kind in [torch.uint16, torch.uint64]}
        sweep.save_every_way("unsigned", rare, rare)
    lines = [f"{json.dumps(name)}: {json.dumps(it)}" for name, it in sweep.expected.items()]
    (sweep.folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(len(lines), "files")


if __name__ == "__main__":
    main()
