"""A table as it was read, before its headings and cells are understood."""

from dataclasses import dataclass

import pyarrow as pa

from schemas.columns import Ints


@dataclass
class Sheet:
    table: pa.Table
    positions: Ints
    """Each row's line in the file, or else its number."""
    point_is_decimal: bool = True
    """False for semicolons and tabs, which come from lands where 1.234 may be over a thousand."""


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))
