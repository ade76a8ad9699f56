"""Windows as JSON Lines, built a column at a time; `schemas.outputs.Window` describes a line."""

from collections.abc import Iterator

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from schemas.columns import Ints
from schemas.outputs import SCHEMA
from streams.rounds.mesh import Mesh
from streams.series.history import COVERAGE_STEPS, features, to_cells
from streams.series.windows import Windows, WindowStatus

STATUSES = [f',"status":"{status.name.lower()}"' for status in WindowStatus]
# Even with the longest names, this many lines are far from the 2 GB that one Arrow array holds.
CHUNK_LINES = 100_000


def text(values: NDArray[np.floating]) -> pa.Array:
    """Seven digits, and null for NaN."""
    encoded = orjson.dumps(values.astype(np.float32), option=orjson.OPT_SERIALIZE_NUMPY)
    return pc.split_pattern(pa.array([encoded[1:-1]], pa.string()), ",").values


def looked_up(codes: Ints, texts: list[str]) -> pa.Array:
    return pa.array(texts, pa.string()).take(codes)


def window_lines(mesh: Mesh, windows: Windows, revision: int) -> Iterator[tuple[memoryview, Ints]]:
    """Yield blocks of lines, each with the offsets at which its lines start and its last one ends."""
    head = f'{{"schema":{SCHEMA},"mesh":{orjson.dumps(mesh.name).decode()},"node_id":'
    for first in range(0, len(windows), CHUNK_LINES):
        chunk = windows[first : first + CHUNK_LINES]
        routers, router = np.unique(chunk.owner, return_inverse=True)
        numbers, number = np.unique(chunk.number, return_inverse=True)
        starts = np.datetime_as_string((numbers * mesh.window_s).astype("datetime64[s]")).tolist()
        # Print what the history keeps, or a change too small for it would never be published.
        cells = to_cells(chunk)
        total, rx, tx = features(cells["rx"], cells["tx"])
        lines = pc.binary_join_element_wise(
            looked_up(
                router, [head + orjson.dumps(name).decode() for name in mesh.traffic.index.node_ids(routers)]
            ),
            looked_up(
                number, [f',"start":"{start}Z","window_s":{mesh.window_s},"rx_bps":' for start in starts]
            ),
            *(text(rx), ',"tx_bps":', text(tx), ',"total_bps":', text(total)),
            *(',"coverage":', text(cells["coverage"] / COVERAGE_STEPS)),
            looked_up(
                chunk.status.astype(np.int64), [f'{status},"revision":{revision}}}\n' for status in STATUSES]
            ),
            "",
        )
        offsets = np.frombuffer(lines.buffers()[1], np.int32, len(lines) + 1).astype(np.int64)
        yield memoryview(lines.buffers()[2])[: offsets[-1]], offsets
