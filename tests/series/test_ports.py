"""Which bytes make up a router's total. Each router's true traffic is that of its real ports."""

import numpy as np
import pytest

from streams.rounds.mesh import Mesh
from streams.series.samples import Samples
from streams.series.windows import series_windows
from tests.series.driver import T0, WINDOW_S, Live, batches, counter, offline, rate, replay, rx_of, steady

WINDOWS = 30


def loads(seed, count):
    """[port, (rx, tx), window] in bit/s: a common daily swing, under each port's own noise."""
    rng = np.random.default_rng(seed)
    swing = 1 + 0.3 * np.sin(np.arange(WINDOWS) / 9)
    return 10 ** rng.uniform(6, 7.3, (count, 2, 1)) * swing * rng.lognormal(0, 0.3, (count, 2, WINDOWS))


def polled(ports, **more):
    """Counter records, in order of time, for a dict of ports' loads."""
    counts = {
        name: 7e9 + np.pad(np.cumsum(bps * WINDOW_S / 8, axis=1), ((0, 0), (1, 0)))
        for name, bps in ports.items()
    }
    return [
        {"node_id": "a", "timestamp": T0 + at * WINDOW_S, "interface": name, **more.get(name, {})}
        | {"rx_bytes": round(values[0, at]), "tx_bytes": round(values[1, at])}
        for at in range(WINDOWS + 1)
        for name, values in counts.items()
    ]


def counted(records):
    ports = replay(batches(records), WINDOW_S)["default"].traffic.ports()
    ports = ports[ports.counted]
    return {(name, peer) if peer else name for name, peer in zip(ports.interface, ports.peer, strict=True)}


SETUPS = {
    "switch": lambda a, b, c, d: {
        "port-a": a,
        "port-b": b,
        "port-c": c,
        "air": d,
        "cpu": 1.012 * (a + b + c),
    },
    "two bundles": lambda a, b, c, d: {"x1": a, "x2": b, "x3": c, "x4": d, "north": a + b, "south": c + d},
    "bundle in a switch": lambda a, b, c, d: {
        "p": a,
        "q": b,
        "r": c,
        "s": d,
        "pair": a + b,
        "cpu": a + b + c,
    },
    "session": lambda a, b, c, d: {"ether1": a, "provider": 0.985 * a, "ether2": b + c + d},
    "three copies": lambda a, b, c, d: {"ether1": a, "alias": a, "another": a, "wlan0": b + c + d},
    "macvlan": lambda a, b, c, d: {"eth0": a + b, "eth0_17": a, "shared-gw": b, "wlan0": c + d},
    "one socket in use": lambda a, b, c, d: {
        "eth0": 1.01 * a,
        "wan": a,
        "lan1": 0 * a,
        "phy0-ap0": b + c + d,
    },
    "tunnels": lambda a, b, c, d: {"eth0": a + b, "tun-north": a, "vpn-south": b, "eth1": c + d},
    "a bridge": lambda a, b, c, d: {"eth0": a, "eth1": b, "br-north": a + b, "wlan0": c + d},
    "places": lambda a, b, c, d: {"brookside": a, "to-bridge-st": b, "tapley hill": c, "link-5.8": d},
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("setup", SETUPS)
def test_each_byte_counts_once_whatever_the_ports_are_called(setup, seed):
    real = loads(seed, 4)
    assert rx_of(offline(polled(SETUPS[setup](*real)))) == pytest.approx(real.sum(axis=0)[0], rel=0.02)


def test_a_repeat_is_found_among_many_ports():
    real = loads(0, 26)
    ports = {f"g{number}": load for number, load in enumerate(real)} | {"to-core": real[3] + real[11]}
    assert counted(polled(ports)) == ports.keys() - {"to-core"}


@pytest.mark.parametrize(
    "setup",
    [SETUPS["switch"], lambda a, b, c, d: {"x": a / 50, "y": b / 50, "tunnel-road": c + d + 0.98 * (a + b)}],
    ids=["repeat", "real port"],
)
def test_a_worker_corrects_the_windows_that_went_out_before_the_bytes_showed_what_counts(setup):
    real, live = loads(0, 4), Live()
    records = polled(setup(*real))
    for start in range(0, len(records), 5):
        live.send(records[start : start + 5])
        if start == 60:
            live.save()
            live.crash()
    assert rx_of(live.windows()) == pytest.approx(real.sum(axis=0)[0], rel=1e-5)


def test_a_port_counts_again_once_it_stops_repeating():
    a, b, c = loads(0, 3)
    records = polled({"x": a, "y": b, "z": a + b})
    later = [{**each, "timestamp": each["timestamp"] + 6 * 3600} for each in polled({"x": a, "y": b, "z": c})]
    assert rx_of(offline(records + later))[-WINDOWS:] == pytest.approx((a + b + c)[0], rel=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b: {"up": a, "down": a[::-1]},
        lambda a, b: {"up": a[[0, 0]], "down": a[[0, 0]]},
        lambda a, b: {"up": a + b, "left": a[::-1], "right": b[::-1]},
        lambda a, b: {"x": 0 * a + 1e6, "y": 0 * a + 1e6, "z": 0 * a + 2e6},
        lambda a, b: {"eth0": a, "wlan0": a},
        lambda a, b: {"eth0": a, "lan1": b, "wan": a[::-1]},
    ],
    ids=["leaf", "symmetric leaf", "relay", "steady", "two devices", "own port beside a switch"],
)
def test_ports_that_only_look_alike_all_count(make):
    ports = make(*loads(1, 2))
    assert rx_of(offline(polled(ports))) == pytest.approx(sum(ports.values())[0], rel=1e-5)


