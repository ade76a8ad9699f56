"""The steps between consecutive counter samples, and the evidence that each one holds."""

from functools import cached_property

import numpy as np

from schemas.columns import Floats, Ints, Mask
from streams.batch import Mode
from streams.series.keys import HOUR_MS
from streams.series.samples import Samples

# How far a rate may exceed its neighbours and still be believed, when something else is amiss too.
LEEWAY = 4.0
UPTIME_SLACK_S = 2.0
WRAP_32 = 2.0**32


def shifted(values: Floats, by: int) -> Floats:
    """The value of the step before (1) or after (-1), along the last axis; NaN past the ends."""
    moved = np.roll(values, by, axis=-1)
    moved[..., slice(0, 1) if by > 0 else slice(-1, None)] = np.nan
    return moved


class CounterSteps:
    """Step i leads from sample i to sample i + 1. Arrays with two rows hold rx and tx."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.values = np.stack([samples.rx, samples.tx])
        apart_ms = np.diff(samples.key)
        # Keys of different series are years apart, so this also tells where a series ends.
        self.joined: Mask = apart_ms <= HOUR_MS
        self.seconds: Floats = np.where(self.joined, apart_ms / 1000, np.nan)
        self.change: Floats = np.diff(self.values)
        self.rests = np.stack([samples.rx_rest, samples.tx_rest])
        if self.rests.any():
            self.change += np.diff(self.rests)
        self.fell: Mask = (self.change < 0) & self.joined
        self.has_uptime = not np.isnan(samples.uptime_s).all()

    @cached_property
    def rate(self) -> Floats:
        """Bytes a second in each direction; NaN where the counter fell."""
        return np.where(self.fell, np.nan, self.change / self.seconds)

    @cached_property
    def total(self) -> Floats:
        total: Floats = self.rate[0] + self.rate[1]
        return total

    @cached_property
    def restarted(self) -> Mask:
        """Uptime says that the router booted within the step."""
        if not self.has_uptime:
            return np.zeros(len(self.joined), bool)
        before, after = self.samples.uptime_s[:-1], self.samples.uptime_s[1:]
        lost_time = (after < before + self.seconds - UPTIME_SLACK_S) & (after != before)
        young = np.isnan(before) & (after < self.seconds) & (after > 0)
        restarted: Mask = (lost_time & (after <= self.seconds + UPTIME_SLACK_S)) | young
        return restarted

    @cached_property
    def falls(self) -> Ints:
        """The steps where a counter fell with no sign of a restart."""
        return np.flatnonzero((self.fell[0] | self.fell[1]) & ~self.restarted)

    @cached_property
    def usual(self) -> Floats:
        """For each fall, each direction's latest sound rate in the hour before it."""
        sound = np.where(np.isnan(self.rate), 0, np.arange(len(self.joined)))
        latest = np.maximum.accumulate(sound, axis=1)[:, np.maximum(self.falls - 1, 0)]
        recent = self.samples.key[self.falls] - self.samples.key[latest + 1] <= HOUR_MS
        return np.where(recent, np.take_along_axis(self.rate, latest, axis=1), np.nan)

    @cached_property
    def following(self) -> Floats:
        """For each fall, each direction's rate in the next step."""
        return shifted(self.rate, -1)[:, self.falls]

    @cached_property
    def confirmed(self) -> Mask:
        """For each fall, whether the sample that tells a dip from a wrap or a reset has come."""
        joined: Mask = np.append(self.joined, False)
        return joined[self.falls + 1]

    @cached_property
    def unwrapped(self) -> Floats:
        """For each fall, the bytes in each direction if it was a wrap."""
        return self.carried(self.falls, self.falls + 1)

    @cached_property
    def wrapped(self) -> Mask:
        """For each fall, whether a wrap would mean a believable amount of traffic."""
        at, carried = self.falls, self.unwrapped
        expected = np.fmax(self.usual, self.following) * self.seconds[at]
        # A reset clears both directions, so one that carries on from far above zero rules it out.
        unbroken = (~self.fell[:, at] & (self.values[:, at] > LEEWAY * self.change[:, at])).any(axis=0)
        was_near_top = carried <= LEEWAY * self.values[:, at + 1]
        burst = (
            (self.samples.mode[at] == Mode.COUNTER_32) & (carried < WRAP_32 / 2) & (unbroken | was_near_top)
        )
        believable = (carried <= LEEWAY * expected) | burst
        # Two wraps at once, or one to exactly zero, would be a coincidence, and so need a closer fit.
        like_a_reset = self.fell[:, at].all(axis=0) | (self.values[:, at + 1] == 0)
        close_fit = (
            carried <= 1.5 * np.where(np.isnan(self.usual), self.following, self.usual) * self.seconds[at]
        )
        believable = np.where(like_a_reset, close_fit, believable) & ~self.slipped
        return np.asarray((~self.fell[:, at] | believable).all(axis=0))

    @cached_property
    def slipped(self) -> Mask:
        """For each fall, the directions that fell too little for a wrap or a reset to be likely."""
        slipped: Mask = self.fell[:, self.falls] & (
            -self.change[:, self.falls] < self.values[:, self.falls] / 1000
        )
        return slipped

    def carried(self, first: Ints, last: Ints) -> Floats:
        """The bytes in each direction between two samples of one series, taking a fall for a wrap."""
        rest = self.rests[:, last] - self.rests[:, first]
        change = self.values[:, last] - self.values[:, first] + rest
        narrow = (self.values[:, first] < WRAP_32) & (self.samples.mode[first] != Mode.COUNTER_64)
        # The way to the top is worked out first, while it is still small enough for a float to hold exactly.
        to_top = np.where(narrow, WRAP_32, 2.0**64) - self.values[:, first]
        return np.where(change < 0, to_top + self.values[:, last] + rest, change)

    def mean_rate(self, first: Ints, last: Ints) -> Floats:
        """Bytes a second, both directions together, between two samples of one series."""
        carried = self.carried(first, last).sum(axis=0)
        rate: Floats = carried * 1000 / (self.samples.key[last] - self.samples.key[first]).clip(1)
        return rate
