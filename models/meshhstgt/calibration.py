"""Holding each series' intervals to its own recent errors. Everything is in scaled units.

The network sizes its intervals from `recent_errors`, but it is slow to believe that a calm series has turned
noisy. So `widened` also keeps every interval as wide as the noise of the last windows demands. Both read only
the history, and keep nothing from earlier forecasts, so a worker and a backtest give the same intervals.
"""

import torch
from torch import Tensor

from models.context import HORIZON_STEPS
from models.meshhstgt.scaling import Scaled
from models.meshhstgt.timesnet import LATEST

ERROR_LAGS, ERROR_SPANS = (1, 2, 4, 8, 16), (24, 96, 272)
ERRORS = (len(ERROR_LAGS) + 2) * len(ERROR_SPANS)
# For white noise, p10 to p90 spans this many times the median step.
WIDTH_OVER_STEP = 2.7


def recent_errors(series: Scaled) -> Tensor:
    """[series, ERRORS]: logarithms of the mean errors that simple forecasts made lately, over each span.

    The forecasts are the last value at each of `ERROR_LAGS`, and a straight line at two of them.
    """
    values, longest = series.recent, max(ERROR_SPANS)
    errors = [values[:, -longest:] - values[:, -longest - lag : -lag] for lag in ERROR_LAGS]
    errors += [errors[index] - errors[index].roll(ERROR_LAGS[index], 1) for index in (0, 2)]
    mask = series.recent_mask[:, None, -longest:]
    sizes = torch.stack(errors, 1).abs_().mul_(mask)
    means = [sizes[..., -span:].sum(2) / mask[..., -span:].sum(2).clamp(min=1) for span in ERROR_SPANS]
    return (torch.cat(means, 1) + 0.02).log() + 0.7


def least_width(series: Scaled, echo: Tensor, levels: Tensor) -> Tensor:
    """[series, 1]: the narrowest honest interval, given the autocorrelation `echo` [series, lag].

    Noise is what neither a straight line nor the series' strongest cycle explains. Medians ignore bursts.
    The width never passes that of the latest values' quantiles, `levels` [quantile, series]: a series that
    jumps between two levels takes large steps, but stays between them.
    """
    latest = series.recent[:, LATEST]
    lag = echo[:, HORIZON_STEPS:].argmax(1, keepdim=True) + HORIZON_STEPS
    cycle_before = series.recent.gather(1, torch.arange(LATEST.start, LATEST.stop, device=lag.device) - lag)
    # Of white noise, second differences are larger than steps by the square root of 3.
    off_line, off_cycle = (
        errors.abs().median(1, keepdim=True).values
        for errors in (latest.diff(2) / 3**0.5, latest - cycle_before)
    )
    return (WIDTH_OVER_STEP * off_line.minimum(off_cycle)).minimum((levels[2] - levels[0])[:, None])


def widened(quantiles: Tensor, width: Tensor) -> Tensor:
    """`quantiles` [series, step, quantile], moved apart until p10 and p90 are at least `width` apart."""
    low, median, high, far = quantiles.unbind(2)
    short = (width - (high - low)).relu() / 2
    return torch.stack([low - short, median, high + short, far + 2 * short], 2)
