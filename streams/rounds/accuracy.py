"""Scores each forecast's medians once their steps are observed, beside a baseline that has nothing to learn.

    origin                       a step is scored one step after it ends, so that late samples count
    |  1  |  2  | ... | 12  |
    a forecast is kept until its last step has been scored

The hour ahead is set beside the last value known at its origin, and the day ahead beside the day before.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from models.context import DAY, HOUR, Horizon
from schemas.columns import Floats, Ints, Singles, positions
from streams.rounds.snapshot import Block, Changes
from streams.series.history import History

MODEL, BASELINE, TRAFFIC, COUNT = range(4)
"""The rows of a tally: the two absolute errors, the true traffic, and the number of scores."""

HALF_LIFE_STEPS = 144
BASELINES = {HOUR: "last_value", DAY: "yesterday"}
# A forecast is held in memory and in Kafka until it is over, which for every one of a day's would be a lot.
SCORED_EVERY_STEPS = {HOUR: 1, DAY: 4}


class Pending(NamedTuple):
    series: Ints
    medians: Singles
    """[step, router]; NaN where there was no forecast."""
    baseline: Singles
    """[step, router], or one row for all the steps."""


class Accuracy:
    """Of one model, on one mesh and horizon. Origins are counted in steps since the epoch."""

    def __init__(self, horizon: Horizon) -> None:
        self.horizon = horizon
        self.scored_until = 0
        """The first step that has not been scored."""
        self.series = np.empty(0, np.int64)
        self.tallies = np.zeros((4, 0))
        """[row, router], fading with age."""
        self.pending: dict[int, Pending] = {}
        self.unsaved: set[int] = set()

    def reset(self) -> None:
        self.drop(before=np.inf)
        self.scored_until, self.tallies = 0, np.zeros_like(self.tallies)

    def tallies_of(self, series: Ints) -> Floats:
        return np.pad(self.tallies, ((0, 0), (0, 1)))[:, positions(self.series, series)]

    def read(self, history: History, origin: int, lags: Ints, series: Ints) -> tuple[Singles, Singles]:
        """Totals [lag, router]: all that a forecast may use, and those alone that were measured."""
        values, observed = (history.peaks if self.horizon is DAY else history.read)(origin, lags, series)
        return values[..., 0], np.where(observed, values[..., 0], np.nan)

    def review(self, history: History, origin: int, series: Ints) -> list[Floats]:
        """Score what has been observed by now, and return each such step's tallies [row, router]."""
        self.series, self.tallies = series, self.tallies_of(series)
        due = {start + step for start in self.pending for step in range(self.horizon.steps)}
        news = []
        for number in sorted(number for number in due if self.scored_until <= number < origin - 1):
            if (tallies := self.score(history, origin, number))[COUNT].any():
                self.tallies = self.tallies * 0.5 ** (1 / HALF_LIFE_STEPS) + tallies
                news.append(tallies)
        self.scored_until = max(self.scored_until, origin - 1)
        self.drop(before=self.scored_until - self.horizon.steps + 1)
        return news

    def score(self, history: History, origin: int, number: int) -> Floats:
        truth = self.read(history, origin, np.array([origin - number]), self.series)[1][0]
        tallies = np.zeros((4, len(truth)))
        for start, (series, medians, baseline) in self.pending.items():
            if 0 <= (step := number - start) < self.horizon.steps:
                at = positions(series, self.series)
                errors = np.abs(np.stack([medians[step], baseline[step % len(baseline)]])[:, at] - truth)
                scored = (at >= 0) & ~np.isnan(errors).any(axis=0)
                tallies += np.where(scored, [*errors, truth, scored], 0)
        return tallies

    def remember(self, history: History, origin: int, series: Ints, medians: Singles) -> None:
        """Keep a forecast's medians [step, router]. One that is sent again replaces the earlier."""
        if not any(0 < origin - start < SCORED_EVERY_STEPS[self.horizon] for start in self.pending):
            # A router whose baseline is missing has nothing to be compared with, and is left out.
            lags = np.arange(DAY.steps, 0, -1) if self.horizon is DAY else np.array([1])
            baseline = self.read(history, origin, lags, series)[0]
            self.pending[origin] = Pending(*map(np.ascontiguousarray, (series, medians, baseline)))
            self.unsaved.add(origin)

    def drop(self, before: float) -> None:
        for origin in [origin for origin in self.pending if origin < before]:
            del self.pending[origin]
            self.unsaved.add(origin)

    def changes(self) -> Changes:
        name, unsaved, self.unsaved = self.horizon.name, self.unsaved, set()
        scores = {"series": self.series, "tallies": self.tallies, "until": np.array([self.scored_until])}
        changes: Changes = {name: save({key: np.ascontiguousarray(each) for key, each in scores.items()})}
        for origin in unsaved:
            pending = self.pending.get(origin)
            changes[f"{name}/{origin}"] = save(pending._asdict()) if pending else None
        return changes

    def restore(self, blocks: Mapping[str, Block]) -> None:
        for name, block in blocks.items():
            horizon, _, origin = name.partition("/")
            if horizon == self.horizon.name and origin:
                self.pending[int(origin)] = Pending(**load(bytes(block)))
            elif horizon == self.horizon.name:
                scores = load(bytes(block))
                self.series, self.tallies = scores["series"], scores["tallies"]
                self.scored_until = scores["until"].item()


def summary(tally: Floats, horizon: Horizon = HOUR) -> dict[str, float | None]:
    """The mean absolute errors of one tally, or None before the first score."""
    count = float(tally[COUNT])
    names = {"model_mae_bps": MODEL, f"{BASELINES[horizon]}_mae_bps": BASELINE, "mean_bps": TRAFFIC}
    return {name: float(tally[row]) / count if count else None for name, row in names.items()}
