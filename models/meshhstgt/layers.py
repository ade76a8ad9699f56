"""Small layers that the branches share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


def join(*parts: Tensor) -> Tensor:
    """One feature vector per series, padded to a length that a GPU's matrix units take."""
    flat = [part.flatten(1) for part in parts]
    spare = -sum(part.shape[1] for part in flat) % 8
    return torch.cat([*flat, flat[0].new_zeros(len(flat[0]), spare)], 1)


def padded(size: int) -> int:
    """The length that `join` gives to `size` features."""
    return size + -size % 8


class GatedBlock(nn.Module):
    """A residual layer that multiplies: forecasting is mostly weighing one input by another."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, state: Tensor) -> Tensor:
        gate, value = self.up(self.norm(state)).chunk(2, -1)
        result: Tensor = state + self.down(functional.silu(gate) * value)
        return result


def zeroed(layer: nn.Linear) -> nn.Linear:
    """A layer that starts by adding nothing, so that it can join a trained network."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
