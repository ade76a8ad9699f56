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
    step_s = np.median(np.diff(times))
    resumes = np.diff(keys // len(times), prepend=-1) != 0
    resumes[1:] |= np.diff(steps_s) > 1.5 * step_s
    moved = resumes.copy()
    counts = np.flatnonzero(is_counter & np.isfinite(value))
    counts = counts[np.lexsort((time_s[counts], series[counts]))]
    changed = (np.diff(series[counts], prepend=-1) != 0) | (np.diff(value[counts], prepend=np.nan) != 0)
    moved[step[counts[changed]]] = True
    starts = np.flatnonzero(moved)
    lengths = np.diff(starts, append=len(keys))
    # A value that outlasts the look-back was scraped again, so the router really is idle.
    # So it is if a value lasts for one whole long step, and the next step has a scrape.
    lasted_s, goes_on = steps_s[starts + lengths - 1] - steps_s[starts], ~np.append(resumes[starts[1:]], True)
    is_idle = (lasted_s > LOOKBACK_S) | (goes_on & (step_s >= LOOKBACK_S))
    kept: Mask = moved | np.repeat(is_idle, lengths)
    return kept[step]
