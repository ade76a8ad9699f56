import numpy as np

from meshcast.simulator.mesh import NO_HOP, build_mesh
from meshcast.simulator.records import route_updates
from meshcast.simulator.traffic import simulate


def test_route_updates_tell_every_window_s_next_hops_and_only_gateways_have_none():
    traffic = simulate(build_mesh(64), 1_750_000_200, 2_000)
    ids, told = traffic.mesh.node_ids, np.full((2_000, 64), -2)
    updates = list(route_updates(traffic, range(2_000)))
    for record in updates:
        hop = ids.index(record["routes"][0]["next_hop"]) if record["routes"] else NO_HOP
        told[(record["timestamp"] - traffic.start_s) // 300 :, ids.index(record["node_id"])] = hop
    truth = np.stack([traffic.next_hops(step) for step in range(2_000)])
    assert (truth != traffic.mesh.next_hop)[truth != NO_HOP].any(), "no router was ever rerouted"
    assert (told == truth)[truth != NO_HOP].all()
    assert set(np.nonzero(told == NO_HOP)[1]) == {0, 32}
    assert len(updates) < told.size / 100
