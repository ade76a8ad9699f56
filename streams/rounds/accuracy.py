"""Scores each forecast's medians once their windows are observed, beside last value, and judges the model.

origin                       a window is scored one window after it ends, so that late samples count
|  1  |  2  | ... | 12  |
a forecast is kept until its last window has been scored
"""

from collections.abc import Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from models.context import HORIZON_STEPS
from schemas.columns import Floats, Ints
from streams.rounds.forecast import Forecast
from streams.rounds.snapshot import Block, Changes
from streams.series.history import History

MODEL, BASELINE, TRAFFIC, COUNT = range(4)
"""The rows of a tally: the two absolute errors, the true traffic, and the number of scores."""

HALF_LIFE_WINDOWS = 144
JUDGED_WINDOWS = 36
LOST_WINDOWS = 30
RECOVERY_WINDOWS = 24
CLEARLY_WORSE, ABOUT_AS_GOOD = 1.25, 1.05
# On a flat or idle series last value is perfect, and any ratio to its error is meaningless.
NEGLIGIBLE_SHARE, NEGLIGIBLE_BPS = 0.05, 1e3


class Verdict(msgspec.Struct):
    model: str = ""
    scored_until: int = 0
    """The number of the first window that has not been scored."""
    recent: list[list[float]] = []
    """The whole mesh's tally for each of the last windows that had a score."""
    is_poor: bool = False


def is_worse(tally: Floats, factor: float) -> NDArray[np.bool_]:
    allowance = NEGLIGIBLE_SHARE * tally[TRAFFIC] + NEGLIGIBLE_BPS * tally[COUNT]
    worse: NDArray[np.bool_] = tally[MODEL] > factor * tally[BASELINE] + allowance
    return worse


class Accuracy:
    """One mesh's. Routers go by their numbers in the roster."""

    def __init__(self) -> None:
        self.verdict = Verdict()
        self.tallies = np.zeros((4, 0))
        """[row, router], fading with age."""
        self.pending: dict[int, NDArray[np.float32]] = {}
        """By origin, [time, router]: the medians, then the last value; NaN where there was no forecast."""
        self.unsaved: set[int] = set()

    def review(self, history: History, origin: int, routers: Ints, model: str) -> None:
        """Score what has been observed by now. Another model, or a clock that went back, starts afresh."""
        verdict = self.verdict
        if model != verdict.model or origin < verdict.scored_until:
            self.drop(before=None)
            self.verdict = verdict = Verdict(model)
            self.tallies = np.zeros((4, 0))
        # A forgotten router's number may go to another.
        held, self.tallies = self.tallies, np.zeros((4, int(routers.max(initial=-1)) + 1))
        kept = routers[routers < held.shape[1]]
        self.tallies[:, kept] = held[:, kept]
        due = {start + step for start in self.pending for step in range(HORIZON_STEPS)}
        for number in sorted(number for number in due if verdict.scored_until <= number < origin - 1):
            self.score(history, origin, number)
        verdict.scored_until = max(verdict.scored_until, origin - 1)
        self.drop(before=verdict.scored_until - HORIZON_STEPS + 1)

    def score(self, history: History, origin: int, number: int) -> None:
        width = self.tallies.shape[1]
        values, observed = history.read(origin, np.array([origin - number]), np.arange(width))
        truth = np.where(observed[0], values[0, :, 0], np.nan)
        starts = [start for start in self.pending if 0 <= number - start < HORIZON_STEPS]
        guesses = np.full((2, len(starts), width), np.nan, np.float32)
        for at, start in enumerate(starts):
            stored = self.pending[start][[number - start, HORIZON_STEPS], :width]
            guesses[:, at, : stored.shape[1]] = stored
        errors = np.abs(guesses - truth)
        scored = ~np.isnan(errors).any(axis=0)
        count = scored.sum(axis=0)
        if count.any():
            sums = errors.sum(axis=1, where=scored, dtype=np.float64)
            tally = np.vstack([sums, np.nan_to_num(truth) * count, count])
            self.tallies = self.tallies * 0.5 ** (1 / HALF_LIFE_WINDOWS) + tally
            self.judge(tally.sum(axis=1))

    def judge(self, tally: Floats) -> None:
        verdict = self.verdict
        verdict.recent = [*verdict.recent[1 - JUDGED_WINDOWS :], tally.tolist()]
        recent = np.array(verdict.recent).T
        if verdict.is_poor:
            if not is_worse(recent[:, -RECOVERY_WINDOWS:].sum(axis=1), ABOUT_AS_GOOD):
                # The windows that condemned it must not do so again.
                verdict.is_poor, verdict.recent = False, verdict.recent[-RECOVERY_WINDOWS:]
        elif len(verdict.recent) == JUDGED_WINDOWS and is_worse(recent.sum(axis=1), CLEARLY_WORSE):
            verdict.is_poor = bool(is_worse(recent, CLEARLY_WORSE).sum() >= LOST_WINDOWS)

    def remember(self, history: History, forecast: Forecast, routers: Ints) -> None:
        """Keep the model's own forecast, whether or not it was the one published."""
        origin = forecast.origin_s // forecast.window_s
        # A router whose last window is missing has no last value to be compared with, and is left out.
        last = history.read(origin, np.array([1]), routers)[0][0, :, 0]
        stored = np.full((HORIZON_STEPS + 1, int(routers.max()) + 1), np.nan, np.float32)
        stored[:-1, routers], stored[-1, routers] = forecast.quantiles[:, 0, 1].T, last
        self.pending[origin] = stored
        self.unsaved.add(origin)

    def drop(self, before: int | None) -> None:
        for origin in [origin for origin in self.pending if before is None or origin < before]:
            del self.pending[origin]
            self.unsaved.add(origin)

    def changes(self) -> Changes:
        changes: Changes = {
            f"pending/{origin}": self.pending[origin].tobytes() if origin in self.pending else None
            for origin in self.unsaved
        }
        self.unsaved = set()
        return changes | {
            "verdict": msgspec.msgpack.encode(self.verdict),
            "tallies": save({"": self.tallies}),
        }

    def restore(self, blocks: Mapping[str, Block]) -> None:
        self.verdict = msgspec.msgpack.decode(blocks["verdict"], type=Verdict)
        self.tallies = load(bytes(blocks["tallies"]))[""]
        for name, block in blocks.items():
            kind, _, origin = name.partition("/")
            if kind == "pending":
                self.pending[int(origin)] = np.frombuffer(block, np.float32).reshape(HORIZON_STEPS + 1, -1)


def summary(tally: Floats) -> dict[str, float | None]:
    """The mean absolute errors of one tally, or None before the first score."""
    count = float(tally[COUNT])
    names = {"model_mae_bps": MODEL, "last_value_mae_bps": BASELINE, "mean_bps": TRAFFIC}
    return {name: float(tally[row]) / count if count else None for name, row in names.items()}
