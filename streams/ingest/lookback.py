"""Finds the values that Prometheus only repeats.

At each step of a range query, Prometheus gives the last scrape of the five minutes before. After scraping
stops, or between slow scrapes, a counter thus seems to stand still, which would read as no traffic:

    scrapes   x   x   x                           x   x
    steps     1   2   3   3   3   3   3           9   10
    kept      1   2   3                           9   10
"""

import numpy as np

from schemas.columns import Floats

LOOKBACK_S = 300


def fresh_steps(counters: list[tuple[Floats, Floats]]) -> Floats:
    """Given the steps, in s, and the values of one router's counters, return the steps that show a scrape."""
    steps: Floats = np.unique(np.concatenate([np.empty(0), *(times for times, _ in counters)]))
    if len(steps) < 2:
        return steps
    step_s = np.median(np.diff(steps))
    moved = np.diff(steps, prepend=-np.inf) > 1.5 * step_s
    for times, values in counters:
        moved[np.searchsorted(steps, times[np.diff(values, prepend=np.nan) != 0])] = True
    starts = np.flatnonzero(moved)
    lengths = np.diff(starts, append=len(steps))
    # A value that outlasts the look-back was scraped again, so the router really is idle.
    is_idle = np.repeat(steps[starts + lengths - 1] - steps[starts] >= LOOKBACK_S, lengths)
    return steps[np.flatnonzero(moved | is_idle)]
