"""From a router's state to ordered quantiles, for its total and for each direction."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.context import HORIZON_STEPS, QUANTILES
from models.meshhstgt.layers import GatedBlock, join, padded
from models.meshhstgt.scaling import TINY, Scale, mean, present, scale_series, squash
from models.meshhstgt.timesnet import BACK, COLUMNS, DAYS, LATEST, RECENT
from models.network import RECENT_STEPS

DIRECTION_WIDTH = 96


class QuantileHead(nn.Module):
    """The median is a learnt blend of candidate courses, a linear path that keeps large moves exact."""

    def __init__(self, width: int, candidates: int, steps: int = HORIZON_STEPS) -> None:
        super().__init__()
        self.sizes = [steps * len(QUANTILES), steps * candidates, len(QUANTILES)]
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, padded(sum(self.sizes)))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, state: Tensor, candidates: Tensor) -> Tensor:
        """[series, width] and [series, candidate, time] to [series, time, quantile]."""
        with torch.autocast(state.device.type, enabled=False):
            out = self.out(self.norm(state.float()))
        direct, blend, gain = out[:, : sum(self.sizes)].split(self.sizes, 1)
        below, middle, above, far = direct.unflatten(1, (len(QUANTILES), -1)).unbind(1)
        gain = (0.5 * gain).clamp(-8, 4).exp()
        middle = middle * gain[:, 1:2] + (0.3 * blend.view_as(candidates) * candidates).sum(1)
        low = middle - nn.functional.softplus(below) * gain[:, 0:1]
        high = middle + nn.functional.softplus(above) * gain[:, 2:3]
        return torch.stack([low, middle, high, high + nn.functional.softplus(far) * gain[:, 3:4]], 2)


class Direction(NamedTuple):
    """What is kept of rx and tx until their total is forecast. Rows run rx, tx, rx, tx.

    state:      [2 * series, DIRECTION_WIDTH]
    candidates: [2 * series, 3, step]: the ratio of the total's unit to its own, and two courses
    """

    state: Tensor
    candidates: Tensor
    scale: Scale


class Directions(nn.Module):
    """rx and tx follow their total's forecast, corrected by their own recent course and usual share.

    That costs a fraction of forecasting each from its whole history, and lets each inform the other.
    """

    def __init__(self, width: int, robust: bool) -> None:
        super().__init__()
        self.robust = robust
        self.embed = nn.Linear(padded(3 * RECENT_STEPS + COLUMNS + 5), DIRECTION_WIDTH)
        self.from_total = nn.Linear(width, DIRECTION_WIDTH)
        self.from_forecast = nn.Linear(HORIZON_STEPS * len(QUANTILES), DIRECTION_WIDTH)
        self.block = GatedBlock(DIRECTION_WIDTH, 128)
        self.head = QuantileHead(DIRECTION_WIDTH, 4)

    def encode(self, history: Tensor, trusted: Tensor, total: Tensor, whole: Scale) -> Direction:
        """history [series, time, 2] and `trusted` [series, time]; `total` is the scaled recent total."""
        values = history[:, LATEST].mT
        mask = present(values) * trusted[:, None, LATEST]
        own = scale_series(values.flatten(0, 1), mask.flatten(0, 1), RECENT_STEPS, self.robust)
        whole, unit = Scale(*(part.repeat_interleave(2, 0) for part in whole)), own.scale.unit
        ratio = (whole.unit / unit).clamp(max=30)
        apart = (own.recent - total[:, -RECENT_STEPS:].repeat_interleave(2, 0) * ratio) * own.recent_mask
        share = own.scale.level - whole.level + ((own.scale.peak + TINY).log() - (whole.peak + TINY).log())
        usual = _usual_share(history, trusted, whole.peak[::2])
        usual_now = usual[:, BACK - 6 : BACK].mean(1, keepdim=True)
        course = ((usual - usual_now) / unit).clamp(-30, 30)
        facts = [share.clamp(-9, 1) / 2, usual_now / 2, (ratio + 0.01).log(), unit.log() / 2]
        facts.append(squash(((usual_now - share) / unit).clamp(-30, 30)))
        parts = squash(own.recent), squash(apart), 1 - own.recent_mask, squash(course)
        level = mean(apart, own.recent_mask).expand(-1, HORIZON_STEPS)
        candidates = [ratio.expand(-1, HORIZON_STEPS), course[:, BACK : BACK + HORIZON_STEPS], level]
        return Direction(self.embed(join(*parts, *facts)), torch.stack(candidates, 1), own.scale)

    def forward(self, own: Direction, state: Tensor, forecast: Tensor) -> Tensor:
        """Return [2 * series, time, quantile], given the total's `state` and scaled `forecast`."""
        followed = forecast.detach().repeat_interleave(2, 0) * own.candidates[:, 0, :, None]
        context = self.from_total(nn.functional.layer_norm(state, state.shape[1:])).repeat_interleave(2, 0)
        hidden = self.block(own.state + context + self.from_forecast(squash(followed).flatten(1)))
        candidates = torch.cat([2 * followed.mT[:, 1:2], followed.mT[:, :1], own.candidates[:, 1:]], 1)
        quantiles: Tensor = self.head(hidden, candidates)
        return quantiles


def _usual_share(history: Tensor, trusted: Tensor, peak: Tensor) -> Tensor:
    """The logarithm of each direction's share around this time on earlier days, [2 * series, column]."""
    weight = (trusted[:, RECENT:] / (peak + TINY)).reshape(-1, DAYS, COLUMNS)
    days = (
        side.contiguous().nan_to_num(0.0, 0.0, 0.0).view_as(weight) for side in history[:, RECENT:].unbind(2)
    )
    sums = torch.stack([(side * weight).sum(1) for side in days], 1).clamp(1e-9, 1e9)
    return (sums / sums.sum(1, keepdim=True) + 0.01).log().flatten(0, 1)
