"""The origins of a backtest: given as times, read from a file, or picked."""

import csv
import io
import os
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from meshcast.learning.spans import thin, usable_origins
from models.panel import Panel
from schemas.times import iso, to_ms
from streams.errors import MeshcastError

Origins = str | os.PathLike[str] | float | datetime | Iterable[str | float | datetime] | None
PICKED_SHARE = 0.2
MOST_PICKED, FEWEST_PICKED = 200, 8
PICKED_SERIES = 50_000


def choose_origins(origins: Origins, panel: Panel, zone: tzinfo = UTC) -> list[int]:
    """Unix times, sorted, and each once."""
    if origins is None:
        return pick_origins(panel)
    if isinstance(origins, str) and (origins.endswith(".csv") or os.path.exists(origins)):
        origins = Path(origins)
    if isinstance(origins, os.PathLike):
        origins = read_origins(Path(origins))
    times = [origins] if isinstance(origins, str) or not isinstance(origins, Iterable) else list(origins)
    if not times:
        raise MeshcastError("There are no origins: give at least one time, or None to have them picked.")
    return sorted({origin_s_of(time, panel, zone) for time in times})


def read_origins(path: Path) -> list[str]:
    """A CSV file's `origin` column, or its only one."""
    try:
        text = path.read_text("utf-8-sig")
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        lines = csv.reader(io.StringIO(text), delimiter=delimiter)
        rows = [[cell.strip() for cell in row] for row in lines if "".join(row).strip()]
    except OSError as error:
        raise MeshcastError(f"Cannot read the origins in {path} ({error.strerror}).") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise MeshcastError(f"{path} is not a UTF-8 CSV file; save the origins as one.") from error
    header = [cell.lower() for cell in rows[0]] if rows else []
    if "origin" in header:
        texts = [dict(zip(header, row, strict=False)).get("origin", "") for row in rows[1:]]
    else:
        texts = [row[0] for row in rows] if len(header) == 1 else []
    if not texts:
        raise MeshcastError(f"{path} lists no origins; give it a column named origin, with one time a row.")
    return texts


def origin_s_of(time: object, panel: Panel, zone: tzinfo) -> int:
    problem = f"The origin {str(time)[:40]!r}"
    try:
        time_ms = to_ms(time if isinstance(time, datetime) else str(time), zone)
    except ValueError as error:
        raise MeshcastError(f"{problem} is not a time; write it in ISO 8601 or as Unix time.") from error
    end_s = panel.start_s + len(panel.values) * panel.window_s
    if not panel.start_s < time_ms / 1000 <= end_s:
        raise MeshcastError(
            f"{problem} is outside the data set; use times after {iso(panel.start_s)} and up to {iso(end_s)}."
        )
    if time_ms % (1000 * panel.window_s):
        step = "an hour" if panel.horizon.step_s else "a window"
        raise MeshcastError(f"{problem} is inside {step}; use the start of one ({panel.window_s} s).")
    return time_ms // 1000


def pick_origins(panel: Panel) -> list[int]:
    """Spread over the newest fifth of the span, or over all of it if that has none."""
    rows, steps = len(panel.values), panel.horizon.steps
    count = min(max(PICKED_SERIES // len(panel.node_ids), FEWEST_PICKED), MOST_PICKED)
    for first in (int(rows * (1 - PICKED_SHARE)), 0):
        if len(usable := usable_origins(panel.observed, first, rows, steps)):
            return [panel.start_s + int(row) * panel.window_s for row in thin(usable, count)]
    raise MeshcastError(
        f"The data set's {rows} steps are too few to score a forecast; give it at least {steps + 1} in a row."
    )
