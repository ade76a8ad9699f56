import pytest

from tests.series.driver import batches, counter, load, offline, rx_of, steady

MBIT = pytest.approx(1e6, rel=1e-3)
PER_POLL = 37_500_000


def repairs(records):
    (mesh,) = load(batches(records), 300).values()
    mesh.traffic.whole()
    return dict(mesh.repairs)


def statuses(records):
    return [row["status"] for row in offline(records).values()]


def test_a_span_is_shared_between_windows_by_time():
    records = [counter(0, 0), counter(150, 18_750_000), counter(450, 131_250_000), counter(600, 187_500_000)]
    assert rx_of(offline(records)) == [2e6, 3e6]


def test_a_counter_that_stands_still_is_zero_traffic():
    windows = offline(steady(0, 900, bps=0))
    assert [(row["rx_bps"], row["status"]) for row in windows.values()] == [(0, "observed")] * 3


def test_coverage_is_the_share_that_was_measured():
    assert [row["coverage"] for row in offline(steady(150, 450)).values()] == [0.5, 0.5]


def test_windows_inside_a_long_span_are_interpolated():
    records = steady(0, 300) + steady(1500, 1800)
    assert statuses(records) == ["observed", *["interpolated"] * 4, "observed"]


def test_a_span_of_over_an_hour_has_no_windows():
    assert rx_of(offline(steady(0, 300) + steady(4200, 4500))) == [1e6, *[None] * 13, 1e6]


def test_after_a_reboot_the_counter_covers_the_time_since_boot():
    before = [counter(at, 5e9 + at * 125_000, uptime_s=86_400 + at) for at in (0, 300)]
    after = [counter(at, (at - 480) * 125_000, uptime_s=at - 480) for at in (600, 900)]
    assert rx_of(offline(before + after)) == [MBIT] * 3
    assert repairs(before + after) == {"restart": 1}


def test_uptime_reveals_a_reboot_that_left_the_counter_higher():
    records = [
        counter(0, 2.5e6, uptime_s=20),
        counter(300, 40e6, uptime_s=320),
        counter(900, 62.5e6, uptime_s=500),
    ]
    assert rx_of(offline(records)) == [MBIT] * 3


def test_counters_that_outlive_a_restart_of_the_agent_invent_nothing():
    records = steady(0, 1500)
    for record, uptime_s in zip(records, [5000, 5300, 5600, 30, 330, 630], strict=True):
        record["uptime_s"] = uptime_s
    assert rx_of(offline(records)) == [MBIT] * 5


@pytest.mark.parametrize("bits", [None, 32])
def test_a_wrap_is_unwrapped(bits):
    records = [counter(at * 300, (4.2e9 + at * PER_POLL) % 2**32, counter_bits=bits) for at in range(6)]
    assert rx_of(offline(records)) == [MBIT] * 5
    assert repairs(records) == {"wrap": 1}


def test_a_counter_that_wraps_in_most_polls_is_followed():
    records = [counter(at * 300, at * 3e9 % 2**32, counter_bits=32) for at in range(12)]
    assert rx_of(offline(records))[:10] == [pytest.approx(8e7)] * 10


def test_a_burst_across_a_declared_wrap_is_kept():
    readings = [4.2e9, 4.21e9, 4.22e9, 4.62e9, 4.63e9, 4.64e9]
    records = [counter(at * 300, value % 2**32, counter_bits=32) for at, value in enumerate(readings)]
    assert rx_of(offline(records))[2] == pytest.approx(4e8 * 8 / 300)


def test_missed_polls_that_could_hide_a_wrap_are_a_gap():
    records = [counter(at, at * 5e6 % 2**32, counter_bits=32) for at in (0, 60, 120, 1320, 1380, 1440, 1500)]
    assert rx_of(offline(records)) == [pytest.approx(4e7)] * 5


@pytest.mark.parametrize("bits", [None, 32, 64])
def test_a_reset_is_a_gap_and_not_a_wrap(bits):
    records = steady(0, 600, base=3e9, counter_bits=bits) + steady(900, 1500, base=-112e6, counter_bits=bits)
    assert rx_of(offline(records)) == [MBIT] * 5
    assert statuses(records)[2] == "interpolated"
    assert repairs(records) == {"reset": 1}


def test_a_fall_waits_for_the_next_sample():
    assert rx_of(offline([*steady(0, 600), counter(900, 1000)])) == [MBIT] * 2


@pytest.mark.parametrize("wrong", [[0], [0, 0, 0], [5e9 + 9 * 7.5e6 - 5000], [1e15], [1e15, 1e15]])
def test_wrong_readings_are_left_out(wrong):
    records = steady(0, 1500, every_s=60)
    for record, value in zip(records[10:], wrong, strict=False):
        record["rx_bytes"] = value
    assert rx_of(offline(records)) == [MBIT] * 5
    assert sum(repairs(records).values()) == len(wrong)


def test_a_swapped_counter_is_not_a_burst():
    assert rx_of(offline(steady(0, 600) + steady(900, 1500, base=9e13))) == [MBIT] * 5


def test_a_real_burst_on_an_idle_router_is_kept():
    records = [counter(0, 100), counter(300, 100), counter(600, 3e9), counter(900, 3e9)]
    assert rx_of(offline(records)) == [0, pytest.approx(8e7), 0]


def test_a_clock_that_steps_forward_shows_no_drop():
    records = [
        counter(at + 1200 * (at > 600), 5e9 + at * 125_000, uptime_s=9e4 + at) for at in range(0, 1201, 60)
    ]
    assert rx_of(offline(records)) == [MBIT] * 8


@pytest.mark.parametrize("with_uptime", [True, False])
def test_a_clock_that_steps_back_shows_no_burst(with_uptime):
    records = [
        counter(at - 630 * (at > 1500), 5e9 + at * 125_000, uptime_s=9e4 + at if with_uptime else None)
        for at in range(0, 3001, 60)
    ]
    assert rx_of(offline(records)) == [MBIT] * 8


@pytest.mark.parametrize("uptime", [lambda at: 0, lambda at: 100, lambda at: (9e4 + at) * 100])
def test_uptime_that_is_a_placeholder_or_in_another_unit_costs_nothing(uptime):
    records = [counter(at, 5e9 + at * 125_000, uptime_s=uptime(at)) for at in range(0, 1501, 300)]
    assert rx_of(offline(records)) == [MBIT] * 5
