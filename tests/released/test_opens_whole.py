"""What commit 42535cf stored opens today, with the values that it was given."""

import json

import numpy as np
import pytest

from meshcast.cli.main import main
from models.context import HOUR
from schemas.times import to_ms
from streams.rounds.accuracy import summary
from streams.rounds.ledger import Ledger
from streams.runtime.partition import Partition
from streams.runtime.status import WorkerStatus
from streams.runtime.wire import unpack
from streams.settings import Settings
from tests.released import stored, truth
from tests.support.graphs import next_hops_of
from topology.netjson import whole_graph

SAVED_AT_MS = stored.WORKER["saved_at_s"] * 1000


def restored(name="default"):
    tables, status = stored.tables(), WorkerStatus()
    partitions = [Partition(number, tables, Settings(), status) for number in range(stored.PARTITIONS)]
    assert status.problems == {}
    return next(partition.meshes[name] for partition in partitions if name in partition.meshes)


def history(mesh, windows):
    """By router, [window, (total, rx, tx)] from the first window on. All must be observed."""
    context = mesh.context(truth.time_s(windows))
    values, observed = context.read(np.arange(windows, 0, -1), slice(None))
    assert observed.all()
    return dict(zip(context.node_ids, values.swapaxes(0, 1), strict=True))


def check_traffic(mesh, windows):
    found = history(mesh, windows)
    assert list(found) == truth.ROUTERS
    for node_id, values in found.items():
        expected = [truth.router_bps(node_id, window) for window in range(windows)]
        np.testing.assert_allclose(values, expected, rtol=1e-6)


def configured(graph):
    links = [link for link in graph["links"] if link["properties"]["capacity_source"] == "configured"]
    return {(link["source"], link["target"]): link["properties"]["capacity_bps"] for link in links}


def next_hops(mesh):
    return {name: hop for name, hop in next_hops_of(mesh.links).items() if isinstance(hop, str)}


def test_state_has_every_window():
    check_traffic(restored().mesh, truth.SAVED)
    totals = history(restored("valley").mesh, truth.SAVED)["hut"][:, 0]
    assert totals.tolist() == [truth.valley_bps(window) for window in range(truth.SAVED)]


def test_state_has_the_graph_and_its_routes():
    mesh = restored().mesh
    graph = whole_graph(mesh.name, mesh.links)
    assert configured(graph) == truth.CAPACITIES
    assert [node["label"] for node in graph["nodes"]] == [name.title() for name in truth.ROUTERS]
    assert next_hops(mesh) == truth.NEXT_HOPS


def test_state_has_the_alerts_and_the_accuracy():
    ledger = restored().ledger
    assert set(ledger.alerts.by_router) == truth.ALERTED
    assert summary(ledger.accuracy[HOUR].tallies.sum(axis=1)) == pytest.approx(
        stored.WORKER["meshes"][0]["accuracy"]
    )


def test_migrated_ledger_is_saved_whole_and_leaves_no_old_block():
    old, ledger = stored.blocks(), restored().ledger
    ledger.unsaved = True
    blocks = {name: block for name, block in (old | ledger.changes()).items() if block is not None}
    assert not [name for name in blocks if name.startswith("ledger/") and name in old]
    again = Ledger()
    again.restore(blocks)
    assert (set(again.alerts.by_router), again.verdict) == (truth.ALERTED, ledger.verdict)
    last_values = again.accuracy[HOUR].pending[truth.time_s(truth.SAVED) // truth.WINDOW_S].baseline[0]
    expected = [truth.router_bps(name, truth.SAVED - 1)[0] for name in truth.ROUTERS]
    assert sorted(last_values) == pytest.approx(sorted(expected), rel=1e-6)


def test_counters_go_on_from_the_state_into_the_waiting_batches():
    """The batches that the state has already seen come again too, as they would after a crash."""
    mesh = restored().mesh
    for value in stored.batches():
        batch = unpack(value)[0]
        if batch.mesh == mesh.name:
            assert mesh.add(batch, SAVED_AT_MS) == []
    mesh.settle(truth.time_s(truth.QUEUED) // truth.WINDOW_S, SAVED_AT_MS)
    check_traffic(mesh, truth.QUEUED)
    assert next_hops(mesh) == truth.NEXT_HOPS | {"spare": "gateway"}


def test_exported_data_set_gives_its_windows_and_links(capfd):
    def printed(command):
        assert main([command, str(stored.DATASET)]) == 0
        return [json.loads(line) for line in capfd.readouterr().out.splitlines()]

    totals = {
        (each["node_id"], to_ms(each["start"]) // 1000): each["total_bps"] for each in printed("windows")
    }
    expected = {("hut", truth.time_s(window)): truth.valley_bps(window) for window in range(truth.SAVED)}
    for node_id in truth.ROUTERS:
        expected |= {
            (node_id, truth.time_s(at)): truth.router_bps(node_id, at)[0] for at in range(truth.SAVED)
        }
    assert totals == pytest.approx(expected, rel=1e-6)
    assert configured(printed("graph")[0]).items() >= truth.CAPACITIES.items()
