"""The `archive` topic: what links are forecast from, beside routers' totals, kept for `meshcast export`.

A message holds either the windows of some ports and neighbours, or some antenna, channel and route records.
"""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.msgpack import decode, encode

from schemas.columns import Names
from streams.errors import MeshcastError
from streams.rounds.mesh import Mesh
from streams.series.history import to_cells
from streams.series.windows import Windows, WindowStatus
from topology.records import Topology

FORMAT = 1
PORT_WINDOW = np.dtype([("port", "<u4"), ("number", "<u4"), ("rx", "<f4"), ("tx", "<f4")])
"""As in the history, `rx` holds a total if `tx` is NaN. Both are NaN unless the window was observed."""
ROWS_PER_MESSAGE = 16_000


class Archived(msgspec.Struct):
    mesh: str
    format: int = FORMAT
    window_s: int = 0
    revision: int = 0
    ports: list[tuple[str, str, str, int]] = []
    """Each one's node_id, interface, peer and if_type."""
    windows: bytes = b""
    topology: bytes = b""


def pack_windows(mesh: Mesh, windows: Windows, revision: int) -> Iterator[bytes]:
    rows, cells, index = np.empty(len(windows), PORT_WINDOW), to_cells(windows), mesh.traffic.index
    series, rows["port"] = np.unique(windows.owner, return_inverse=True)
    rows["number"] = windows.number
    for name in ("rx", "tx"):
        rows[name] = np.where(windows.status == WindowStatus.OBSERVED, cells[name], np.nan)
    names = np.column_stack([index.labels[series], index["if_type"][series].astype(object)])
    for first in range(0, len(rows), ROWS_PER_MESSAGE):
        head = Archived(mesh.name, window_s=mesh.window_s, revision=revision)
        yield with_windows(head, names, rows[first : first + ROWS_PER_MESSAGE])


def with_windows(head: Archived, names: Names, rows: np.ndarray) -> bytes:
    rows = rows.copy()
    used, rows["port"] = np.unique(rows["port"], return_inverse=True)
    return encode(msgspec.structs.replace(head, ports=names[used].tolist(), windows=rows.tobytes()))


def pack_topology(mesh: str, topology: Topology) -> Iterator[bytes]:
    for first in range(0, len(topology), ROWS_PER_MESSAGE // 4):
        some = topology[first : first + ROWS_PER_MESSAGE // 4].with_short_routes()
        yield encode(Archived(mesh, topology=some.to_bytes()))


def halve(value: bytes) -> list[bytes]:
    """An outbox's `Split`."""
    message = unpack(value)
    if message.topology:
        halves = Topology.from_bytes(message.topology).halves()
        return [encode(Archived(message.mesh, topology=half.to_bytes())) for half in halves if len(half)]
    names, rows = np.array(message.ports, object), np.frombuffer(message.windows, PORT_WINDOW)
    return [with_windows(message, names, half) for half in np.array_split(rows, 2) if len(half)]


def unpack(value: bytes) -> Archived:
    """Raises ValueError for a message that no worker wrote."""
    message = decode(value, type=Archived)
    if message.format > FORMAT:
        raise MeshcastError(f"The workers' archive has format {message.format}: upgrade Meshcast here too.")
    return message
