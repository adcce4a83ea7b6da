"""Writes the PyTorch and safetensors files that the weight-file tests read.

Run it from the repository's root, with torch and safetensors installed.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file

FOLDER = Path("crates/nn/tests/files/fixtures")


class PrintsWhenUnpickled:
    """Python would call print on loading this."""

    def __reduce__(self) -> tuple[Callable[..., None], tuple[str]]:
        return print, ("code from the file ran",)


def element_types() -> dict[str, torch.Tensor]:
    fractions = torch.tensor([-1.5, 0.25, 96.0])
    whole = torch.tensor([-3, 0, 100])
    return {
        "f64": fractions.double(),
        "f32": fractions,
        "f16": fractions.half(),
        "bf16": fractions.bfloat16(),
        "i64": whole,
        "i32": whole.int(),
        "i16": whole.short(),
        "i8": whole.char(),
        "u8": torch.tensor([3, 0, 200], dtype=torch.uint8),
        "bool": torch.tensor([True, False, True]),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
    }


def views() -> dict[str, torch.Tensor]:
    shared = torch.arange(24.0)
    return {
        "channels_last": shared.view(2, 3, 2, 2).contiguous(memory_format=torch.channels_last),
        "transposed": shared[:6].view(2, 3).t(),
        "offset": shared[20:],
        "every_fifth": shared[1::5],
        "broadcast": shared[2:4].expand(2, 2),
    }


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    save_file(element_types(), FOLDER / "python.safetensors", {"author": "python"})
    linear = torch.nn.Linear(2, 1)
    torch.nn.init.constant_(linear.weight, 0.5)
    torch.nn.init.constant_(linear.bias, -1.0)
    contents: dict[str, object] = {
        "tensors": element_types() | views(),
        "calls_print": {
            "epoch": 3,
            "hook": PrintsWhenUnpickled(),
            "model": linear.state_dict(),
        },
    }
    for name, content in contents.items():
        for form, zipped in [("zip", True), ("legacy", False)]:
            path = FOLDER / f"{name}_{form}.pth"
            torch.save(content, path, _use_new_zipfile_serialization=zipped)
    whole_model = torch.nn.Sequential(linear, torch.nn.BatchNorm1d(1))
    torch.save(whole_model, FOLDER / "whole_model_zip.pth")
    torch.save({"huge": torch.ones(1).expand(1 << 30)}, FOLDER / "huge_view.pth")
    one = torch.ones(1)
    unsupported = {
        "sparse": one.to_sparse(),
        "meta": one.to("meta"),
        "complex": one.cfloat(),
        "negated": one.cfloat().conj().imag,
    }
    for name, tensor in unsupported.items():
        torch.save({"odd": tensor}, FOLDER / f"{name}.pth")
    torch.save({"a.b": one, "a": {"b": one + 1}}, FOLDER / "same_name.pth")


if __name__ == "__main__":
    main()
