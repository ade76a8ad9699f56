"""Putting every series, whatever its unit and temper, on one scale. Tensors are [series, time].

Masks are 0 or 1 in floating point, because a CPU multiplies ten times faster than it selects.
"""

from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-30
MAX_OVER_PEAK = 100.0


class Scale(NamedTuple):
    """A value x stands as (log(x / peak + floor) - level) / unit. Each field is [series, 1]."""

    peak: Tensor
    floor: Tensor
    level: Tensor
    unit: Tensor
    known: Tensor

    def encode(self, values: Tensor) -> Tensor:
        return (
            ((values / self.peak.clamp(min=TINY)).clamp(0, 1e6) + self.floor).log() - self.level
        ) / self.unit

    def decode(self, scaled: Tensor) -> Tensor:
        """Back to the input's unit: zero for a series of zeros, and NaN for one with no values."""
        share = ((scaled * self.unit + self.level).exp() - self.floor).clamp(0, MAX_OVER_PEAK)
        return share * self.peak / self.known


class Scaled(NamedTuple):
    """`recent` holds its last value through gaps; `older` is zero in them. `change` is per window."""

    scale: Scale
    recent: Tensor
    recent_mask: Tensor
    change: Tensor
    older: Tensor
    older_mask: Tensor


def squash(values: Tensor) -> Tensor:
    """Linear near zero and a square root far from it, so that a burst cannot swamp a layer."""
    return values * torch.addcmul(values.new_ones(()), values, values).rsqrt_().sqrt()


def mean(values: Tensor, mask: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """The mean where `mask` is set, or zero. Keeps the dimension."""
    return (values * mask).sum(dim, keepdim=True) / mask.sum(dim, keepdim=True).clamp(min=1e-6)


def present(values: Tensor) -> Tensor:
    """1 for a finite number, else 0. Only NaN and infinity give NaN when taken from themselves.

    On a CPU this is several times faster than `isfinite`.
    """
    return (values - values).add_(1).nan_to_num_(0.0)


def scale_series(values: Tensor, mask: Tensor, recent_steps: int, robust: bool) -> Scaled:
    """The first `recent_steps` columns run up to the origin; the others are older, in any order.

    With `robust`, a few absurd values cannot swamp the rest.
    """
    values = values.nan_to_num(0.0, 0.0, 0.0).clamp_(min=0).mul_(mask)
    peak = values.amax(1, keepdim=True)
    values /= peak.clamp(min=TINY)
    count = mask.sum(1, True).clamp(min=1)
    last = slice(max(0, recent_steps - 24), recent_steps)
    # The floor keeps the logarithm from magnifying what is next to nothing.
    floor = 0.04 * mean(values[:, last], mask[:, last]) + 0.02 * values.sum(1, True) / count
    floor = robust_floor(floor, values) if robust else floor + 1e-6
    logs = values.add_(floor).log_().mul_(mask)
    recent_mask, older_mask = mask[:, :recent_steps], mask[:, recent_steps:]
    held, started = _hold(logs[:, :recent_steps], recent_mask)
    level = mean(held[:, -3:], started[:, -3:]) + (1 - started[:, -1:]) * logs.sum(1, True) / count
    recent, older = (held - level) * started, logs[:, recent_steps:].addcmul(level, older_mask, value=-1)
    pairs = recent_mask * torch.cat([torch.zeros_like(level), started[:, :-1]], 1)
    change = recent.diff(prepend=recent[:, :1]) * pairs
    unit = _unit(change, pairs, older, older_mask)
    scale = Scale(peak, floor, level, unit, mask.amax(1, keepdim=True))
    return Scaled(scale, recent / unit, recent_mask, change / unit, older.div_(unit), older_mask)


def robust_floor(floor: Tensor, values: Tensor) -> Tensor:
    """Keep `floor` [series, 1] under the usual traffic, however far a few absurd `values` have lifted it.

    values: [series, time], from 0 to 1; zero in gaps
    """
    # A geometric mean hardly feels an outlier. Every third window is enough for it.
    some = values[:, ::3].contiguous()
    usual = mean((some + TINY).log_(), some.sign()).exp()
    return floor.minimum(usual) + 1e-10


def _hold(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Carry each value forward through the gap after it. Also return where the first value has come."""
    newest = (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).cummax(1).values
    return values.gather(1, (newest - 1).clamp(min=0).long()), newest.clamp(max=1)


def _unit(change: Tensor, pairs: Tensor, older: Tensor, older_mask: Tensor) -> Tensor:
    """Three typical changes. It is next to zero for a flat series, which therefore forecasts itself."""
    count = pairs.sum(1, keepdim=True)
    older_pairs = older_mask[:, 1:] * older_mask[:, :-1]
    older_count = older_pairs.sum(1, keepdim=True)
    moved = change.abs().sum(1, keepdim=True) + 0.3 * older.diff().abs_().mul_(older_pairs).sum(
        1, keepdim=True
    )
    count = count + 0.3 * older_count
    # Until a few changes have been seen, assume a lively router.
    return 3 * (moved / count.clamp(min=1) + 0.15 * (-count / 2).exp()) + 1e-4
