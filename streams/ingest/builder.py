"""Joins a mesh's readings as they come, in no more memory than the result takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from schemas.columns import constant, is_constant, select
from streams.batch import Batch, Readings

LONG_READINGS = 500_000


class BatchBuilder:
    """With `ends_only`, it keeps of each port only the first and the last reading.

    With `is_file`, a long input's columns are held in 32 bits for as long as that loses nothing.
    """

    def __init__(self, first: Batch, ends_only: bool = False, is_file: bool = False) -> None:
        self._batch, self._ends_only, self._is_file = first, ends_only, is_file
        self._ports: dict[tuple[str, str, str], int] = {}
        self._columns: dict[str, NDArray[Any]] = {}
        if ends_only:
            self._append(first)

    def add(self, piece: Batch) -> None:
        # The worker's usual batch has one piece, which is not even copied.
        for batch in (piece,) if self._columns else (self._batch, piece):
            self._append(batch)

    def _append(self, piece: Batch) -> None:
        names = zip(piece.node_ids, piece.interfaces, piece.peers, strict=True)
        ports = np.array([self._ports.setdefault(name, len(self._ports)) for name in names], np.int32)
        for name, values in (piece.readings.arrays() | {"port": ports[piece.readings.port]}).items():
            column = self._columns.get(name, values[:0].copy())
            if self._is_file and len(column) + len(values) >= LONG_READINGS:
                column, values = narrowed(column) if len(column) < LONG_READINGS else column, narrowed(values)
            self._columns[name] = extended(column, values)
        self._batch = Batch(piece.mesh)
        if self._ends_only:
            port = self._columns["port"]
            order = np.lexsort((self._columns["time_ms"], port))
            is_first = np.diff(port[order], prepend=-1) != 0
            ends = np.sort(order[is_first | np.roll(is_first, -1)])
            self._columns = {name: select(column, ends) for name, column in self._columns.items()}

    def finish(self) -> Batch:
        """The readings are in the order of their positions."""
        if not self._columns:
            return self._batch
        position = self._columns["position"]
        if (position[1:] < position[:-1]).any():
            order = np.argsort(position, kind="stable")
            del position
            for name, column in self._columns.items():
                self._columns[name] = select(column, order)
        node_ids, interfaces, peers = map(list, zip(*self._ports, strict=True))
        return Batch(self._batch.mesh, node_ids, interfaces, Readings(**self._columns), peers=peers)


def narrowed(values: NDArray[Any]) -> NDArray[Any]:
    if values.itemsize < 8 or is_constant(values):
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(f"{values.dtype.kind}4")
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def extended(column: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """A large array grows in place, since the system moves its pages rather than copy them."""
    size = len(column)
    is_uniform = len(values) == 1 or is_constant(values)
    if is_uniform and (not size or (is_constant(column) and column[:1].tobytes() == values[:1].tobytes())):
        return constant(values, size + len(values))
    column = column.astype(
        np.result_type(column, values) if size else values.dtype, copy=not column.flags.owndata
    )
    column.resize(size + len(values), refcheck=False)
    column[size:] = values
    return column
