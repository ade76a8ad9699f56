import numpy as np
import pytest

from models.forecaster import load_forecaster
from streams.rounds.round import forecast_round
from streams.series import history as core_history
from streams.series import traffic as core_traffic
from tests.series.driver import T0, Live, batches, counter, offline, rate, replay, rx_of, steady
from tests.series.telemetry import dirty_mesh

DAY_S, HOUR = 86_400, T0 // 3600
FIRST = np.array([0])


def rising(start_s, stop_s, every_s=300, **more):
    """The rate is the time, so an hour's busiest window is its last."""
    return [rate(at, at, **more) for at in range(start_s, stop_s, every_s)]


def test_the_worker_and_the_commands_keep_the_same_history_of_short_windows():
    records, live = rising(60, 4 * DAY_S, 60), Live(window_s=60)
    live.feed(records)
    live.wait(3 * 3600)
    lags, kept = np.arange(1, 4 * 1440), int(2.9 * 1440)
    for mesh in (live.mesh, replay(batches(records), 60)["default"]):
        totals = mesh.traffic.history.read(T0 // 60 + 4 * 1440, lags, FIRST)[0][:, 0, 0]
        # The worker's clock has run on for three hours since, and has dropped that much.
        np.testing.assert_array_equal(totals[: kept - 200], 4 * DAY_S - 60 * lags[: kept - 200])
        assert np.isnan(totals[kept:]).all()
    assert len(live.mesh.traffic.history.windows) <= kept // 12 + 1


@pytest.mark.parametrize("newest_first", [False, True])
def test_peaks_reach_back_six_weeks_after_their_windows_have_gone(newest_first):
    days = [rising(day * DAY_S, (day + 1) * DAY_S, 900) for day in range(43)]
    records, live = [record for day in days for record in day], Live(window_s=900)
    for some in (days[30:], days[:30])[:: 1 if newest_first else -1]:
        live.feed([record for day in some for record in day])
    live.wait(3 * 3600)
    live.save()
    live.crash()
    lags = np.arange(1, 43 * 24)
    for mesh in (live.mesh, replay(batches(records), 900)["default"]):
        peaks = mesh.traffic.history.peaks(HOUR + 43 * 24, lags, FIRST)[0][:, 0, 0]
        np.testing.assert_array_equal(peaks[:1000], (43 * 24 - lags[:1000]) * 3600 + 2700)
        assert np.isnan(peaks[42 * 24 :]).all()
    assert len(live.mesh.traffic.history.windows) * 12 * 900 < 15 * DAY_S


def test_a_peak_is_unknown_if_its_hour_was_poorly_measured_and_holds_nothing_from_the_origin_on():
    records = [*rising(0, 3600), *rising(3600, 4800), *rising(7200, 10_200), rate(11_000, 9e9)]
    history = replay(batches(records), 300)["default"].traffic.history
    peaks, observed = history.peaks(HOUR + 3, np.array([3, 2, 1, 0]), FIRST)
    np.testing.assert_array_equal(peaks[:, 0, 0], [3300, np.nan, 9900, np.nan])
    assert observed[:, 0].tolist() == [True, False, True, False]


def test_a_port_that_comes_after_the_others_windows_have_gone_makes_no_wrong_total():
    live = Live()
    live.feed(steady(20 * DAY_S, 20 * DAY_S + 900, interface="eth0"))
    live.feed(steady(0, 7200, interface="eth0"))
    live.wait(3 * 3600)
    live.feed(steady(0, 7200, interface="wlan0"))
    assert {live.windows()["a", at]["status"] for at in range(24)} == {"partial"}


def test_one_router_s_long_history_costs_one_router_s_memory():
    live, now_s = Live(), 30 * DAY_S
    live.feed([rate(now_s + at, 1, f"r{number}") for number in range(2_000) for at in (0, 300)])
    live.save()
    before = sum(map(len, live.blocks.values()))
    live.feed(rising(0, now_s, 3600, node_id="veteran"))
    live.save()
    assert len(rx_of(live.windows(), "veteran")) > 30 * 287
    assert sum(map(len, live.blocks.values())) - before < 50 * 30 * 288


def test_a_large_mesh_s_old_windows_are_packed_to_within_a_thousandth(monkeypatch):
    monkeypatch.setattr(core_history, "EXACT_BYTES", 0)
    truth, live = np.append(np.geomspace(1, 1e14, 286), [0, 5]), Live()
    live.feed(
        [rate(300 * at, bps) for at, bps in enumerate(truth)] + [{"node_id": "b", "timestamp": T0, "bps": 7}]
    )
    live.wait(3600)
    live.save()
    live.crash()
    history = live.mesh.traffic.history
    values, observed = history.read(T0 // 300 + 288, np.arange(288, 0, -1), np.array([0, 1]))
    np.testing.assert_allclose(values[:, 0], np.column_stack([truth, truth, 0 * truth]), rtol=6e-4)
    np.testing.assert_allclose(values[0, 1], [7, np.nan, np.nan], rtol=6e-4)
    assert observed.sum(axis=0).tolist() == [288, 1]
    assert history.windows[T0 // 3600].cells.itemsize == 4


def test_packing_moves_a_forecast_by_under_a_thousandth_and_a_crash_no_further(monkeypatch):
    rates = 1e6 * np.random.default_rng(0).lognormal(np.sin(np.arange(8 * 288) * np.pi / 144), 0.3)
    records, model = [rate(300 * at, bps) for at, bps in enumerate(rates)], load_forecaster(None, "cpu")

    def forecast(mesh):
        return forecast_round(mesh, T0 + 8 * DAY_S - 300, model).routers.quantiles[..., 0]

    exact = forecast(replay(batches(records), 300)["default"])
    monkeypatch.setattr(core_history, "EXACT_BYTES", 0)
    live = Live()
    live.feed(records)
    packed = forecast(live.mesh)
    assert not np.array_equal(packed, exact)
    np.testing.assert_allclose(packed, exact, rtol=1e-3)
    live.save()
    live.crash()
    np.testing.assert_array_equal(forecast(live.mesh), packed)


def test_a_second_port_completes_totals_that_have_been_packed(monkeypatch):
    monkeypatch.setattr(core_history, "EXACT_BYTES", 0)
    live = Live()
    for name, bps in (("eth0", 1e6), ("wlan0", 3e6)):
        live.feed(steady(0, DAY_S, bps=bps, interface=name))
    assert rx_of(live.windows()) == [pytest.approx(4e6, rel=6e-4)] * 288


def test_a_frozen_history_sees_no_later_change():
    live = Live()
    live.feed([rate(0, 1e6), rate(300, 1e6)])
    frozen = live.mesh.traffic.history.frozen()
    live.feed([rate(10, 3e6)])
    read = [
        each.read(T0 // 300 + 1, np.array([1]), FIRST)[0][0, 0, 0]
        for each in (frozen, live.mesh.traffic.history)
    ]
    assert read == [1e6, 2e6]


def test_files_give_the_same_history_however_many_routers_are_loaded_at_a_time(monkeypatch):
    _, records = dirty_mesh(np.random.default_rng(0), hours=3, routers=4)
    monkeypatch.setattr(core_traffic, "GROUP_ROWS", 50)
    context = replay(batches(records), 300)["default"].context(T0 + 9000)
    windows = offline(records)
    expected = [[windows[name, at]["rx_bps"] for name in context.node_ids] for at in range(20)]
    np.testing.assert_allclose(
        context.read(np.arange(30, 10, -1), slice(None))[0][..., 1], expected, rtol=1e-6
    )


@pytest.mark.parametrize("start", [2**53 + 1, 2**63 + 12_345, 2**64 - 1_000])
def test_a_huge_counter_keeps_its_low_bits(start):
    live = Live()
    for at in range(8):
        live.send([counter(300 * at, (start + 300 * at) % 2**64)])
        live.save()
        live.crash()
    assert rx_of(live.final_windows()) == [8] * 7
