"""Finds the values that Prometheus only repeats.

At each step of a range query, Prometheus gives the last scrape of the five minutes before. After scraping
stops, or between slow scrapes, a counter thus seems to stand still, which would read as no traffic:

    scrapes   x   x   x                           x   x
    steps     1   2   3   3   3   3   3           9   10
    kept      1   2   3                           9   10
"""

import numpy as np

from schemas.columns import Floats, Ints, Mask

LOOKBACK_S = 300


def is_fresh(router: Ints, series: Ints, time_s: Floats, value: Floats, is_counter: Mask) -> Mask:
    """For each point, whether its router was scraped anew at that step, as any counter that moved shows."""
    times, rank = np.unique(time_s, return_inverse=True)
    if len(times) < 2:
        return np.ones(len(time_s), bool)
    keys, step = np.unique(router * len(times) + rank, return_inverse=True)
    steps_s = times[keys % len(times)]
    moved = np.diff(keys // len(times), prepend=-1) != 0
    moved[1:] |= np.diff(steps_s) > 1.5 * np.median(np.diff(times))
    counts = np.flatnonzero(is_counter & np.isfinite(value))
    counts = counts[np.lexsort((time_s[counts], series[counts]))]
    changed = (np.diff(series[counts], prepend=-1) != 0) | (np.diff(value[counts], prepend=np.nan) != 0)
    moved[step[counts[changed]]] = True
    starts = np.flatnonzero(moved)
    lengths = np.diff(starts, append=len(keys))
    # A value that outlasts the look-back was scraped again, so the router really is idle.
    kept: Mask = moved | np.repeat(steps_s[starts + lengths - 1] - steps_s[starts] >= LOOKBACK_S, lengths)
    return kept[step]
