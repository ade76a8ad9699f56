"""Picks values out of JSON in which anything may be missing, null or of the wrong type."""

import math
from typing import Any

from schemas.times import to_ms


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[dict[str, Any]]:
    """An object by itself, or the objects in a list."""
    return [value] if isinstance(value, dict) else [one for one in listed(value) if isinstance(one, dict)]


def text(value: Any) -> str:
    return str(value) if type(value) in (str, int) else ""


def number(value: Any, scale: float = 1.0) -> float | None:
    if value is None:
        return None
    try:
        scaled = float(value) * scale
    except (TypeError, ValueError, OverflowError):
        return None
    return scaled if math.isfinite(scaled) and not isinstance(value, bool) else None


def inverse(cost: Any) -> float | None:
    """The quality, from 0 to 1, of a link whose cost is 1 at best."""
    value = number(cost)
    return 1 / value if value and value >= 1 else None


def dbm(value: Any) -> float | None:
    """Drivers write 0, -255 or -256 for a level that they could not read."""
    level = number(value)
    return level if level and level > -255 else None


def moment_ms(value: Any) -> int | None:
    try:
        return to_ms(value)
    except (ValueError, OverflowError):
        return None
