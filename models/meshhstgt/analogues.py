"""Forecasting by analogy: what followed at moments like this one, as quantiles of the series' own past.

The analogues of an origin are the same time on earlier days, and the moments a whole number of cycles ago.
What followed them gives quantiles in two ways. As it stands, it puts a job at its full height, however
large. Less the level at each analogue's own origin, it is the errors that the last value made there. A mixer
weighs these against the network's own quantiles at each step.

Analogues come first in every tensor here, because a CPU is fastest along the last axes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.context import HORIZON_STEPS, QUANTILES
from models.meshhstgt.calibration import ERRORS, recent_errors
from models.meshhstgt.layers import join, mlp, padded, zeroed
from models.meshhstgt.scaling import Scaled, mean, squash
from models.meshhstgt.timesnet import BACK, COLUMNS, DAY_WIDTH, DAYS, RECENT
from models.network import RECENT_STEPS

BANDS = (0.0, 0.25), (0.35, 0.65), (0.75, 1.0), (0.95, 1.0)
"""For each of the quantiles, the part of a sample whose mean stands for it."""
CYCLES, LEAD_IN = 8, 12
LEVEL_SPANS = 12, 60
MAX_SCALED = 1000.0


def weighted_quantiles(values: Tensor, weights: Tensor) -> Tensor:
    """From [analogue, ...] each to [quantile, ...]. Means over bands have a gradient in the weights.

    In sorted order, each value would take up a stretch from 0 to 1 as long as its weight. With so few
    values, comparing every pair finds those stretches faster than sorting does.
    """
    weights = weights / (weights.sum(0) + 1e-20)
    nudge = 1e-6 * torch.arange(len(values), device=values.device).view(-1, *[1] * (values.dim() - 1))
    untied, below_less_above = values.addcmul(values.abs() + 1, nudge).detach(), torch.zeros_like(weights)
    # One value at a time, the comparisons stay in the cache.
    for value, weight in zip(untied, weights, strict=True):
        below_less_above.addcmul_((untied - value).sign_(), weight)
    start = (below_less_above - weights).add_(1).mul_(0.5)
    end = start + weights
    inside = [end.clamp(*band).sub_(start.clamp(*band)) for band in BANDS]
    return torch.stack([(share * values).sum(0) / (share.sum(0) + 1e-9) for share in inside])


class SourceQuantiles(NamedTuple):
    """Quantiles from several sources, in scaled units.

    quantiles: [source, quantile, series, step]
    support:   [source, series, step], from 0 where the source has nothing to go on, to 1
    """

    quantiles: Tensor
    support: Tensor


class Mixer(nn.Module):
    """Weighs the sources of each quantile. One small network serves all steps, so it learns from them all."""

    def __init__(self, width: int, sources: int, steps: int, hidden: int) -> None:
        super().__init__()
        self.mixed = (sources + 1) * len(QUANTILES)
        self.from_state = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden))
        self.from_step = nn.Linear(self.mixed + sources + 1, hidden)
        self.position = nn.Parameter(0.1 * torch.randn(steps, hidden))
        self.hidden = nn.Linear(hidden, hidden)
        self.head = zeroed(nn.Linear(hidden, self.mixed + len(QUANTILES)))
        # Training starts from the network's own quantiles.
        nn.init.constant_(self.head.bias[: len(QUANTILES)], 2.0)

    def forward(self, state: Tensor, own: Tensor, evidence: SourceQuantiles) -> Tensor:
        """Improve the network's `own` quantiles [series, step, quantile], given `state` [series, width]."""
        own = own.permute(2, 0, 1).contiguous()
        sources = torch.cat([own[None], evidence.quantiles])
        median, spread = own[1:2].detach(), (own[2:3] - own[:1]).detach() + 0.05
        apart = squash((sources.detach().flatten(0, 1) - median) / spread)
        apart[1] = squash(median[0])
        features = torch.cat([apart, evidence.support, spread.log()]).flatten(1).T
        hidden = self.from_step(features).view(len(state), *self.position.shape)
        hidden = functional.silu(hidden + self.from_state(state)[:, None] + self.position)
        out = self.head(hidden + functional.silu(self.hidden(hidden))).float().permute(2, 0, 1).contiguous()
        absent = functional.pad((evidence.support + 1e-9).log(), (0, 0, 0, 0, 1, 0))[:, None]
        weights = (2 * out[: self.mixed].view_as(sources).clamp(-10, 10) + absent).softmax(0)
        mixed: Tensor = (weights * sources).sum(0)
        mixed = mixed + 0.3 * out[self.mixed :] * ((mixed[2] - mixed[0]).abs() + 0.05)
        ordered: Tensor = mixed.permute(1, 2, 0).contiguous().sort(2).values
        return ordered


