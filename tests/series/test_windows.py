import pytest

from schemas.limits import MAX_ROUTER_INTERFACES, MAX_WINDOW_SAMPLES
from schemas.outputs import Window
from tests.series.driver import T0, Live, counter, offline, rate, rx_of, steady


def test_rates_in_a_window_are_averaged_and_a_short_gap_is_filled():
    windows = offline([rate(10, 1e6), rate(290, 3e6), rate(1210, 6e6)])
    assert rx_of(windows) == [2e6, 3e6, 4e6, 5e6, 6e6]
    assert [row["coverage"] for row in windows.values()] == [1, 0, 0, 0, 1]


@pytest.mark.parametrize(("missing", "filled"), [(12, True), (13, False)])
def test_only_a_gap_of_up_to_an_hour_is_filled(missing, filled):
    assert (None not in rx_of(offline([rate(0, 1), rate((missing + 1) * 300, 1)]))) == filled


def test_a_total_alone_leaves_rx_and_tx_null():
    (row,) = offline([{"node_id": 'say "a"', "timestamp": T0, "bps": 5}]).values()
    window = Window.model_validate({**row, "revision": 0})
    assert (window.node_id, window.rx_bps, window.tx_bps, window.total_bps) == ('say "a"', None, None, 5)


@pytest.mark.parametrize(
    "other",
    ["lo", "br-lan", "BR0", "eth0.2", "eth0:1", "vlan10", "bat0", "wg0", "tun0", "mesh-vpn", "pppoe-wan"],
)
def test_no_byte_counts_twice(other):
    physical = steady(0, 600, interface="eth0") + steady(0, 600, interface="phy0-ap0")
    assert rx_of(offline(physical + steady(0, 600, interface=other))) == [2e6, 2e6]


def test_a_router_with_no_physical_interface_counts_its_virtual_ones():
    assert rx_of(offline(steady(0, 300, interface="bat0") + steady(0, 300, bps=9, interface="lo"))) == [1e6]


def test_a_setting_chooses_the_interfaces():
    records = steady(0, 300, interface="eth0") + steady(0, 300, bps=7e6, interface="br-lan")
    assert rx_of(offline(records, interfaces="bat0, br-*")) == [7e6]


def test_counters_and_rates_of_one_interface_are_not_added():
    assert rx_of(offline([*steady(0, 300), rate(100, 5e6), rate(400, 5e6)])) == [1e6, 5e6]


def test_windows_are_partial_for_an_hour_after_an_interface_stops_and_the_model_skips_them():
    records = steady(0, 6000, interface="eth0") + steady(0, 600, interface="eth1")
    assert [row["status"] for row in offline(records).values()] == (
        ["observed"] * 2 + ["partial"] * 12 + ["observed"] * 6
    )
    live = Live()
    live.feed(sorted(records, key=lambda record: record["timestamp"]))
    values, _ = live.mesh.context(T0 + 1200).read([4, 3, 2, 1], slice(None))
    assert values[:, 0, 0].tolist() == pytest.approx([2e6, 2e6, float("nan"), float("nan")], nan_ok=True)


def test_a_window_is_published_once_its_router_has_passed_it():
    live = Live()
    live.feed(steady(0, 540, every_s=60))
    assert [row["start"] for row in live.published] == ["2026-01-01T00:00:00Z"]


def test_a_late_sample_corrects_its_window_and_nothing_else_is_published_again():
    live = Live()
    live.feed([rate(at, 1e6) for at in range(0, 6001, 300)])
    live.published.clear()
    live.feed([rate(3010, 3e6)])
    assert [(row["start"], row["rx_bps"]) for row in live.published] == [("2026-01-01T00:50:00Z", 2e6)]


def test_imported_counters_join_up_across_batches_and_with_live_data():
    old, current = (
        [counter(at, at**2) for at in times] for times in (range(0, 29_990, 70), range(30_000, 34_000, 70))
    )
    live = Live()
    live.feed(current)
    for start in range(0, len(old), 37):
        live.feed(old[start : start + 37])
    assert live.final_windows() == offline(old + current)


def test_one_stray_date_does_not_make_a_routers_other_samples_old():
    live = Live()
    live.feed(
        [
            *steady(0, 600),
            counter(90 * 86_400, 5e9),
            *steady(0, 600, node_id="b"),
            *steady(0, 600, node_id="c"),
        ]
    )
    live.feed(steady(900, 1500))
    assert (rx_of(live.windows()), live.refusals) == ([1e6] * 5, [])


def test_samples_from_before_the_history_are_refused():
    live = Live()
    live.feed(steady(50 * 86_400, 50 * 86_400 + 600))
    live.feed([rate(0, 1)])
    assert [(refusal.code, refusal.node_id) for refusal in live.refusals] == [("too_old", "a")]


def test_interfaces_past_the_limit_are_refused_and_the_rest_kept():
    live = Live()
    live.feed([rate(0, 1, interface=f"eth{number}") for number in range(MAX_ROUTER_INTERFACES + 5)])
    assert [refusal.code for refusal in live.refusals] == ["too_many_routers"] * 5
    assert rx_of(live.final_windows()) == [MAX_ROUTER_INTERFACES]


def test_a_flood_of_samples_is_refused_and_not_held():
    live = Live()
    for start in (0, 50):
        live.feed([rate(start + at / 100, 1) for at in range(5000)])
    assert len(live.mesh.traffic.builder.log) == MAX_WINDOW_SAMPLES
    assert {refusal.code for refusal in live.refusals} == {"too_frequent"}


def test_an_open_window_is_published_when_the_next_sample_comes_hours_later():
    live = Live()
    live.feed([rate(10, 1e6), rate(310, 2e6)])
    live.feed([rate(6 * 3600, 3e6)])
    assert rx_of(live.windows()) == [1e6, 2e6]
