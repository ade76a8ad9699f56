"""The worker, with one change: a new mesh begins with weeks of history already in its pages.

Sending a large mesh's history through Kafka would take 400 million records.
"""

import os
from typing import Any

import numpy as np

from benchmarks.rig import SEED, START_S, WINDOW_S
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.traffic import simulate
from streams.app import app
from streams.rounds.mesh import Mesh
from streams.series.history import CELL, COVERAGE_STEPS, PAGE_WINDOWS, Page
from streams.series.windows import WindowStatus

__all__ = ["app"]
ROUTERS, PAGES = (int(os.environ[f"MESHCAST_BENCH_{name}"]) for name in ("ROUTERS", "PAGES"))
PATTERNS = 213
begin_empty = Mesh.__init__


def begin_aged(mesh: Mesh, *args: Any, **kwargs: Any) -> None:
    begin_empty(mesh, *args, **kwargs)
    first, windows = START_S // WINDOW_S // PAGE_WINDOWS - PAGES, PAGES * PAGE_WINDOWS
    story = simulate(build_mesh(PATTERNS, SEED), START_S - windows * WINDOW_S, windows, WINDOW_S, SEED)
    rng = np.random.default_rng(SEED)
    pattern, level = rng.integers(PATTERNS, size=ROUTERS), rng.uniform(0.5, 2, ROUTERS)
    for number, rates_bps in enumerate(np.split(np.nan_to_num(story.rates_bps), PAGES), first):
        page = Page(None, np.zeros((ROUTERS + 1, PAGE_WINDOWS), CELL))
        cells = page.cells[:-1]
        cells["rx"], cells["tx"] = ((rates_bps[:, pattern, direction] * level).T for direction in (0, 1))
        cells["status"], cells["coverage"] = WindowStatus.OBSERVED, COVERAGE_STEPS
        mesh.traffic.history.windows[number] = page
        mesh.traffic.history.windows.pack(mesh.traffic.history.spared)


Mesh.__init__ = begin_aged  # type: ignore[method-assign, assignment]
