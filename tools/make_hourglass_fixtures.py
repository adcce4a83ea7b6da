"""Writes a tiny hourglass as the reference saves it, and what PyTorch makes of it in float64.

Also writes MPII annotations as HDF5. Needs torch, safetensors, h5py, numpy and Pillow.
"""

from pathlib import Path

import compare_hourglass as compare
import h5py
import nets
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

FIXTURES = Path(__file__).parent.parent / "examples/hourglass/tests/program/fixtures"
JOINTS, SIZE = 3, 128
GRADIENTS_KEPT = 16


def compact_state(model: nets.Hourglass) -> dict[str, Tensor]:
    """The first layers are wide in any hourglass, so all tensors are views of two short lists."""
    small, near_one = torch.empty(8192).uniform_(-0.15, 0.15), torch.empty(8192).uniform_(0.5, 1.5)
    count, state = torch.tensor(7), {}
    for number, (name, value) in enumerate(model.state_dict().items()):
        is_scale = value.dim() == 1 and name.endswith(("weight", "running_var"))
        strides = (37, 11, 3, 1)[: value.dim()]
        view = (near_one if is_scale else small).as_strided(value.shape, strides, 3 * number)
        state[name] = view if value.dim() else count
    return state


def write_hdf5() -> None:
    """The people of `mpii` in the tests' support.rs, as the reference's files would have them."""
    part = np.array([[(10 + 3 * joint + person, 20 + 2 * joint) for joint in range(16)] for person in range(2)], "f8")
    part[1, 0] = 0
    with h5py.File(FIXTURES / "people.h5", "w") as file:
        file["imgname"] = np.array([b"0.png", b"1.png"])
        file.create_dataset("part", data=part, compression="gzip")
        file["visible"] = np.zeros((2, 16))
        file["center"] = np.array([[40, 36 + 15 * 0.25]] * 2, "f4")
        file["scale"] = [1.25 * 0.25] * 2
        file["normalize"] = [25 * 0.25] * 2


def main() -> None:
    torch.manual_seed(0)
    images, targets = compare.write_people(FIXTURES, JOINTS, SIZE)
    model = nets.Hourglass(stacks=2, channels=8, joints=JOINTS)
    state = compact_state(model)
    model.load_state_dict(state)
    optimizer = {"state": {0: {"step": 7, "exp_avg": torch.zeros(2)}}, "param_groups": [{"lr": 1e-3, "params": [0]}]}
    compare.save_as_reference(state, optimizer, FIXTURES / "checkpoint.pt")

    expected, gradients = compare.run_pytorch(model, images, targets)
    expected["gradients"] = compare.gather(
        {name: value.flatten()[:GRADIENTS_KEPT] for name, value in gradients.items()}
    )
    save_file({name: value.float() for name, value in expected.items()}, FIXTURES / "expected.safetensors")
    write_hdf5()


if __name__ == "__main__":
    main()
