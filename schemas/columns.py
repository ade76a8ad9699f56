"""Tables as arrays of one length, which is how everything is held once it has been decoded."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Mask = NDArray[np.bool_]
Names = NDArray[np.object_]


@dataclass
class Columns:
    """Arrays of one length, which are selected and joined together."""

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.__dataclass_fields__))))

    def __getitem__(self, rows: Ints | Mask | slice) -> Self:
        if not isinstance(rows, slice) and getattr(rows, "dtype", None) == np.bool_:
            rows = np.flatnonzero(rows)
        return type(self)(**{name: select(array, rows) for name, array in self.arrays().items()})

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(**{c.name: concatenate([getattr(part, c.name) for part in parts]) for c in fields(cls)})


def constant(value: NDArray[Any], size: int) -> NDArray[Any]:
    """A column that repeats the first of `value` and takes no memory, even once cut or joined."""
    return np.ndarray(size, value.dtype, value[:1].tobytes(), strides=0) if size else value[:0]


def is_constant(column: NDArray[Any]) -> bool:
    return column.strides == (0,) and len(column) > 0 and not column.dtype.hasobject


def compact(column: NDArray[Any]) -> NDArray[Any]:
    """A column as it is stored: contiguous, and a single value if it is constant."""
    return np.ascontiguousarray(column[:1] if is_constant(column) else column)


def select(column: NDArray[Any], rows: Ints | Mask | slice) -> NDArray[Any]:
    if not isinstance(rows, np.ndarray):
        return column[rows]
    if is_constant(column):
        return constant(column, len(rows))
    # `take` is the quicker, but would first copy a column that has gaps in memory.
    return column.take(rows, axis=0) if column.flags.c_contiguous else column[rows]


def concatenate(parts: list[NDArray[Any]]) -> NDArray[Any]:
    filled = [part for part in parts if len(part)]
    if all(map(is_constant, filled)) and len({part[:1].tobytes() for part in filled}) == 1:
        return constant(filled[0], sum(map(len, filled)))
    return np.concatenate(parts)


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    begins = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    return np.flatnonzero(begins)


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`counts[i]` consecutive numbers from each `starts[i]`, end to end."""
    numbers: Ints = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return numbers


def positions(held: Ints, wanted: Ints) -> Ints:
    """Where each of the small numbers in `wanted` stands in `held`, or -1."""
    table: Ints = np.full(max(held.max(initial=0), wanted.max(initial=0)) + 1, -1)
    table[held] = np.arange(len(held))
    return table[wanted]
