"""The worker, with one change: a new mesh begins with six weeks of history already in its pages.

Sending a large mesh's history through Kafka would take hundreds of millions of records.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from benchmarks.rig import START_S
from benchmarks.town import INTERFACES, Town
from streams.app import app
from streams.rounds.mesh import Mesh
from streams.series.history import (
    CELL,
    COVERAGE_STEPS,
    EXACT_BYTES,
    PAGE_WINDOWS,
    PEAK_HOURS,
    Cells,
    Page,
    Pages,
    pack,
)
from streams.series.windows import WindowStatus

__all__ = ["app"]
ROUTERS, HOURS, SUMMED = (
    int(os.environ[f"MESHCAST_BENCH_{name}"]) for name in ("ROUTERS", "PAGES", "SUMMED")
)
END_HOUR = START_S // 3600
begin_empty = Mesh.__init__


def fill(pages: Pages, numbers: range, period: int, spared: int, make: Callable[[int], Cells]) -> None:
    """As a worker holds them: the newest exact, and the rest packed. One day repeats, which saves minutes."""
    packed, exact_bytes = cache(lambda phase: pack(make(phase))), 0
    for age, number in enumerate(reversed(numbers)):
        if age < spared or exact_bytes < EXACT_BYTES:
            exact_bytes += (cells := make(number % period)).nbytes
        else:
            cells = packed(number % period).copy()
        pages[number] = Page(None, cells)


def begin_aged(mesh: Mesh, *args: Any, **kwargs: Any) -> None:
    begin_empty(mesh, *args, **kwargs)
    town, index, history = Town(ROUTERS), mesh.traffic.index, mesh.traffic.history
    names = (*(["eth0"] if SUMMED else INTERFACES), "")
    series = [index.number(town.node_ids, [name] * ROUTERS, [""] * ROUTERS) for name in names]
    index.classify()
    # These routers have not been heard yet, so a round that comes during the first poll would forget them.
    mesh.tidied = END_HOUR * PAGE_WINDOWS
    index["first"][:], peaks = (END_HOUR - PEAK_HOURS) * PAGE_WINDOWS, {}

    def blank() -> Cells:
        cells = np.zeros((len(index) + 1, PAGE_WINDOWS), CELL)
        cells["status"][:-1], cells["coverage"][:-1] = WindowStatus.OBSERVED, COVERAGE_STEPS
        return cells

    def windows(hour: int) -> Cells:
        cells, rates = blank(), town.rates((END_HOUR - 24 + hour) * PAGE_WINDOWS + np.arange(PAGE_WINDOWS))
        total = rates.sum(axis=0)
        for rows, each in zip(series, [total, total] if SUMMED else [*rates, total], strict=True):
            cells["rx"][rows], cells["tx"][rows] = each.T
        peaks[hour] = (cells["rx"] + cells["tx"]).max(axis=1)
        return cells

    def hours(half_day: int) -> Cells:
        cells = blank()
        cells["rx"], cells["tx"] = np.transpose([peaks[12 * half_day + at] for at in range(12)]), np.nan
        return cells

    fill(history.windows, range(END_HOUR - HOURS, END_HOUR), 24, history.spared, windows)
    fill(history.hours, range((END_HOUR - PEAK_HOURS) // 12, (END_HOUR - HOURS) // 12), 2, 1, hours)


Mesh.__init__ = begin_aged  # type: ignore[method-assign, assignment]
