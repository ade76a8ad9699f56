"""The origins of a backtest: read from a file, or picked."""

import csv
from pathlib import Path

from meshcast.learning.spans import thin, usable_origins
from models.panel import Panel
from schemas.times import iso, to_ms
from streams.errors import MeshcastError

PICKED_SHARE = 0.2
MOST_PICKED, FEWEST_PICKED = 200, 8
PICKED_SERIES = 50_000


def read_origins(path: Path, panel: Panel) -> list[int]:
    """Unix times from a CSV file's `origin` column, or from its only one; sorted, and each once."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [[cell.strip() for cell in row] for row in csv.reader(file) if "".join(row).strip()]
    except OSError as error:
        raise MeshcastError(f"Cannot read {path} ({error.strerror}); check --origins.") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise MeshcastError(f"{path} is not a UTF-8 CSV file; save the origins as one.") from error
    header = [cell.lower() for cell in rows[0]] if rows else []
    if "origin" in header:
        texts = [dict(zip(header, row, strict=False)).get("origin", "") for row in rows[1:]]
    else:
        texts = [row[0] for row in rows] if len(header) == 1 else []
    if not texts:
        raise MeshcastError(f"{path} lists no origins; give it a column named origin, with one time a row.")
    return sorted({_origin_s(text, path, panel) for text in texts})


def _origin_s(text: str, path: Path, panel: Panel) -> int:
    problem = f"The origin {text[:40]!r} in {path}"
    try:
        time_ms = to_ms(text)
    except ValueError as error:
        raise MeshcastError(f"{problem} is not a time; write it in ISO 8601 or as Unix time.") from error
    end_s = panel.start_s + len(panel.values) * panel.window_s
    if not panel.start_s < time_ms / 1000 <= end_s:
        raise MeshcastError(
            f"{problem} is outside the data set; use times after {iso(panel.start_s)} and up to {iso(end_s)}."
        )
    if time_ms % (1000 * panel.window_s):
        raise MeshcastError(f"{problem} is inside a window; use the start of a {panel.window_s} s window.")
    return time_ms // 1000


def pick_origins(panel: Panel) -> list[int]:
    """Spread over the newest fifth of the span, or over all of it if that has none."""
    rows = len(panel.values)
    count = min(max(PICKED_SERIES // len(panel.node_ids), FEWEST_PICKED), MOST_PICKED)
    for first in (int(rows * (1 - PICKED_SHARE)), 0):
        if len(usable := usable_origins(panel.observed, first, rows)):
            return [panel.start_s + int(row) * panel.window_s for row in thin(usable, count)]
    raise MeshcastError(
        f"The data set's {rows} windows are too few to score a forecast; give it at least 13 in a row."
    )
