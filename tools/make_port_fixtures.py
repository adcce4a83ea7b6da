"""Writes the loss and the gradients, in float64, of each PyTorch twin of a ported model. Needs torch and safetensors."""

import runpy
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

TESTS = Path(__file__).parent.parent / "crates/plimsoll/tests/library"


def batches() -> dict[str, list[Tensor]]:
    return {
        "vit": [torch.randn(3, 3, 12, 12), torch.randint(5, [3])],
        # Longer than the steps that share one product.
        "lstm": [torch.randint(11, [3, 71])],
        "vae": [torch.rand(3, 1, 6, 6), torch.randn(3, 3)],
        "diffusion": [torch.randn(3, 4, 5, 6), torch.randn(3, 4, 5, 6), torch.tensor([3.0, 40, 90])],
        "spatial": [torch.rand(3, 1, 12, 12), torch.randint(5, [3])],
    }


def record(name: str, inputs: list[Tensor]) -> None:
    model = runpy.run_path(str(TESTS / f"ports/{name}.py"))["Model"]()
    for parameter in model.parameters():
        # Zeros and ones would hide mistakes.
        parameter.data += 0.05 * torch.randn_like(parameter)
    loss = model.double().loss(*(x.double() if x.is_floating_point() else x for x in inputs))
    loss.backward()
    tensors = {f"input.{place}.{'real' if x.is_floating_point() else 'whole'}": x for place, x in enumerate(inputs)}
    for path, parameter in model.named_parameters():
        tensors |= {f"weight.{path}": parameter, f"gradient.{path}": parameter.grad}
    stored = {key: value.detach().float().contiguous() for key, value in (tensors | {"loss": loss}).items()}
    save_file(stored, TESTS / f"fixtures/port-{name}.safetensors")


def main() -> None:
    torch.manual_seed(0)
    for name, inputs in batches().items():
        record(name, inputs)


if __name__ == "__main__":
    main()
