"""What the paper's network and its baselines share: 60 steps in, z-scores, interpolation, a point out."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from models.errors import ModelError
from models.network import RECENT_STEPS, Network, NetworkInput, TrainingBatch
from models.panel import Panel

# These networks compare every router with every other, so their cost is quadratic.
MAX_ROUTERS = 1000
# A router that was flat in training would otherwise turn any later change into a huge z-score.
MIN_DEVIATION_SHARE = 0.01
MAX_Z_SCORE = 100.0
SHORT_STEPS = 12
SHORT_CHANNELS = RECENT_STEPS // SHORT_STEPS


def interpolate(series: Tensor) -> Tensor:
    """Fill the NaNs of [..., time] linearly, holding the nearest value at both ends."""
    length = series.shape[-1]
    known, steps = series.isfinite(), torch.arange(length, device=series.device)
    before = torch.where(known, steps, -1).cummax(-1).values
    after = torch.where(known, steps, length).flip(-1).cummin(-1).values.flip(-1)
    before = torch.where(before < 0, after, before).clamp(max=length - 1)
    after = torch.where(after == length, before, after)
    share = (steps - before) / (after - before).clamp(min=1)
    return torch.lerp(series.gather(-1, before), series.gather(-1, after), share)


def short_input(series: Tensor) -> Tensor:
    """Sixty steps for the networks whose depth was designed for twelve.

    From [batch, node, 60] to [batch, 12, node, 5]: each recent step, with those 12, 24, 36 and 48 before it.
    """
    return series.reshape(*series.shape[:2], SHORT_CHANNELS, SHORT_STEPS).permute(0, 3, 1, 2)


def z_scale(panel: Panel) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation [node] of the measured total traffic."""
    total = torch.where(torch.tensor(panel.observed), torch.tensor(panel.values[..., 0]).double(), torch.nan)
    mean = total.nanmean(0)
    deviation = torch.maximum((total - mean).square().nanmean(0).sqrt(), MIN_DEVIATION_SHARE * mean)
    # A router that was idle or absent throughout borrows the mesh's typical scale.
    typical = deviation[deviation > 0].nanmedian().nan_to_num(1.0)
    return mean.nan_to_num().float(), torch.where(deviation > 0, deviation, typical).float()


class PointNetwork(Network):
    """Forecasts total traffic for the routers whose z-scores it holds. Subclasses write `change`."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, node_ids: Sequence[str], window_s: int, **options: Any) -> None:
        super().__init__(node_ids=list(node_ids), window_s=window_s, **options)
        self.nodes = len(node_ids)
        if self.nodes > MAX_ROUTERS:
            raise ModelError(
                f"The {self.arch} network takes at most {MAX_ROUTERS} routers, not {self.nodes}; "
                "use a part of the mesh, or the default network."
            )
        self.register_buffer("mean", torch.zeros(self.nodes))
        self.register_buffer("deviation", torch.ones(self.nodes))

    @classmethod
    def for_panel(cls, panel: Panel, **options: Any) -> Self:
        network = cls(panel.node_ids, panel.window_s, **options)
        network.mean, network.deviation = z_scale(panel)
        return network

    def change(self, series: Tensor, inputs: NetworkInput) -> Tensor:
        """From gapless z-scores [batch, node, time], the change from the last one [batch, node, horizon]."""
        raise NotImplementedError

    def _forecast(self, inputs: NetworkInput) -> tuple[Tensor, Tensor]:
        """Z-scores [batch, time, node], and whether each series had any history [batch, 1, node]."""
        # Gaps are filled here, after the cut at the origin, so that no later value can leak into them.
        series = interpolate(((inputs.history[..., 0] - self.mean) / self.deviation).transpose(1, 2))
        last = series[..., -1:]
        change = self.change(series.nan_to_num().clamp(-MAX_Z_SCORE, MAX_Z_SCORE), inputs)
        return (last.nan_to_num() + change).transpose(1, 2), last.isfinite().transpose(1, 2)

    def forward(self, inputs: NetworkInput) -> Tensor:
        scores, known = self._forecast(inputs)
        return torch.where(known, scores * self.deviation + self.mean, torch.nan)[..., None, None]

    def loss(self, batch: TrainingBatch) -> Tensor:
        """The mean absolute error of the z-scores, over measured targets."""
        scores, known = self._forecast(batch.inputs)
        target = (batch.target[..., 0] - self.mean) / self.deviation
        counted = known & target.isfinite()
        return ((scores - target.nan_to_num()).abs() * counted).sum() / counted.sum().clamp(min=1)
