"""Opens the traffic of a version 1 snapshot, which had routers' totals but no history of their ports.

names                   the routers and the ports, each numbered apart
columns                 what is known of each
samples/N, imported/N   samples, under twice their port's number, plus one for a rate
page/N                  [window, router]
"""

from collections.abc import Mapping

import msgspec
import numpy as np
from safetensors.numpy import load

from streams.series.history import CELL, PAGE_WINDOWS, Basis, Page
from streams.series.index import NEVER
from streams.series.keys import HOUR_MS, TIME_BITS, TIME_MASK, keys
from streams.series.samples import Samples
from streams.series.traffic import MeshTraffic

# `state` has the status in its two low bits, and the lookahead above them.
OLD_CELL = np.dtype([("rx", "<f4"), ("tx", "<f4"), ("state", "u1"), ("coverage", "u1")])


class OldNames(msgspec.Struct):
    routers: list[str | None]
    ports: list[tuple[str, str] | None]


def migrate(blocks: Mapping[str, bytes | memoryview], traffic: MeshTraffic) -> list[str]:
    """Fill new traffic, and return the blocks that the next save replaces. Routers keep their numbers."""
    if "columns" not in blocks:
        return []
    names, columns = msgspec.msgpack.decode(blocks["names"], type=OldNames), load(bytes(blocks["columns"]))
    totals = [None if name is None else (name, "", "") for name in names.routers]
    index = traffic.index
    index.restore(list(totals))
    index["router"][:] = np.arange(len(totals))
    series = np.array([index.admit((*port, "")) if port else -1 for port in names.ports], np.int64)
    index.rename()
    for column in ("newest_ms", "heard_ms", "arrived_ms", "first"):
        index[column][: len(totals)] = columns[f"router.{column}"]
    np.maximum.at(index["reported_ms"], series[series >= 0], columns["port.newest_ms"][series >= 0])
    # The samples that it held decide each window from here on, and no earlier one.
    open_from = np.minimum(columns["router.floor_ms"], columns["router.since_ms"]) - HOUR_MS
    open_from = open_from // traffic.window_ms - 1
    basis = np.where(index["ports"][: len(totals)] > 0, Basis.SUMMED, Basis.SAMPLED)

    used = ["names", "columns"]
    for name, block in sorted(blocks.items()):
        kind, _, number = name.partition("/")
        if kind in ("samples", "imported"):
            old = load(bytes(block))
            key = keys(series[old["key"] >> (TIME_BITS + 1)], old["key"] & TIME_MASK)
            traffic.builder.pending.append(Samples.of(len(key), **old | {"key": key})[key >= 0])
        elif kind == "page":
            old_cells = np.frombuffer(block, OLD_CELL).reshape(PAGE_WINDOWS, -1).T
            page = Page(None, np.zeros((len(old_cells) + 1, PAGE_WINDOWS), CELL))
            cells, rows = page.cells[:-1], slice(len(old_cells))
            cells["rx"], cells["tx"], cells["coverage"] = (
                old_cells[each] for each in ("rx", "tx", "coverage")
            )
            cells["status"], cells["lookahead"] = old_cells["state"] & 3, old_cells["state"] >> 2
            is_open = int(number) * PAGE_WINDOWS + np.arange(PAGE_WINDOWS) >= open_from[rows, None]
            cells["basis"] = np.where(is_open, basis[rows, None], Basis.FINAL) * (cells["status"] > 0)
            traffic.history.windows[int(number)] = page
            traffic.history.windows.pack(spared=traffic.history.spared)
        else:
            continue
        used.append(name)
    has_windows = index["first"] < NEVER
    index["oldest_ms"][has_windows] = index["first"][has_windows] * traffic.window_ms
    traffic.builder.pending_at_ms, traffic.is_urgent = int(index["heard_ms"].max(initial=0)), True
    return used
