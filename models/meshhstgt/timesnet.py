"""The TimesNet branch: history folded to 2D at the day, and at the periods that each series' FFT finds."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.context import HORIZON_STEPS
from models.meshhstgt.layers import mlp
from models.meshhstgt.scaling import Scaled, mean, squash
from models.network import RECENT_STEPS

RECENT = 288
"""The newest windows, which are read without a break."""
LATEST = slice(RECENT - RECENT_STEPS, RECENT)
DAYS, BACK, AHEAD = 14, 40, 20
"""Each earlier day is a row of windows: `BACK` before the origin's time of day, and `AHEAD` from it on."""
COLUMNS = BACK + AHEAD
FOLDED = RECENT + DAYS * COLUMNS
PROFILES, DAY_TRAITS, DAY_WIDTH = 4, 44, 96
"""How many weighted means of the days are formed, and the sizes of what is learnt of each day."""
PERIODS, SHORTEST, LONGEST = 2, 5, 72
"""How many periods are found for each series, and their range in windows."""
CYCLES, PHASES_BACK = 12, 3
"""A period's course is the mean of this many cycles, from this many windows before the origin's phase."""
MAX_LAG, ECHOES = 224, 24
"""The autocorrelation's length, and how much of it the network sees as it is."""


def _row_windows(window_s: int) -> int:
    """From one row to the next: a day, or several if windows are so long that a row would pass the origin."""
    day = max(1, round(86_400 / window_s))
    return day * -(-AHEAD // day)


def lags(window_s: int) -> NDArray[np.int64]:
    """[FOLDED]: the recent windows, oldest first, then those around this time on each earlier day."""
    days = _row_windows(window_s) * np.arange(1, DAYS + 1)[:, None] - np.arange(-BACK, AHEAD)
    return np.concatenate([np.arange(RECENT, 0, -1), days.ravel()])


def day_places(window_s: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each window of the rows, [DAYS * COLUMNS]: how many hours back it lies, and its row in days."""
    index = torch.arange(DAYS * COLUMNS, device=device)
    row_s = (index // COLUMNS + 1) * float(_row_windows(window_s) * window_s)
    return (row_s - (index % COLUMNS - BACK) * window_s) / 3600, row_s / 86_400


class Days(NamedTuple):
    """profiles: [series, profile, column], what this time of day usually looks like
    surprise: [series, profile, BACK], how today has departed from that
    features: [series, DailyFold.size]
    tokens:   [series, day, DAY_WIDTH]
    """

    profiles: Tensor
    surprise: Tensor
    features: Tensor
    tokens: Tensor


class DailyFold(nn.Module):
    """Each earlier day is a row around the origin's time of day. Attention picks the days like today."""

    size = PROFILES * COLUMNS + 2 * BACK + 3 * COLUMNS // 2 + 2 * DAY_TRAITS + 2 * DAYS + 2 * PROFILES + 3

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(COLUMNS + BACK + 4, DAY_WIDTH)
        self.age = nn.Parameter(0.1 * torch.randn(DAYS, DAY_WIDTH))
        self.context = nn.Linear(DAY_WIDTH + 2 * DAYS, DAY_WIDTH)
        self.read = nn.Linear(DAY_WIDTH, PROFILES + DAY_TRAITS)

    def forward(self, series: Scaled) -> Days:
        rows, mask = (torch.unflatten(part, 1, (DAYS, COLUMNS)) for part in (series.older, series.older_mask))
        today, today_mask = series.recent[:, None, -BACK:], series.recent_mask[:, None, -BACK:]
        fold = fold_days(rows, mask)
        bent, seen = squash(fold.departure), fold.row_count / COLUMNS
        tokens, summary = self._tokens(today - rows[..., :BACK], mask[..., :BACK] * today_mask, bent, seen)
        context = self.context(torch.cat([mean(tokens, seen, 1)[:, 0], summary], 1))
        tokens = tokens * context.sigmoid()[:, None]
        logits, traits = self.read(tokens).float().split([PROFILES, DAY_TRAITS], 2)
        # Days never seen get a weight that is tiny, but not so tiny that arithmetic on it turns slow.
        weights = (logits.clamp(-12, 12) + (seen + 1e-6).log() * 2).mT.softmax(2)
        profiles, usual_level = _profiles(fold, weights, mask)
        surprise = squash((today - profiles[..., :BACK]) * today_mask)
        count = fold.column_count.clamp(min=1)
        envelope = [bent.relu().sum(1, True) / count, (bent.square().sum(1, True) / count + 1e-9).sqrt()]
        envelope.append(fold.column_count / DAYS)
        parts = [
            squash(profiles),
            surprise[:, :2],
            nn.functional.avg_pool1d(torch.cat(envelope, 1), 2),
            summary,
        ]
        parts += [
            mean(traits, seen, 1),
            weights[:, :1] @ traits,
            squash(usual_level),
            weights.square().sum(2),
        ]
        parts += [_wander(fold, steps) for steps in (1, 3, 9)]
        return Days(profiles, surprise, torch.cat([part.flatten(1) for part in parts], 1), tokens)

    def _tokens(self, gap: Tensor, both: Tensor, bent: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """A token a day, and how far each lies from today in level and in shape. `gap` is today less it.

        gap, both: [series, day, BACK], the latter being the mask where both are known
        bent:      [series, day, column], the squashed departure from the usual shape
        seen:      [series, day, 1], the share of the row that is known
        Returns [series, day, DAY_WIDTH] and [series, 2 * day].
        """
        offset = mean(gap, both)
        unlike = squash((gap - offset).mul_(both))
        facts = [
            squash(offset),
            seen,
            unlike.abs().sum(2, True) / both.sum(2, True).clamp(min=1),
            bent.abs().mean(2, True),
        ]
        tokens = nn.functional.silu(self.embed(torch.cat([bent, unlike, *facts], 2)) + self.age)
        return tokens, torch.cat([facts[0], facts[2]], 1).flatten(1)


class Fold(NamedTuple):
    """Rows [series, day, column] as each day's height, plus the usual shape, plus a departure from it.

    height, row_count:   [series, day, 1]
    usual, column_count: [series, 1, column]
    departure:           [series, day, column]
    spread:              [series, 1, 1], the departures' mean size
    """

    height: Tensor
    usual: Tensor
    departure: Tensor
    spread: Tensor
    row_count: Tensor
    column_count: Tensor


def fold_days(rows: Tensor, mask: Tensor) -> Fold:
    """The usual shape is a mean over the days that resists outliers. `rows` is zero in gaps."""
    row_count, column_count = mask.sum(2, True), mask.sum(1, True)
    height = rows.sum(2, True) / row_count.clamp(min=1)
    shapes = rows.addcmul(height, mask, value=-1)
    usual = shapes.sum(1, True) / column_count.clamp(min=1)
    departure = shapes.addcmul_(usual, mask, value=-1)
    spread = departure.abs().sum((1, 2), True) / row_count.sum(1, True).clamp(min=1) + 1e-6
    shift = (departure / spread).clamp_(-1.5, 1.5).sum(1, True) * spread / column_count.clamp(min=1)
    return Fold(
        height, usual + shift, departure.addcmul_(shift, mask, value=-1), spread, row_count, column_count
    )


def _profiles(fold: Fold, weights: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted means of the days, at zero just before the origin, and the level at which each stood there.

    From `weights` [series, profile, day] to [series, profile, column] and [series, profile, 1].
    """
    with torch.autocast(mask.device.type, enabled=False):
        # One day's burst says little about today, so each day counts only within the usual spread.
        tamed = (fold.departure / fold.spread).clamp_(-2.5, 2.5)
        shapes = fold.usual + fold.spread * (weights @ tamed) / (weights @ mask + 0.02)
        covered = fold.column_count.clamp(max=1)
        anchor = mean(shapes[..., BACK - 4 : BACK], covered[..., BACK - 4 : BACK])
        return (shapes - anchor) * covered, weights @ fold.height + anchor


def _wander(fold: Fold, steps: int) -> Tensor:
    """[series, 1, 1]: how far traffic strays from its usual course in `steps` windows, as a logarithm."""
    moved = (fold.departure[..., steps:] - fold.departure[..., :-steps]).abs_().sum((1, 2), True)
    return (moved / fold.row_count.sum(1, True).clamp(min=1) + 0.02).log() + 1


def autocorrelation(series: Scaled) -> Tensor:
    """[series, lag] of the recent changes, for lags from 0 to `MAX_LAG`."""
    spectrum = torch.fft.rfft(series.change.clamp(-2, 2), RECENT + MAX_LAG)
    covariance: Tensor = torch.fft.irfft(spectrum.real.square() + spectrum.imag.square())[:, : MAX_LAG + 1]
    return covariance / (covariance[:, :1] + 1e-3)


class PeriodFold(nn.Module):
    """Finds jobs that repeat within hours. Periods are chosen per series, never across a batch."""

    size = PERIODS * (PHASES_BACK + HORIZON_STEPS + 2) + ECHOES
    comb: Tensor

    def __init__(self) -> None:
        super().__init__()
        lag, period = torch.arange(RECENT // 2 + 1)[:, None], torch.arange(SHORTEST, LONGEST + 1)
        # A period's strength is the autocorrelation summed over its multiples: a comb [lag, period].
        teeth = ((lag % period == 0) & (lag > 0)).float()
        self.register_buffer("comb", teeth / teeth.sum(0).sqrt(), persistent=False)

    def forward(self, series: Scaled, echo: Tensor) -> tuple[Tensor, Tensor]:
        """Return each period's course ahead [series, period, step], and features [series, size]."""
        change, echo = series.change, echo[:, : len(self.comb)]
        with torch.autocast(change.device.type, enabled=False):
            # The shorter period wins a tie, on every device alike.
            strength, choice = (
                echo @ self.comb - 1e-4 * torch.arange(LONGEST + 1 - SHORTEST, device=echo.device)
            ).topk(PERIODS)
        period = (choice + SHORTEST)[..., None, None]
        phase = torch.arange(-PHASES_BACK, HORIZON_STEPS, device=change.device)
        cycle = torch.arange(1, CYCLES + 1, device=change.device)[:, None]
        column = (RECENT + phase - period * cycle).flatten(1)
        inside = column.clamp(0, RECENT - 1)
        shape = -1, PERIODS, CYCLES, len(phase)
        mask = (series.recent_mask.gather(1, inside) * (inside == column)).view(shape)
        course = mean(series.change.clamp(-6, 6).gather(1, inside).view(shape), mask, 2)[:, :, 0].cumsum(2)
        course = course - course[..., :PHASES_BACK].mean(2, keepdim=True)
        features = [
            squash(course).flatten(1),
            2 * strength,
            (choice + SHORTEST).log() - 3,
            3 * echo[:, 1 : ECHOES + 1],
        ]
        return course[..., PHASES_BACK:], torch.cat(features, 1)


class Patches(nn.Module):
    """The recent windows in coarse pieces: how high, how rough and how bursty traffic has been."""

    length, traits = 24, 12
    size = RECENT // length * traits + 64

    def __init__(self) -> None:
        super().__init__()
        self.embed = mlp(3 * self.length, 64, 64)
        self.brief = nn.Linear(64, self.traits)

    def forward(self, series: Scaled) -> Tensor:
        """[series, size]"""
        parts = squash(series.recent), squash(2 * series.change), series.recent_mask
        levels, changes, mask = (torch.unflatten(part, 1, (-1, self.length)) for part in parts)
        tokens = nn.functional.silu(self.embed(torch.cat([levels, changes, 1 - mask], 2)))
        return torch.cat([self.brief(tokens).flatten(1), mean(tokens, mask.mean(2, True), 1)[:, 0]], 1)
