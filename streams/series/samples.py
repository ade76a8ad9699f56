"""Traffic samples, kept sorted and free of duplicates, so that their order of arrival leaves no trace."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from schemas.columns import Columns, Floats, Ints, Mask

HOUR_MS = 3_600_000
# A key holds an owner (a series, port or router) above a time (in ms or windows), so that one sort or
# search serves both.
TIME_BITS = 42
TIME_MASK = (1 << TIME_BITS) - 1


def keys(owner: Ints, time: Ints) -> Ints:
    return owner << TIME_BITS | time


@dataclass
class Samples(Columns):
    """A port has two series: its counters (even) and its rates (odd)."""

    key: Ints
    rx: Floats
    tx: Floats
    uptime_s: Floats
    mode: NDArray[np.uint8]
    unsaved: Mask

    @classmethod
    def empty(cls) -> Self:
        floats = np.empty(0)
        return cls(np.empty(0, np.int64), floats, floats, floats, np.empty(0, np.uint8), np.empty(0, bool))

    @property
    def series(self) -> Ints:
        return self.key >> TIME_BITS

    @property
    def port(self) -> Ints:
        return self.key >> (TIME_BITS + 1)

    @property
    def time_ms(self) -> Ints:
        return self.key & TIME_MASK

    def ordered(self) -> tuple[Self, int]:
        """Sort, and keep the greatest of the samples that share a series and time. Count the others."""
        # The stable sort merges the runs that are in order already, which is most of the work.
        order = np.argsort(self.key, kind="stable")
        key = self.key[order]
        repeated = key[1:] == key[:-1]
        if not repeated.any():
            return self[order], 0
        tied = np.flatnonzero(np.append(repeated, False) | np.append(False, repeated))
        rivals = self[order[tied]]
        rank = [np.nan_to_num(values, nan=-1) for values in (rivals.uptime_s, rivals.tx, rivals.rx)]
        order[tied] = order[tied][np.lexsort([~rivals.unsaved, rivals.mode, *rank, rivals.key])]
        return self[order[np.append(~repeated, True)]], int(repeated.sum())
