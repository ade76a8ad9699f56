import json
import subprocess
import sys

import numpy as np

from examples.evaluate_allocator import START_S, Reactive, World, propose, run
from meshcast.simulator.records import inventory_records
from schemas.times import iso
from tests.rounds.rig import M, Rig, channel, route
from tests.series.driver import T0
from tests.support.pipeline import ROOT


def graph(spare=None, uplink=None):
    """The leaf reaches the gateway through `left`, whose uplink is small, and could go through `right`."""
    return [
        channel("leaf", "left", 100 * M),
        *(spare or [channel("leaf", "right", 100 * M)]),
        channel("left", "gateway", 48 * M),
        *(uplink or [channel("right", "gateway", 100 * M)]),
        route("leaf", ["left", "right"], "left"),
        route("left", ["leaf", "gateway"], "gateway"),
        route("right", ["leaf", "gateway"], "gateway"),
        route("gateway", ["left", "right"]),
    ]


def rates(leaf_bps=30 * M):
    return {"leaf": leaf_bps, "left": 2 * leaf_bps + 15 * M, "right": 5 * M, "gateway": 500 * M}


def diamond(leaf_bps=30 * M, **links):
    rig = Rig(*graph(**links))
    rig.round(**rates(leaf_bps))
    return rig


def moves(rig):
    return [(move.node_id, move.new_next_hop) for move in propose(rig.status.latest["default"].hour)]


def test_load_moves_off_the_link_that_will_fill():
    assert moves(diamond()) == [("leaf", "right")]


def test_nothing_moves_while_there_is_room():
    assert moves(diamond(leaf_bps=5 * M)) == []


def test_nothing_moves_onto_a_small_or_guessed_link():
    for spare_bps in (30 * M, None):
        assert moves(diamond(spare=[channel("leaf", "right", spare_bps)])) == []


def test_move_is_not_undone_by_the_forecast_that_follows_it():
    rig = diamond()
    rig.add([route("leaf", ["left", "right"], "right", at_s=299)])
    rig.publish()
    assert moves(rig) == []
    rig.round(leaf=30 * M, left=15 * M, right=65 * M, gateway=500 * M)
    assert moves(rig) == []


def test_what_if_stops_a_move_onto_a_radio_that_is_busy_with_another_link():
    """Each of the two links of `right`'s radio would have room, but the radio has not."""
    radio = {"phy_rate_bps": 100 * M, "medium": "radio", "interface": "wlan0"}
    rig = diamond(spare=[channel("right", "leaf", **radio)], uplink=[channel("right", "gateway", **radio)])
    assert moves(rig) == []
    apart = [channel("right", "gateway", **radio | {"interface": "wlan1"})]
    assert moves(diamond(spare=[channel("right", "leaf", **radio)], uplink=apart)) == [("leaf", "right")]


def test_program_asks_a_real_worker(pipeline):
    pipeline.create_topics()
    traffic = [
        {"node_id": name, "timestamp": T0 + 300 * at, "bps": bps}
        for at in range(49)
        for name, bps in rates().items()
    ]
    pipeline.send_records([*graph(), *({"kind": "traffic", **each} for each in traffic)])
    worker = pipeline.start_worker(grace_s=1)
    pipeline.wait_for_round(iso(T0 + 300 * 48))
    url = f"http://127.0.0.1:{worker.port}"
    command = [sys.executable, ROOT / "examples" / "allocator.py", "--rounds", "1", "--worker", url]
    printed = subprocess.check_output(command, env=pipeline.environment(), timeout=90)
    assert [move["new_next_hop"] for move in json.loads(printed)["moves"]] == ["right"]


def test_apportioned_loads_are_the_simulated_links_own():
    world = World(routers=32, windows=288, seed=0)
    quiet = int(world.loads(slice(None)).max(axis=0).argmin())
    graph = [*inventory_records(world.mesh, START_S), *world.routes(0)]
    rig = Rig(*({**record, "timestamp": T0} for record in graph))
    found = rig.round(**{each["node_id"]: (each["rx_bps"], each["tx_bps"]) for each in world.records(quiet)})
    loads = [
        sum(link["share"] * each["total"]["p50"][0] / link["capacity_bps"] for link in uplinks)
        for each in map(found.get, world.mesh.node_ids)
        for uplinks in [[link for link in each["links"] if link["uplink"]]]
    ]
    np.testing.assert_allclose(loads, world.loads(slice(quiet, quiet + 1))[:, 0], rtol=1e-3)


def test_closed_loop_spares_overloaded_minutes():
    left_alone, steered = (
        run(each, routers=32, history=12, windows=140, seed=0) for each in (None, Reactive())
    )
    assert left_alone.moves == 0 < steered.moves
    assert steered.overloaded_minutes < left_alone.overloaded_minutes
