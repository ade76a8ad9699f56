"""Days that are not 24 hours long.

Some traffic repeats a little sooner or later each day, as when a collector numbers its samples and drops a
few. Folded at 24 hours, two weeks of it smear into a flat line, so such a series is folded at its own day.
Both functions take `hourly` [series, hour]: unscaled values an hour apart, newest first, and NaN in gaps.
"""

import torch
from torch import Tensor

from models.meshhstgt.scaling import TINY, present

WEEK_H = 168
MAX_SHIFT_H = 6
HOURS_READ = 2 * WEEK_H + MAX_SHIFT_H
# Summer time moves the day by an hour, once, which is no drift.
MIN_SHIFT_H = 1.5
MAX_MISMATCH = 0.6
MIN_PAIRS = 48


def daily_drift_h(hourly: Tensor) -> Tensor:
    """[series, 1]: how much longer than 24 hours the day is. Zero unless the evidence is plain.

    The last week is matched with the week before, so that weekends meet weekends.
    """
    values = hourly[:, :HOURS_READ].sqrt()
    # [series, 1, hour] and [series, shift, hour]
    (week, week_before), (known, known_before) = (
        (part[:, None, :WEEK_H], part[:, WEEK_H - MAX_SHIFT_H :].unfold(1, WEEK_H, 1))
        for part in (values.nan_to_num(0.0, 0.0, 0.0), present(values))
    )
    both = known_before * known
    pairs = both.sum(2)
    mismatch = (week_before - week).abs_().mul_(both).sum(2) / pairs.clamp(min=1)
    least, best = mismatch[:, 1:-1].min(1, keepdim=True)
    before, after = mismatch.gather(1, best), mismatch.gather(1, best + 2)
    # The mismatch falls and rises in straight lines, which cross between two whole hours.
    fraction = (before - after) / (2 * (before.maximum(after) - least) + TINY)
    shift_h = best + 1 - MAX_SHIFT_H + fraction.clamp(-0.5, 0.5)
    plain = (least < MAX_MISMATCH * mismatch[:, MAX_SHIFT_H, None]) & (shift_h.abs() >= MIN_SHIFT_H)
    return shift_h / 7 * (plain & (pairs.amin(1, keepdim=True) >= MIN_PAIRS))


def refold(folded: Tensor, hourly: Tensor, drift_h: Tensor, hours_back: Tensor, days_back: Tensor) -> None:
    """Overwrite each series of `folded` [series, column] that drifts with values read from `hourly`.

    drift_h:    [series, 1], from `daily_drift_h`
    hours_back: [column], where each column lies in `hourly`, whose first value is one hour back
    days_back:  [column], how many days' drift each column has gathered
    """
    # Looking first saves a CPU work, but would make it wait for a GPU.
    chosen = slice(None) if drift_h.is_cuda else drift_h[:, 0].nonzero()[:, 0]
    place = (hours_back - 1 + days_back * drift_h[chosen]).clamp(min=0)
    newer, last = place.long(), hourly.shape[1] - 1
    start, end = (hourly[chosen].gather(1, index.clamp(max=last)) for index in (newer, newer + 1))
    afresh = start.lerp(end, place - newer).where(place <= last, torch.nan)
    folded[chosen] = afresh.where(drift_h[chosen] != 0, folded[chosen])