def test_a_switch_s_names_settle_what_steady_traffic_cannot():
    rates = {"eth0": 3.03e6, "lan1": 1e6, "wan": 2e6}
    assert rx_of(
        offline([each for name, bps in rates.items() for each in steady(0, 300, bps=bps, interface=name)])
    ) == [3e6]


@pytest.mark.parametrize("name", ["tunnel-road", "br-north", "tower_2"])
@pytest.mark.parametrize("share", [0.6, 3])
def test_a_port_that_only_sounds_virtual_counts_if_no_other_carries_its_bytes(name, share):
    a, b = (load / load.mean(axis=1, keepdims=True) * 1e7 for load in loads(0, 2))
    assert rx_of(offline(polled({"tower": a, name: share * b}))) == pytest.approx(
        (a + share * b)[0], rel=1e-5
    )
    carried = polled({"tower": a + share * b, name: share * b})
    assert rx_of(offline(carried)) == pytest.approx((a + share * b)[0], rel=1e-5)


def facing(interface):
    return {"kind": "antenna", "node_id": "a", "timestamp": T0, "interface": interface, "faces": "mesh"}


def test_if_type_and_the_inventory_come_before_names_but_make_no_byte_count_twice():
    names = ("eth0", "office", "vpn-office", "br-north", "br-lan", "wg0")
    types = {"office": {"if_type": 135}, "vpn-office": {"if_type": 6}, "br-lan": {"if_type": 6}}
    records = polled(dict(zip(names, loads(0, 6), strict=True)), **types)
    assert counted([*records, facing("br-north"), facing("wg0")]) == {"eth0", "vpn-office", "br-north"}


@pytest.mark.parametrize("seed", range(3))
def test_a_freely_named_vlan_on_a_port_of_the_inventory_counts_once_but_a_real_port_counts(seed):
    a, b = (load / load.mean(axis=1, keepdims=True) * 1e7 for load in loads(seed, 2))
    for ports in ({"eth0": a + b, "mgmt": b}, {"eth0": a + b[::-1], "mgmt": b}, {"eth0": 4 * a, "mgmt": b}):
        truth = a + b if np.array_equal(ports["eth0"], a + b) else sum(ports.values())
        assert rx_of(offline([*polled(ports), facing("eth0")])) == pytest.approx(truth[0], rel=1e-5)


