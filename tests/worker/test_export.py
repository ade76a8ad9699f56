"""An export holds what the worker knew at each origin."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from schemas.times import iso
from streams.errors import MeshcastError
from streams.runtime.export import Export, without_overtaken
from tests.links.field import M, channel, route
from tests.series.driver import T0, WINDOW_S
from topology.records import Topology

WINDOWS, FIRST_ROUND, MOVED, NARROWED = 66, 50, 52, 53


def own_bps(node_id, window):
    return {"near": 2, "side": 3, "far": 5}[node_id] * M + 8_000 * (window * 7 % 11)


def counters(window):
    """`far` reaches the gateway through `near`, and from MOVED on through `side`."""

    def polled(node_id, interface, carried, peer=None, sign=1):
        down = sum(carried(before) for before in range(window)) * WINDOW_S // 8
        record = {
            "node_id": node_id,
            "interface": interface,
            "peer": peer,
            "timestamp": T0 + window * WINDOW_S,
        }
        return record | dict(zip(("rx_bytes", "tx_bytes")[::sign], (down, down // 5), strict=True))

    for relay in ("near", "side"):

        def relayed(at, relay=relay):
            return own_bps("far", at) * ((at >= MOVED) == (relay == "side"))

        yield polled(relay, "wlan0", lambda at, relay=relay: own_bps(relay, at), sign=-1)
        yield polled(relay, "mesh0", relayed, sign=-1)
        yield polled(relay, "eth0", lambda at, relay=relay: own_bps(relay, at) + relayed(at))
        yield polled("far", "mesh0", relayed, peer=relay)
    yield polled("far", "mesh0", lambda at: own_bps("far", at))
    yield polled("far", "wlan0", lambda at: own_bps("far", at), sign=-1)


def reports(window):
    """The topology records of the window that ends where this one starts."""
    if window == 0:
        yield route("gateway", ["near", "side"])
        yield route("far", ["near", "side"], "near")
        for relay in ("near", "side"):
            yield route(relay, ["gateway", "far"], "gateway")
            yield from channel("gateway", relay, 20 * M, medium="cable") + channel(relay, "far", 30 * M)
    if window == MOVED:
        yield route("far", ["near", "side"], "side", at_s=MOVED * WINDOW_S)
    if window == NARROWED:
        yield from channel("gateway", "side", 8.1 * M, medium="cable", timestamp=T0 + NARROWED * WINDOW_S - 9)


def test_backtest_of_an_export_equals_the_workers_own_link_forecasts(pipeline, tmp_path):
    pipeline.create_topics()
    pipeline.start_worker(grace_s=60)
    origins = range(FIRST_ROUND, NARROWED + 2)
    for windows in (range(FIRST_ROUND + 1), *([at] for at in origins[1:]), range(origins.stop, WINDOWS + 1)):
        pipeline.send_records(record for window in windows for record in reports(window))
        pipeline.wait_for(lambda: not pipeline.uncommitted("routes", "channels"))
        pipeline.send_records(record for window in windows for record in counters(window))
        pipeline.wait_for_round(iso(T0 + windows[-1] * WINDOW_S))
    data, listed, out = tmp_path / "data", tmp_path / "origins.csv", tmp_path / "links.parquet"
    listed.write_text("\n".join(["origin", *(iso(T0 + at * WINDOW_S) for at in origins)]))
    for command in (["export", "--out", data], ["backtest", data, "--origins", listed, "--links-out", out]):
        assert (done := pipeline.run(*command)).returncode == 0, done.stderr

    ports = pd.read_parquet(data / "ports.parquet").query("node_id == 'far' and peer == 'side'")
    assert ports["rx_bps"].tolist() == [own_bps("far", at) * (at >= MOVED) for at in range(WINDOWS)]
    assert {each["node_id"] for each in pipeline.read("windows")} == {"near", "side", "far"}
    assert not any("interface" in each for each in pipeline.read("windows"))

    live = {}
    for each in sorted(pipeline.read("links"), key=lambda each: -each["revision"]):
        live[each["origin"], each["source"], each["target"]] = each
    replayed = pd.read_parquet(out).groupby(["origin", "source", "target"])
    assert len(replayed) == 4 * len(origins)
    for (origin, *ends), rows in replayed:
        seen = live[iso(origin.timestamp()), *ends]
        for level in ("p10", "p50", "p90", "p99"):
            assert rows[level].tolist() == pytest.approx(seen["total"][level], rel=1e-6)
        assert rows["overload_chance"].iloc[0] == pytest.approx(seen["overload_chance"])
    chances = [live[iso(T0 + at * WINDOW_S), "gateway", "side"]["overload_chance"] for at in origins]
    assert chances[0] < 0.1 < chances[-1], "the move and the new capacity must matter, for this to prove much"


def line(number, total_bps, revision=1, **more):
    fields = {"schema": 1, "mesh": "default", "node_id": "a", "start": iso(T0 + WINDOW_S * number)}
    fields |= {"window_s": WINDOW_S, "total_bps": total_bps, "status": "observed", "revision": revision}
    return json.dumps(fields | more).encode()


@pytest.fixture
def exported(tmp_path):
    def export(*values, mesh=None, since_s=0):
        found = Export(mesh, since_s * 1000)
        found.add_lines(list(values))
        found.choose_window_length()
        found.write(tmp_path)
        return pd.read_parquet(tmp_path / "traffic.parquet"), found.skipped

    return export


def test_export_keeps_the_highest_revision_and_only_what_was_measured(exported):
    corrected = line(0, 2.0, revision=2**41), line(0, 1.0, revision=4)
    table, _ = exported(*corrected, line(1, 3.0), line(1, 4.0, 2, status="partial"), line(2, 0.0))
    np.testing.assert_equal(table["traffic"].to_numpy(), [2, np.nan, 0])


def test_export_passes_over_foreign_messages_and_an_earlier_window_length(exported):
    table, skipped = exported(line(-2, 9.0, window_s=600), line(0, 1.0), b"\xff", b"{}", line(1, 2.0))
    assert (table["traffic"].tolist(), skipped) == ([1, 2], 3)


def test_export_chooses_by_mesh_and_time(exported):
    values = line(0, 1.0), line(0, 2.0, mesh="north"), line(1, 3.0, mesh="north")
    assert exported(*values)[0]["mesh"].tolist() == ["default", "north", "north"]
    assert exported(*values, mesh="north", since_s=T0 + 1)[0]["traffic"].tolist() == [3]
    with pytest.raises(MeshcastError, match="No window"):
        exported(*values, mesh="south")


def test_export_takes_under_thirty_bytes_a_row(tmp_path):
    """Of numpy's and Python's memory. Arrow's holds one chunk or one page at a time."""
    routers, windows = 100, 4_000
    template = b"\n".join(line(0, 1.0, node_id=f"r{at}") for at in range(routers))
    export = Export(None, 0)
    tracemalloc.start()
    for first in range(0, windows, 20):
        starts = (iso(T0 + at * WINDOW_S).encode() for at in range(first, first + 20))
        export.add_lines([template.replace(iso(T0).encode(), start) for start in starts])
    export.write(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pq.read_metadata(tmp_path / "traffic.parquet").num_rows == routers * windows
    assert peak < 30 * routers * windows


def test_of_a_windows_records_only_the_last_and_the_changes_of_route_are_kept():
    hops = {10: "b", 70: "b", 130: "c", 190: "b", 250: "b", 300: "b", 310: "b", 370: "b"}
    records = [
        {"kind": "route", "node_id": "a", "timestamp": 1000 * at_s, "routes": [{"next_hop": hop}]}
        for at_s, hop in hops.items()
    ]
    link = {"kind": "channel", "source": "a", "target": "b"}
    records += [link | {"timestamp": 1000 * at_s, "signal_dbm": -at_s} for at_s in (60, 120)]
    records += [link | {"timestamp": 30_000, "capacity_bps": 1e6}]
    kept = without_overtaken(Topology.from_records(records), 300_000)
    assert (kept.time_ms // 1000).tolist() == [10, 130, 190, 300, 370, 120, 30]
