"""Random traits and random processes for one district. Series are float32 [node, time]."""

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float32]
Floats = NDArray[np.float64]


class Sampler:
    """Routers of a district resemble each other: each trait is drawn for the district, then varied by router.

    With `varied`, the district's traits lie anywhere in their ranges; otherwise they lie at the middle.
    """

    def __init__(
        self, rng: np.random.Generator, place_m: Floats, start_s: int, steps: int, window_s: int, varied: bool
    ) -> None:
        self.rng, self.varied, self.nodes, self.steps = rng, varied, len(place_m), steps
        self.window_h = window_s / 3600
        self.days = steps * self.window_h / 24
        # Unix time began on a Thursday.
        self.week_h = (start_s / 3600 + 72) % 168 + (np.arange(steps) + 0.5) * self.window_h
        self.apart_m = np.linalg.norm(place_m[:, None] - place_m, axis=2)
        self.diversity = self.scalar(0.08, 0.4)

    def _middle(self) -> float:
        return self.rng.random() if self.varied else 0.5

    def scalar(self, low: float, high: float) -> float:
        """A trait of the whole district, log-uniform."""
        return float(low * (high / low) ** self._middle())

    def chance(self, probability: float) -> bool:
        """Whether the district is of an unusual kind."""
        return self.varied and self.rng.random() < probability

    def uniform(self, low: float, high: float) -> Series:
        """A trait [node, 1], uniform."""
        unit = self._middle() + self.diversity * self.rng.normal(size=(self.nodes, 1))
        return (low + (high - low) * np.abs((unit + 1) % 2 - 1)).astype(np.float32)

    def log_uniform(self, low: float, high: float) -> Series:
        """A trait [node, 1], log-uniform."""
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def subset(self, share: float) -> NDArray[np.bool_]:
        """About this share of routers [node, 1], more in some districts and fewer in others."""
        here = self.rng.beta(share, 1 - share) if self.varied else share
        return self.rng.random((self.nodes, 1)) < here

    def normal(self, steps: int | None = None, shared: Series | None = None) -> Series:
        """White noise of unit variance, of which the part `shared` is common to nearby routers."""
        noise = self.rng.standard_normal((self.nodes, steps or self.steps), np.float32)
        if shared is None:
            return noise
        near = np.exp(-self.apart_m / self.scalar(120, 3000))
        near /= np.linalg.norm(near, axis=1, keepdims=True)
        mix = np.sqrt(shared) * near + np.sqrt(1 - shared) * np.eye(self.nodes)
        mixed: Series = (mix / np.linalg.norm(mix, axis=1, keepdims=True)).astype(np.float32) @ noise
        return mixed

    def shocks(self, shared: Series | None = None) -> Series:
        """White noise of about unit variance, with heavy tails and mostly an upward skew."""
        noise, skew, tail = self.normal(shared=shared), self.uniform(-0.05, 0.3), self.log_uniform(0.01, 0.3)
        square = noise * noise
        size = np.sqrt(1 + 6 * tail + 15 * tail**2 + 2 * skew**2)
        shocks: Series = (noise * (1 + tail * square) + skew * (square - 1)) / size
        return shocks

    def autoregress(self, noise: Series, hours: Series) -> Series:
        """Let each shock die away over `hours`, keeping the variance."""
        return _autoregress(noise, np.exp(-self.window_h / hours))

    def drift(self, hours: float, shared: Series | None = None) -> Series:
        """A slow wander of unit variance that forgets itself over `hours`."""
        knot = np.arange(self.steps) * min(1.0, 4 * self.window_h / hours) + self.rng.random()
        keep = np.exp(np.full((1, 1), -max(0.25, self.window_h / hours), np.float32))
        return interpolate(_autoregress(self.normal(int(knot[-1]) + 18, shared), keep), knot)

    def arrivals(self, per_day: Series | float) -> tuple[NDArray[np.int64], Floats]:
        """Random events: each one's router, and its time in steps."""
        counts = self.rng.poisson(np.broadcast_to(per_day, (self.nodes, 1))[:, 0] * self.days)
        node = np.repeat(np.arange(self.nodes), counts)
        return node, self.rng.uniform(0, self.steps, len(node))

    def durations(self, low_h: float, high_h: float, count: int) -> Floats:
        """Log-uniform durations, in steps."""
        return np.exp(self.rng.uniform(np.log(low_h), np.log(high_h), count)) / self.window_h

    def pulses(
        self, node: NDArray[np.int64], start: Floats, length: Floats | Series, height: Floats | float
    ) -> Series:
        """The sum of rectangular pulses, averaged over each window. Times are in steps."""
        edge = np.concatenate([start, start + length]).clip(0, self.steps)
        rise = np.broadcast_to(height, start.shape)
        rise, cell = (
            np.concatenate([rise, -rise]),
            np.tile(node, 2) * (self.steps + 2) + edge.astype(np.int64),
        )
        late = edge % 1 * rise
        change = np.bincount(
            np.append(cell, cell + 1), np.append(rise - late, late), self.nodes * (self.steps + 2)
        )
        return change.reshape(self.nodes, -1)[:, : self.steps].cumsum(1).astype(np.float32)

    def spells(self, per_day: Series | float, low_h: float, high_h: float) -> Series:
        """The share of each window that lies within a random spell."""
        node, start = self.arrivals(per_day)
        covered = self.pulses(node, start, self.durations(low_h, high_h, len(node)), 1.0)
        return covered.round(4).clip(0, 1)


def interpolate(table: Series, at: Floats) -> Series:
    """Read each row of `table` at the fractional columns `at`."""
    left = at.astype(np.int64)
    values: Series = table[:, left] + np.diff(table)[:, left] * (at - left).astype(np.float32)
    return values


def _autoregress(noise: Series, keep: Series) -> Series:
    """x[t] = keep x[t-1] + noise[t], scaled to unit variance, in a logarithmic number of passes."""
    series = noise * np.sqrt(1 - keep**2)
    series[:, 0] = noise[:, 0]
    shift = 1
    while shift < series.shape[1] and keep.max() > 1e-3:
        series[:, shift:] += keep * series[:, :-shift]
        # Denormal numbers would slow every later pass.
        shift, keep = 2 * shift, np.where(keep > 1e-6, keep**2, np.float32(0))
    return series
