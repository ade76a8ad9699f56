"""Picks values out of JSON in which anything may be missing, null or of the wrong type."""

import math
from functools import lru_cache
from typing import Any

import pyarrow as pa

from schemas.times import to_ms


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        if type(value) is not dict:
            return None
        value = value.get(key)
    return value


def mapping(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def listed(value: Any) -> list[Any]:
    return value if type(value) is list else []


def objects(value: Any) -> list[dict[str, Any]]:
    """An object by itself, or the objects in a list."""
    if type(value) is list:
        return [one for one in value if type(one) is dict]
    return [value] if type(value) is dict else []


def text(value: Any) -> str:
    return value if type(value) is str else str(value) if type(value) is int else ""


def number(value: Any, scale: float = 1.0) -> float | None:
    if value is None or type(value) is bool:
        return None
    try:
        scaled = float(value) * scale
    except TypeError, ValueError, OverflowError:
        return None
    return scaled if math.isfinite(scaled) else None


def inverse(cost: Any) -> float | None:
    """The quality, from 0 to 1, of a link whose cost is 1 at best."""
    value = number(cost)
    return 1 / value if value and value >= 1 else None


def dbm(value: Any) -> float | None:
    """Drivers write 0, -255 or -256 for a level that they could not read."""
    level = number(value)
    return level if level and level > -255 else None


def moment_ms(value: Any) -> int | None:
    return parsed_ms(value) if type(value) in (str, int, float) else None


@lru_cache(maxsize=1024)
def parsed_ms(value: str | float) -> int | None:
    try:
        return to_ms(value)
    except ValueError, OverflowError:
        return None


def column_of(values: Any) -> pa.ChunkedArray:
    """JSON values as a column: numbers if all are, else text."""
    types = set(map(type, values)) - {type(None)}
    kind = pa.string() if types <= {str} else pa.int64() if types == {int} else pa.float64()
    if types <= {str} or types <= {int, float}:
        try:
            return pa.chunked_array([pa.array(values, kind)])
        except OverflowError, pa.ArrowInvalid:
            pass  # A counter that the type cannot hold stays exact as text.
    return pa.chunked_array([[value if value is None else cell_of(value) for value in values]], pa.string())


def cell_of(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.17e}"  # Unlike a typed 1.234, this cannot be taken for thousands.
    # A list or object could hold anything, and is no field's value: the NUL has it refused, unquoted.
    return "\0" if isinstance(value, dict | list) else str(value)
