import json
import subprocess
import sys

import numpy as np

from examples.allocator import SETTLE_ROUNDS, Allocator
from examples.evaluate_allocator import START_S, Reactive, World, run
from meshcast.simulator.records import inventory_records
from schemas.outputs import Prediction
from tests.rounds.rig import M, Rig, channel, route
from tests.series.driver import T0
from tests.support.pipeline import ROOT


def diamond(spare_bps=100 * M, leaf_bps=30 * M):
    """The leaf reaches the gateway through `left`, whose uplink is small, and could go through `right`."""
    rig = Rig(
        channel("leaf", "left", 100 * M),
        channel("leaf", "right", spare_bps),
        channel("left", "gateway", 50 * M),
        channel("right", "gateway", 100 * M),
        route("leaf", ["left", "right"], "left"),
        route("left", ["leaf", "gateway"], "gateway"),
        route("right", ["leaf", "gateway"], "gateway"),
        route("gateway", ["left", "right"]),
    )
    rig.round(leaf=leaf_bps, left=2 * leaf_bps + 15 * M, right=5 * M, gateway=500 * M)
    return rig


def moves(rig, allocator=None):
    predictions = {each["node_id"]: Prediction.model_validate(each) for each in rig.topics["predictions"]}
    return [(move.node_id, move.new_next_hop) for move in (allocator or Allocator()).propose(predictions)]


def test_load_moves_off_the_link_that_will_fill():
    assert moves(diamond()) == [("leaf", "right")]


def test_nothing_moves_while_there_is_room():
    assert moves(diamond(leaf_bps=5 * M)) == []


def test_nothing_moves_onto_a_small_or_guessed_link():
    assert moves(diamond(spare_bps=30 * M)) == moves(diamond(spare_bps=None)) == []


def test_move_that_was_not_made_is_proposed_again():
    rig, allocator = diamond(), Allocator()
    assert moves(rig, allocator) == moves(rig, allocator) == [("leaf", "right")]


def test_move_is_not_undone_until_the_forecasts_have_settled():
    rig, allocator = diamond(), Allocator()
    assert moves(rig, allocator) == [("leaf", "right")]
    rig.add([route("leaf", ["left", "right"], "right", at_s=300)])
    rig.round(leaf=20 * M, left=M, right=110 * M, gateway=500 * M)
    assert [moves(rig, allocator) for _ in range(SETTLE_ROUNDS)] == [[]] * SETTLE_ROUNDS
    assert moves(rig, allocator) == [("leaf", "left")]


def test_program_prints_its_moves_from_a_cold_start(pipeline):
    rig = diamond()
    pipeline.create_topics()
    for prediction in rig.topics["predictions"]:
        pipeline.send("predictions.latest", [prediction], key=prediction["node_id"])
    pipeline.send("rounds", rig.topics["rounds"], key="default")
    command = [sys.executable, ROOT / "examples" / "allocator.py", "--rounds", "1"]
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
        run(each, routers=32, history=12, windows=276, seed=0) for each in (None, Reactive())
    )
    assert left_alone.moves == 0 < steered.moves
    assert steered.overloaded_minutes < left_alone.overloaded_minutes
