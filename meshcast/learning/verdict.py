"""Whether a fine-tuned model should replace the one it started from."""

from typing import NamedTuple

import numpy as np

from meshcast.learning.spans import Holdout
from models.context import DAY, HOUR
from models.metrics import P10, P90, Floats, Scores, router_sums, scores

# Errors an hour apart are not independent, so noise is judged between long stretches.
STRETCHES = 8
# Student's t with seven degrees of freedom passes this by chance four times in a hundred.
STANDARD_ERRORS = 2.0
# A day-ahead span holds few days, so a gain of a few percent on it can turn into a loss afterwards.
MIN_GAIN = {HOUR: 0.005, DAY: 0.05}
HONEST_COVERAGE = 0.76, 0.84
HONEST_ABOVE_P99 = 0.005, 0.02
# A share measured on a few thousand targets wobbles by about this part of its band.
WOBBLE = 0.06


class TuningVerdict(NamedTuple):
    accepted: bool
    reason: str
    before: Scores
    after: Scores


def judge(holdout: Holdout, start: Floats, tuned: Floats) -> TuningVerdict:
    """Compare two models' forecasts of `holdout`. Any doubt favours the starting one."""
    horizon = holdout.panel.horizon
    stretches = np.array_split(np.arange(len(holdout.origins)), STRETCHES)
    old, new = (
        np.stack([router_sums(each[part], holdout.actual[part], holdout.last[part]) for part in stretches])
        for each in (start, tuned)
    )
    before, after = scores(old.sum(0)), scores(new.sum(0))
    gain = 1 - after.pinball / before.pinball
    gains = np.array([1 - scores(b).pinball / scores(a).pinball for a, b in zip(old, new, strict=True)])
    has_quantiles = (start[..., P10] < start[..., P90]).any()
    if np.ptp(holdout.origins) < STRETCHES * horizon.steps or not np.isfinite(gains).all():
        doubt = ", but that span is too short or too flat to be sure"
    elif gain <= 0:
        doubt = ", so it is no better"
    elif min(gain, gains.mean()) < max(
        STANDARD_ERRORS * gains.std(ddof=1) / STRETCHES**0.5, MIN_GAIN[horizon]
    ):
        doubt = ", which could be chance"
    elif has_quantiles and _less_honest(before, after):
        doubt = ", but its quantiles are less honest"
    else:
        doubt = ""
    change = f"{abs(gain):.1%} {'lower' if gain > 0 else 'higher'}" if np.isfinite(gain) else "no lower"
    return TuningVerdict(not doubt, f"pinball loss on the newest span is {change}{doubt}", before, after)


def _less_honest(before: Scores, after: Scores) -> bool:
    def further_out(old: float, new: float, low: float, high: float) -> bool:
        return max(low - new, new - high) > max(low - old, old - high, 0) + WOBBLE * (high - low)

    narrower_or_wider = further_out(before.coverage, after.coverage, *HONEST_COVERAGE)
    return narrower_or_wider or further_out(before.above_p99, after.above_p99, *HONEST_ABOVE_P99)
