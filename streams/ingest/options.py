"""What a user can say about inputs that the inputs do not say themselves."""

from dataclasses import dataclass
from pathlib import Path

LINE_BITS = 40
"""A position holds the number of its file above these bits, and its line in them."""
MAX_TEXT_BYTES = 1 << 30
MAX_ROWS = 200_000_000
MAX_COLUMNS = 20_000
FORMATS = (
    "jsonl",
    "json",
    "csv",
    "parquet",
    "influx",
    "influx-json",
    "telegraf",
    "prometheus",
    "prometheus-range",
    "collectd",
    "respondd",
    "yanic",
    "meshviewer",
    "networkgraph",
    "devicemonitoring",
    "olsr",
    "batadv-vis",
    "openwifimap",
)
CHOICES = {
    "format": FORMATS,
    "dates": ("day-first", "month-first", "year-first"),
    "decimal": ("point", "comma"),
}


@dataclass(frozen=True)
class Options:
    format: str | None = None
    inventory: Path | None = None
    mesh: str | None = None
    node_id: str | None = None
    dates: str | None = None
    """`day-first`, `month-first` or `year-first`."""
    decimal: str | None = None
    """`point` or `comma`."""
    timezone: str | None = None
    unit: str | None = None
    """Of an export's traffic columns."""
    poll_time: bool | None = None
    """Date a polled exporter's counters by the poll, whatever the router's clock says."""
    traffic: bool = True
    """False keeps of the traffic only who reports and when, which is all that the graph needs."""


class Unreadable(Exception):
    """A fault that stops a whole input from being read. Whoever knows the input's name reports it."""

    def __init__(self, reason: str, position: int | None = None) -> None:
        super().__init__(reason)
        self.position = position
