"""What training lowers, for both horizons."""

import torch
from torch import Tensor

from models.context import QUANTILES
from models.meshhstgt.scaling import TINY, Scale, mean, present, squash

# A miss counts in full up to about this many units, and by its square root beyond.
LOG_KNEE, LINEAR_KNEE = 4.0, 20.0
LINEAR_WEIGHT = 0.4
MAX_LOG_RISE = 10.0


def pinball_loss(forecast: Tensor, scale: Scale, target: Tensor, history: Tensor, lag: int) -> Tensor:
    """The pinball loss on two scales at once.

    Quantiles survive any rising transform, so a scale decides only which errors get attention. Logarithms
    give a gradient even where a burst is missed by orders of magnitude. The linear scale, in units of the
    series' usual change over one step and over `lag` steps, is the one on which forecasts are judged.

    forecast: [series, step, quantile], scaled
    target:   [series, step], unscaled; NaN where it was not measured
    history:  [series, time], unscaled
    """
    mask = present(target) * scale.known * (scale.peak > 0)
    # The truth goes last, beside the quantiles, so that both take the same transforms.
    scaled = torch.cat([forecast, scale.encode(target.nan_to_num(0.0, 0.0, 0.0))[..., None]], 2).flatten(1)
    now = scale.level.exp()
    usual_change = (_mean_change(history, 1) * _mean_change(history, lag)).sqrt().float()
    # The bound keeps a series that has never moved, or is in a rare burst, from outweighing the others.
    usual_change = (usual_change / scale.peak.clamp(min=TINY)).maximum(0.15 * scale.unit * now)
    rise = (scaled * scale.unit).clamp(max=MAX_LOG_RISE).expm1() * now / usual_change
    on_logs = LOG_KNEE * squash(scaled / LOG_KNEE) * scale.unit.clamp(0.01, 1) ** 0.25
    both = on_logs + LINEAR_WEIGHT * LINEAR_KNEE * squash(rise / LINEAR_KNEE)
    *quantiles, truth = both.view(*target.shape, -1).unbind(2)
    losses = [
        torch.maximum(level * (truth - quantile), (level - 1) * (truth - quantile))
        for level, quantile in zip(QUANTILES.values(), quantiles, strict=True)
    ]
    return mean(torch.stack(losses).mean(0), mask, (0, 1)).squeeze()


def _mean_change(history: Tensor, lag: int) -> Tensor:
    """[series, 1], in 64 bits so that two of them can be multiplied."""
    change = (history[:, lag:] - history[:, :-lag]).abs_()
    return mean(change.nan_to_num(0.0, 0.0, 0.0), present(change)).double()
