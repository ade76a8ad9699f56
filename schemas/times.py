"""Timestamps as users write them, and as Meshcast does."""

from bisect import bisect_right
from datetime import UTC, datetime, tzinfo

EARLIEST_MS = 946_684_800_000
LATEST_MS = 4_102_444_800_000
MAX_AHEAD_MS = 600_000
# Every date that is accepted has a different magnitude in s, ms, us and ns.
UNIT_BOUNDS = (1e11, 1e14, 1e17)
UNIT_MS = (1e3, 1.0, 1e-3, 1e-6)


def to_ms(value: object, zone: tzinfo = UTC) -> int:
    """Read ISO 8601 (in `zone` if it has no offset), or Unix time in s, ms, us or ns."""
    if isinstance(value, str):
        text = value.strip()
        try:
            value = datetime.fromisoformat(text.upper()) if text[4:5] == "-" or "T" in text else float(text)
        except ValueError:
            value = None
    if isinstance(value, datetime):
        return round((value if value.tzinfo else value.replace(tzinfo=zone)).timestamp() * 1000)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e20:
        raise ValueError("should be ISO 8601 or Unix time")
    return round(value * UNIT_MS[bisect_right(UNIT_BOUNDS, value)])


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
