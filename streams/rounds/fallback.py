"""When last value stands in for the model, and whether a new model may take over.

Both are decided by the typical router, never by a sum, so that no one router decides for its mesh however
large its numbers are.
"""

from dataclasses import replace

import msgspec
import numpy as np

from models.context import HOUR, Forecaster
from models.errors import ModelError
from models.naive import LastValue
from schemas.columns import Floats
from streams.rounds.accuracy import BASELINE, COUNT, MODEL, TRAFFIC
from streams.rounds.round import P50, Round, forecast_view
from streams.rounds.view import MeshView

JUDGED_WINDOWS, LOST_WINDOWS, RECOVERY_WINDOWS = 36, 30, 24
CLEARLY_WORSE, ABOUT_AS_GOOD = 1.25, 1.05
# On a flat or idle series last value is perfect, and any ratio to its error is meaningless.
NEGLIGIBLE_SHARE, NEGLIGIBLE_BPS = 0.05, 1e3
# A new model is refused if its first step strays this much further from the last window than the old one's.
STRAY_FACTOR, STRAY_SHARE = 3.0, 0.5


def error_ratios(tallies: Floats) -> Floats:
    """The model's error over last value's, beyond what is negligible, from tallies [row, ...]."""
    allowance = NEGLIGIBLE_SHARE * tallies[TRAFFIC] + NEGLIGIBLE_BPS * tallies[COUNT]
    ratios: Floats = (tallies[MODEL] - allowance) / np.maximum(tallies[BASELINE], 1e-9)
    return ratios


def typical(values: Floats) -> float:
    """The median. Of two values it is the lower, so that it takes more than half to raise it."""
    return float(np.quantile(values, 0.5, method="lower"))


class Verdict(msgspec.Struct):
    """On one model's forecasts of the hour ahead, on one mesh."""

    model: str = ""
    ratios: list[float] = []
    """The typical router's `error_ratios`, in each of the last windows that had a score."""
    is_poor: bool = False

    def judge(self, tallies: Floats) -> None:
        """Take one more window's tallies [row, router]. Idle routers that were forecast as idle abstain."""
        votes = np.maximum(tallies[MODEL], tallies[TRAFFIC]) > NEGLIGIBLE_BPS * tallies[COUNT]
        ratio = typical(error_ratios(tallies[:, votes])) if votes.any() else 0.0
        self.ratios = [*self.ratios[1 - JUDGED_WINDOWS :], ratio]
        recent = np.array(self.ratios)
        if not self.is_poor:
            self.is_poor = len(recent) == JUDGED_WINDOWS and bool(
                (recent > CLEARLY_WORSE).sum() >= LOST_WINDOWS
            )
        elif typical(recent[-RECOVERY_WINDOWS:]) <= ABOUT_AS_GOOD:
            # The windows that condemned it must not do so again.
            self.is_poor, self.ratios = False, self.ratios[-RECOVERY_WINDOWS:]


def round_to_publish(view: MeshView, own: Round | None, verdict: Verdict) -> Round:
    """`own` is the model's round, or None if it failed. A labelled baseline serves better than nothing."""
    if own and not (view.horizon is HOUR and verdict.is_poor and verdict.model == own.model):
        return own
    return replace(forecast_view(view, LastValue()), fallback="inaccurate" if own else "failed")


def trial_round(view: MeshView, candidate: Forecaster, current: Forecaster) -> Round:
    """The candidate's round. Raises ModelError if it strays far further than the current model's."""
    result = forecast_view(view, candidate)
    last_bps = view.history.read(view.origin, np.array([1]), view.series)[0][0, :, 0]

    def strayed_bps(each: Round) -> Floats:
        strayed: Floats = np.abs(each.routers.quantiles[:, 0, P50, 0] - last_bps, dtype=np.float64)
        return strayed

    strayed = strayed_bps(result)
    voters = np.count_nonzero(np.fmax(strayed, last_bps) > NEGLIGIBLE_BPS)
    is_far = strayed > STRAY_SHARE * last_bps + NEGLIGIBLE_BPS
    # The current model is asked only in doubt, which spares a large mesh a second forecast.
    if 2 * is_far.sum() > voters:
        is_far &= strayed > STRAY_FACTOR * strayed_bps(forecast_view(view, current))
    if 2 * is_far.sum() > voters:
        raise ModelError(f"The forecasts of {candidate.name} are nowhere near the traffic; train it again.")
    return result
