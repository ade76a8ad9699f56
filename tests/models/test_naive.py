from dataclasses import replace

import numpy as np

from models.metrics import router_sums, scores
from models.naive import LastValue, SameTimeYesterday


def test_last_value_looks_past_a_gap(panel_of):
    found = LastValue().forecast(panel_of([[1], [7], [np.nan]]).context(3))
    assert (found[:, 0, 0, 1] == 7).all()
    assert (np.diff(found[:, 0, 0]) > 0).all()


def test_last_value_intervals_are_honest_on_noise(panel_of):
    load = np.random.default_rng(0).normal(100, 5, (72, 2100))
    found = scores(
        router_sums(LastValue().forecast(panel_of(load).context(60))[:, :, 0], load[60:], load[59])
    )
    assert 0.77 < found.coverage < 0.83
    assert found.above_p99 < 0.025


def test_same_time_yesterday_falls_back_on_the_last_value(panel_of):
    load = np.arange(300.0)[:, None]
    load[13] = np.nan
    found = SameTimeYesterday().forecast(panel_of(load).context(300))
    assert found[:3, 0, 0, 1].tolist() == [12, 299, 14]


def test_day_ahead_has_24_steps_of_whole_hours_peaks(panel_of, bundled):
    load = np.arange(3 * 288.0)[:, None]
    load[20] = np.nan
    peaks = replace(panel_of(load), start_s=3000).peaks()
    assert (peaks.start_s, peaks.window_s) == (3600, 3600)
    assert peaks.values[:3, 0, 0].tolist() == [13, 25, 37]
    assert peaks.observed[:3, 0].tolist() == [True, False, True]
    last, yesterday, learnt = (
        each.forecast(peaks.context(48))[:, 0, 0, 1] for each in (LastValue(), SameTimeYesterday(), bundled)
    )
    assert last.tolist() == [13 + 12 * 47] * 24
    assert yesterday.tolist() == [13 + 12 * hour for hour in range(24, 48)]
    assert np.isfinite(learnt).sum() == 24


def test_last_value_is_not_misled_by_the_smoothness_between_hourly_polls(panel_of):
    polls = np.random.default_rng(0).normal(100, 5, (7, 2100))
    panel = panel_of(np.transpose([np.interp(np.arange(72), 12 * np.arange(7), each) for each in polls.T]))
    panel.observed[np.arange(72) % 12 > 0], panel.values[61:] = False, np.nan
    found = LastValue().forecast(panel.context(72))[0, :, 0]
    assert ((found[:, 0] < polls[6]) & (polls[6] < found[:, 2])).mean() > 0.6
