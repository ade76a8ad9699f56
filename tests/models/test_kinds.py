"""The bundled weights on kinds of traffic whose future is known beforehand, an hour and a day ahead."""

import numpy as np
import pytest
import torch

from models.meshhstgt.drift import HOURS_READ, daily_drift_h
from models.metrics import P10, P50, P90, P99

DAY = 288


def noise(shape, size):
    return np.random.default_rng(0).lognormal(0, size, shape)


def office(days, day_h=24.0):
    """[time, 1]: weekdays that climb to five times the night within three hours, and weekends to twice."""
    day, hour = np.divmod(np.arange(days * DAY) / 12 * 24 / day_h, 24)
    open_ = np.clip(np.minimum(hour - 6, 20 - hour) / 3, 0, 1)
    return (1e7 * (1 + np.where(day % 7 < 5, 4, 1) * np.sin(open_ * np.pi / 2) ** 2))[:, None]


@pytest.fixture
def hour_ahead(bundled, panel_of):
    """Totals [origin, step, node, quantile] from `load` [time, node], and what followed."""

    def forecast(load, origins, links=()):
        panel = panel_of(load, links)
        found = np.stack([bundled.forecast(panel.context(origin))[:, :, 0] for origin in origins])
        return found, load[np.array(origins)[:, None] + np.arange(12)]

    return forecast


@pytest.fixture
def day_ahead(bundled, panel_of):
    """Totals [step, node, quantile] for the last day of `load` [time, node], and that day's peaks."""

    def forecast(load):
        peaks = panel_of(load).peaks()
        return bundled.forecast(peaks.context(len(peaks.values) - 24))[:, :, 0], peaks.values[-24:, :, 0]

    return forecast


def coverage(found, actual):
    return ((found[..., P10] <= actual) & (actual <= found[..., P90])).mean()


def error(found, actual):
    return np.abs(found[..., P50] / actual - 1).mean()


@pytest.mark.parametrize("day_h", [24, 23.6, 24.4])
def test_monday_morning_ramp_is_followed(hour_ahead, day_h):
    load = office(23, day_h) * noise((23 * DAY, 4), 0.02)
    found, actual = hour_ahead(load, [round((21 + hour / 24) * day_h * 12) for hour in (6.5, 7, 8)])
    # Staying flat would miss by over 20%.
    assert error(found, actual) < 0.07


@pytest.mark.parametrize(("day_h", "drift_h"), [(24, 0), (23.6, -0.4), (24.5, 0.5)])
def test_length_of_the_day_is_found_and_noise_has_none(day_h, drift_h):
    load = np.hstack([office(16, day_h), np.ones((16 * DAY, 20))]) * noise((16 * DAY, 21), 0.1)
    found = daily_drift_h(torch.tensor(load[::-12][:HOURS_READ].T.copy()))[:, 0]
    assert found[0] == pytest.approx(drift_h, abs=0.03)
    assert not found[1:].any()


@pytest.mark.parametrize("period", [3, 7, 12, 36, DAY])
@pytest.mark.parametrize("height", [7, 300])
def test_strict_job_is_forecast_at_its_height(hour_ahead, period, height):
    running = (np.arange(15 * DAY) - 14 * DAY - 5) % period < 2
    load = 7e5 * np.where(running, height, 1)[:, None] * noise((15 * DAY, 4), 0.03)
    found, actual = hour_ahead(load, [14 * DAY])
    np.testing.assert_allclose(found[0, 5:7, :, P50], actual[0, 5:7], rtol=0.25)
    assert np.median(found[0, 7, :, P50]) < 7e5 * (1.2 + 0.03 * height)


def test_intervals_of_steady_noise_do_not_widen(hour_ahead):
    found, actual = hour_ahead(1e6 * noise((3 * DAY, 40), 0.01), range(2 * DAY, 3 * DAY - 12, 48))
    width = (found[..., P90] - found[..., P10]).mean((0, 2))
    assert width[-1] < 1.15 * width[0]
    assert 0.75 < coverage(found, actual) < 0.87


