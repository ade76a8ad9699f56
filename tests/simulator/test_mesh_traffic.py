import numpy as np
import pytest

from meshcast.simulator.corpus import district
from meshcast.simulator.mesh import NO_HOP, build_mesh
from meshcast.simulator.traffic import simulate


@pytest.fixture(scope="module")
def week():
    return simulate(build_mesh(70, seed=1), 0, 7 * 288, seed=1)


def test_seed_fixes_the_mesh_and_its_traffic():
    first, again, other = (simulate(build_mesh(40, seed), 0, 50, seed=seed).rates_bps for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other, equal_nan=True)


@pytest.mark.parametrize(("routers", "steps", "window_s"), [(1, 1, 300), (2, 90, 1), (33, 3, 86_400)])
def test_any_size_gives_positive_rates(routers, steps, window_s):
    rates_bps = simulate(build_mesh(routers), 0, steps, window_s).rates_bps
    assert rates_bps.shape == (steps, routers, 2)
    assert np.nanmin(rates_bps) > 0


def test_every_router_reaches_its_gateway_and_some_take_several_hops(week):
    mesh, at, hops = week.mesh, np.arange(70), 0
    while (moving := mesh.next_hop[at] != NO_HOP).any():
        at, hops = np.where(moving, mesh.next_hop[at], at), hops + 1
    np.testing.assert_array_equal(at, mesh.gateway)
    assert hops >= 3
    assert set(mesh.roles) == {"gateway", "relay", "access-point"}


def test_relay_carries_what_its_children_send(week):
    for step in range(0, 7 * 288, 50):
        hops, (rx_bps, tx_bps) = week.next_hops(step), np.nan_to_num(week.rates_bps[step].T)
        leaves = (hops != NO_HOP) & ~np.isin(np.arange(70), hops)
        # Each router's routing chatter is not relayed.
        assert (np.bincount(hops[leaves], tx_bps[leaves] - 10_000, 70) <= rx_bps).all()


def test_broken_uplink_is_routed_around(week):
    spare = week.mesh.far_end(week.mesh.uplinks[1])
    steps, nodes = np.nonzero(week.uplink_failed & (spare != NO_HOP))
    taken = np.array([week.next_hops(step)[node] for step, node in zip(steps, nodes, strict=True)])
    assert ((taken == spare[nodes]) | (taken == NO_HOP)).all()
    assert (taken == spare[nodes]).mean() > 0.9


def test_evenings_are_busier_than_nights(week):
    by_hour = np.nanmean(week.rates_bps.reshape(7, 24, -1), (0, 2))
    assert by_hour[18:22].mean() > 1.5 * by_hour[2:5].mean()


def test_pretraining_districts_stack_and_fit_in_16_bits():
    districts = [district(seed, 1800) for seed in range(25)]
    rates = np.stack([each.rates for each in districts])
    assert np.stack([each.edges for each in districts]).max() < 32
    assert not np.isinf(rates).any()
    assert np.nanmin(rates) == 0
    assert 0 < np.isnan(rates).mean() < 0.2