def test_of_a_bundle_and_its_members_the_inventory_s_choice_is_kept():
    a, b = loads(0, 2)
    records = polled({"x1": a, "x2": b, "north": a + b})
    assert (counted(records), counted([*records, facing("north")])) == ({"x1", "x2"}, {"north"})


def test_evidence_that_comes_late_corrects_the_whole_history():
    live = Live()
    live.feed(steady(0, 30_000, interface="eth0") + steady(0, 30_000, bps=5e6, interface="br-north"))
    live.feed([facing("br-north")])
    assert rx_of(live.windows()) == [6e6] * 100


def test_gluon_s_own_and_relayed_traffic_both_count():
    records = steady(0, 600, interface="bat0") + steady(0, 600, bps=3e6, interface="bat0.forward")
    assert rx_of(offline(records)) == rx_of(offline([*records, facing("bat0")])) == [4e6, 4e6]


def test_neighbours_stand_for_their_interface_only_if_it_is_not_reported():
    shares = [steady(0, 600, bps=bps, interface="wlan0", peer=peer) for peer, bps in (("b", 2e6), ("c", 3e6))]
    records = [*steady(0, 600, interface="eth0"), *shares[0], *shares[1]]
    assert (rx_of(offline(records)), counted(records)) == (
        [6e6] * 2,
        {"eth0", ("wlan0", "b"), ("wlan0", "c")},
    )
    records += steady(0, 600, bps=7e6, interface="wlan0")
    assert (rx_of(offline(records)), counted(records)) == ([8e6] * 2, {"eth0", "wlan0"})


def test_every_series_has_its_own_history_and_a_whole_router_reading_is_the_total():
    records = [rate(0, 9e6), rate(0, 5e6, interface="wlan0"), rate(0, 2e6, interface="wlan0", peer="b")]
    traffic = replay(batches([*records, rate(0, 1e6, "lone")]), WINDOW_S)["default"].traffic
    ports = traffic.ports()
    values, _ = traffic.history.read(
        T0 // WINDOW_S + 1, np.array([1]), np.append(ports.series, ports.router[0])
    )
    assert (ports.peer.tolist(), values[0, :, 0].tolist()) == (["", "b"], [5e6, 2e6, 9e6])
    assert len(traffic.index) == 4


@pytest.mark.parametrize("stop_s", [3000, 3120])
def test_a_renamed_port_costs_no_hour_of_windows(stop_s):
    old, new = steady(0, stop_s, 60, interface="wlan0"), steady(stop_s + 60, 9000, 60, interface="phy0-ap0")
    windows = offline(steady(0, 9000, 60, interface="eth0") + old + new).values()
    usable = [row["rx_bps"] for row in windows if row["status"] != "partial"]
    assert usable == [2e6] * len(usable)
    assert len(usable) >= 29


def two_counters(offset_s, bases=(9e9, 1e9), rates=(1e6, 4e7), every_s=60, **more):
    return [
        counter(at + number * offset_s, base + at * bps / 8, tx_bytes=base / 2 + at * bps / 16, **more)
        for at in range(0, 1500, every_s)
        for number, (base, bps) in enumerate(zip(bases, rates, strict=True))
    ]