class Analogues(nn.Module):
    """The hour ahead's sources: earlier days and earlier cycles, both in both ways, and recent levels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh_days = zeroed(nn.Linear(DAY_WIDTH, 2))
        self.weigh_cycles = mlp(5, 16, 2)
        quantiles = (4 * HORIZON_STEPS + len(LEVEL_SPANS)) * len(QUANTILES)
        self.embed = zeroed(nn.Linear(padded(quantiles + ERRORS + 5 * CYCLES + 26), width))
        self.mixer = Mixer(width, 4 + len(LEVEL_SPANS), HORIZON_STEPS, 48)

    def gather(
        self, series: Scaled, days: Tensor, echo: Tensor, measured: Tensor, drift_h: Tensor
    ) -> tuple[SourceQuantiles, Tensor]:
        """Return the evidence, and a summary [series, width] of it and of the recent errors.

        days:     [series, day, DAY_WIDTH], a token for each earlier day
        echo:     [series, lag], the autocorrelation
        measured: [series, RECENT_STEPS], 0 where a window is interpolated or missing
        drift_h:  [series, 1], not 0 where the days were refolded, which smooths them
        """
        around = slice(BACK - LEAD_IN, BACK + HORIZON_STEPS)
        rows, mask = (part.view(-1, DAYS, COLUMNS)[..., around] for part in (series.older, series.older_mask))
        by_day = _what_followed(rows, mask, self.weigh_days(days))
        rows, mask, traits = _earlier_cycles(series, echo)
        by_cycle = _what_followed(rows, mask, self.weigh_cycles(traits) + 3 * traits[..., :1])
        ahead, support = (torch.cat(parts) for parts in zip(by_day, by_cycle, strict=True))
        recent = [
            [part[:, -span:].T.contiguous() for part in (series.recent, series.recent_mask)]
            for span in LEVEL_SPANS
        ]
        levels = torch.stack([weighted_quantiles(*each) for each in recent]).clamp(-MAX_SCALED, MAX_SCALED)
        level_support = torch.stack([mask.mean(0) for _, mask in recent])
        evidence = SourceQuantiles(
            torch.cat([ahead, levels[..., None].expand(-1, -1, -1, HORIZON_STEPS)]),
            torch.cat([support, level_support[..., None].expand(-1, -1, HORIZON_STEPS)]),
        )
        filled = series.recent_mask[:, -RECENT_STEPS:] * (1 - measured)
        quantiles = (squash(part.detach()).movedim(2, 0) for part in (ahead, levels))
        features = join(
            *quantiles,
            recent_errors(series),
            traits,
            filled[:, -24:],
            3 * filled.mean(1, True),
            2 * drift_h.sign().abs(),
        )
        return evidence, self.embed(features)


def _what_followed(rows: Tensor, mask: Tensor, logits: Tensor) -> SourceQuantiles:
    """Two sources: the values after the analogues' origins, and their changes since those origins.

    rows:   [series, analogue, LEAD_IN + step], with its `mask`
    logits: [series, analogue, 2], of each analogue's weight in each source
    """
    lead_in = slice(LEAD_IN - 3, LEAD_IN)
    start, started = mean(rows[..., lead_in], mask[..., lead_in]), mask[..., lead_in].amax(2, keepdim=True)
    after, mask = rows[..., LEAD_IN:].transpose(0, 1), mask[..., LEAD_IN:].transpose(0, 1)
    values = torch.stack([after, after - start.transpose(0, 1)], 1).clamp_(-MAX_SCALED, MAX_SCALED)
    mask = torch.stack([mask, mask * started.transpose(0, 1)], 1)
    weights = logits.float().clamp(-10, 10).exp().permute(1, 2, 0).contiguous()[..., None] * mask
    return SourceQuantiles(weighted_quantiles(values, weights).transpose(0, 1), mask.mean(0))


def _earlier_cycles(series: Scaled, echo: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The windows around the lags that correlate best, their mask, and five traits of each lag.

    A lag is at least the horizon, so all that followed it is known. A shorter period shows in its multiples.
    Returns [series, CYCLES, LEAD_IN + step] twice, and [series, CYCLES, 5].
    """
    lags = torch.arange(HORIZON_STEPS, echo.shape[1], device=echo.device)
    # The shorter lag wins a tie, on every device alike.
    strength, choice = (echo[:, HORIZON_STEPS:] - 1e-4 * lags).topk(CYCLES)
    lag = (choice + HORIZON_STEPS)[..., None]
    columns = (RECENT - lag + torch.arange(-LEAD_IN, HORIZON_STEPS, device=echo.device)).flatten(1)
    rows, mask = (
        part.gather(1, columns).view(len(echo), CYCLES, -1) for part in (series.recent, series.recent_mask)
    )
    gap = series.recent[:, None, -LEAD_IN:] - rows[..., :LEAD_IN]
    offset = gap.mean(2, True)
    unlike = ((gap - offset).abs().mean(2, True) + 0.05).log()
    traits = [3 * strength[..., None], 3 * (strength - strength[:, :1])[..., None], lag.log() - 4]
    return rows, mask, torch.cat([*traits, squash(offset), unlike], 2)