def test_interval_keeps_close_around_two_levels(hour_ahead):
    found, _ = hour_ahead(np.random.default_rng(0).choice([4e4, 7e4], (3 * DAY, 20)), [2 * DAY])
    np.testing.assert_allclose(np.median(found[0], 1)[:, [P10, P90]], [[4e4, 7e4]] * 12, rtol=0.15)


@pytest.mark.parametrize(("before", "after"), [(0.03, 0.3), (0.3, 0.03)])
def test_intervals_follow_the_size_of_recent_errors(hour_ahead, before, after):
    size = np.where(np.arange(15 * DAY) < 14 * DAY, before, after)[:, None]
    found, actual = hour_ahead(1e6 * noise((15 * DAY, 40), size), range(14 * DAY + 72, 15 * DAY - 12, 48))
    assert 0.7 < coverage(found, actual) < 0.95


@pytest.mark.parametrize("every", [3, 12])
def test_coarse_polls_get_honest_intervals(bundled, panel_of, every):
    load = office(9) * noise((9 * DAY, 40), 0.15)
    polls, hits = np.arange(0, len(load), every), []
    for origin in range(8 * DAY, 9 * DAY - 12, 31):
        known = polls[polls < origin]
        filled = [np.interp(np.arange(origin), known, each[known], right=np.nan) for each in load.T]
        panel = panel_of(np.transpose(filled))
        panel.observed[np.arange(origin) % every > 0] = False
        polled = np.arange(origin, origin + 12) % every == 0
        found = bundled.forecast(panel.context(origin))[polled, :, 0]
        hits.append(coverage(found, load[origin : origin + 12][polled]))
    assert 0.72 < np.mean(hits) < 0.9


@pytest.mark.parametrize("since", [0, 3, 40, DAY])
def test_absurd_rate_spoils_neither_neighbours_nor_later_forecasts(hour_ahead, since):
    load, origin = 1e6 * noise((4 * DAY, 3), 0.1), 3 * DAY
    load[origin - since - 8 : origin - since, 1] = 1e13
    found, _ = hour_ahead(load, [origin], [(0, 1, 50), (1, 2, 50)])
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[0, :, [0, 2], P50], 1e6, rtol=0.15)
    assert found[0, :, [0, 2], P99].max() < 3e6
    if since:
        np.testing.assert_allclose(found[0, :, 1, P50], 1e6, rtol=0.5)
    else:
        assert found[0, :, 1, P90].max() < 1e14


@pytest.mark.parametrize(
    "days", [15, 20, 43, 48], ids=["Monday", "Saturday", "later Monday", "later Saturday"]
)
def test_day_ahead_tells_weekends_from_weekdays(day_ahead, days):
    found, actual = day_ahead(office(days) * noise((days * DAY, 8), 0.05))
    assert error(found, actual) < 0.07


def test_day_ahead_foresees_a_nightly_job_and_ignores_an_absurd_rate(day_ahead):
    load = 1e6 * noise((15 * DAY, 8), 0.1)
    load[25::DAY] *= 100
    load[-DAY - 100 : -DAY - 92, :4] = 1e13
    found, actual = day_ahead(load)
    np.testing.assert_allclose(found[..., P50], actual, rtol=0.5)


@pytest.mark.parametrize("hours", [1, 5, 30])
def test_day_ahead_from_a_few_hours_admits_its_doubt(day_ahead, hours):
    load = np.hstack([office(4)[start : start + 12 * (hours + 24)] for start in range(0, DAY, 12)])
    found, actual = day_ahead(load * noise(load.shape, 0.1))
    assert (np.diff(found, prepend=0) >= 0).all()
    assert coverage(found, actual) > 0.5


def test_day_ahead_of_idle_flat_and_unknown_series(day_ahead):
    found, _ = day_ahead(np.tile([0, 5e6, np.nan], (10 * DAY, 1)))
    assert (found[:, 0] == 0).all()
    np.testing.assert_allclose(found[:, 1], 5e6, rtol=0.01)
    assert np.isnan(found[:, 2]).all()