@pytest.mark.parametrize(
    "records",
    [
        two_counters(0),
        two_counters(17),
        two_counters(17, bases=(1e6, 8e11), every_s=300),
        two_counters(11, bases=(5e11, 9e10, 2e11, 7e11), rates=(1e6, 2e6, 3e6, 4e6)),
        [rate(at, bps) for at in range(0, 1500, 300) for bps in (8e6, 2e6)],
        [rate(at + late, bps) for at in range(0, 1500, 300) for late, bps in ((0, 8e6), (17, 2e6))],
        [rate(at + 11 * n, (1 + n) * (1e6 + 300 * at)) for at in range(0, 1500, 60) for n in range(3)],
        two_counters(0, bases=(9e9, 9e9), rates=(5e6, 3e6)),
        two_counters(12, bases=(9e9, 9e9), rates=(8e6, 2e7)),
    ],
    ids=[
        "one instant",
        "in turn",
        "one just booted",
        "four",
        "rates",
        "rates in turn",
        "three rates in turn",
        "one start",
        "one start, in turn",
    ],
)
def test_readings_that_keep_disagreeing_are_refused_by_name_and_leave_no_usable_window(records):
    others, refusals, live = steady(0, 1500, 60, node_id="b"), [], Live()
    mesh = Mesh("default", WINDOW_S)
    list(mesh.load(*batches(records + others)))
    refusals += [refusal for _, refusal in mesh.traffic.take_refusals()]
    for minute in range(26):
        live.send([each for each in records + others if (each["timestamp"] - T0) // 60 == minute])
    assert {(each.code, each.node_id) for each in refusals} == {("conflict", "a")}
    assert {(each.code, each.node_id) for each in live.refusals} == {("conflict", "a")}
    for windows in (offline(records + others), live.final_windows()):
        assert {name for (name, _), row in windows.items() if row["status"] != "partial"} == {"b"}


@pytest.mark.parametrize("bases", [(9e9, 1e6), (1e6, 9e9)])
def test_a_dead_row_beside_a_live_one_adds_nothing(bases):
    assert rx_of(offline(two_counters(0, bases, rates=(0, 8e6)))) == [pytest.approx(8e6)] * 5


@pytest.mark.parametrize("dead_count", [9e9, 1e6, 7e10])
@pytest.mark.parametrize("polls", [range(10, 26), range(10), range(26), [*range(9), *range(10, 26)]])
def test_a_dead_row_that_comes_or_goes_invents_nothing(polls, dead_count):
    records = steady(0, 1500, 60, base=9e9) + [counter(60 * at, dead_count) for at in polls]
    live = Live()
    for record in sorted(records, key=lambda record: record["timestamp"]):
        live.send([record])
    assert rx_of(offline(records)) == rx_of(live.final_windows()) == [pytest.approx(1e6)] * 5


def test_two_pollers_of_one_counter_do_not_conflict():
    records = steady(0, 1500, 60) + steady(0, 1500, 60, base=5e9 + 40_000)
    assert rx_of(offline(records)) == [1e6] * 5


def test_counters_that_differ_only_in_if_index_add_up_or_follow_each_other():
    first, second = steady(0, 1320, 60, if_index=4), steady(0, 3000, 60, bps=3e6, base=9e10, if_index=9)
    assert rx_of(offline(first + second[:23]))[:4] == [4e6] * 4
    assert rx_of(offline(first + steady(1380, 3000, 60, base=9e10, if_index=9))) == [1e6] * 10


def test_one_router_s_rates_do_not_conflict_when_they_alternate_or_come_from_two_pollers():
    job = [rate(at, 8e6 if at % 60 else 2e6) for at in range(0, 1500, 30)]
    assert rx_of(offline(job)) == [5e6] * 5
    noise = np.random.default_rng(0).lognormal(14, 0.3, (150, 2))
    polls = [rate(60 * at + 17 * n, bps) for (at, n), bps in np.ndenumerate(noise)]
    assert rx_of(offline(polls)) == pytest.approx(noise.reshape(30, 10).mean(axis=1), rel=1e-5)


@pytest.mark.parametrize(("every_s", "jitter_s"), [(60, 5), (100, 10), (300, 30)])
def test_a_poller_s_jitter_never_makes_one_noisy_router_pass_for_two(every_s, jitter_s):
    rng, count = np.random.default_rng(0), 500_000
    time_s = T0 + every_s * np.arange(count) + rng.integers(-jitter_s, jitter_s + 1, count)
    samples = Samples.of(
        count, key=1000 * time_s, rx=rng.uniform(0, 1e6, count), tx=rng.uniform(0, 1e6, count)
    )
    assert len(series_windows(samples, WINDOW_S * 1000).conflicts) == 0
