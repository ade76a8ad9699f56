import threading

import pytest

from models.context import DAY
from schemas.outputs import DayAhead
from schemas.times import iso
from streams.runtime import rounds
from tests.rounds.rig import M, Rig, Scaled, channel
from tests.series.driver import T0


def hour(rig, bps):
    """One more hour, whose busiest window has `bps`, and the round after it."""
    for window in range(12):
        rig.measure(a=bps if window == 5 else M, b=bps if window == 5 else M)
    rig.publish()


def test_day_goes_out_at_the_first_round_and_then_once_an_hour():
    rig = Rig(channel("a", "b", 100 * M), has_days=True)
    for _ in range(15):
        rig.measure(a=7 * M, b=7 * M)
    for _ in range(11):
        rig.round(a=M, b=M)
        rig.publish()
    records = [DayAhead.model_validate(each) for each in rig.topics["day-ahead"]]
    assert [(iso(each.origin.timestamp()), each.node_id, each.source) for each in records] == [
        (iso(T0 + 3600 * hours), *names)
        for hours in (1, 2)
        for names in [("a", None), ("b", None), (None, "a")]
    ]
    assert [(each.total.p50, each.records) for each in records] == [([7 * M] * 24, 3)] * 6
    assert rig.status.latest["default"].day.origin_s == T0 + 7200


def test_day_is_scored_against_each_hours_peak_beside_the_day_before():
    rig = Rig(model=Scaled(1.5), has_days=True)
    for _ in range(23 * 12):
        rig.measure(a=4 * M, b=4 * M)
    for _ in range(4):
        hour(rig, 10 * M)
        rig.restart()
    expected = {"model_mae_bps": 5 * M, "yesterday_mae_bps": 6 * M, "mean_bps": 10 * M}
    assert rig.status.latest["default"].accuracy(horizon=DAY) == pytest.approx(expected)


def test_model_that_fails_on_the_day_leaves_the_hour_alone():
    class HourOnly(Scaled):
        def forecast(self, context):
            assert context.horizon != DAY
            return super().forecast(context)

    rig = Rig(model=HourOnly(), has_days=True)
    hour(rig, M)
    assert "fallback" not in rig.topics["rounds"][0]
    assert {each["fallback"] for each in rig.topics["day-ahead"]} == {"failed"}


def test_rounds_go_on_while_a_slow_day_ahead_is_worked_out(monkeypatch):
    class SlowDay(Scaled):
        def forecast(self, context):
            assert context.horizon != DAY or may_end.wait(60)
            return super().forecast(context)

    monkeypatch.setattr(rounds, "DAY_PATIENCE_S", 0)
    rig, may_end = Rig(model=SlowDay(), has_days=True), threading.Event()
    hour(rig, 7 * M)
    rig.round(a=M, b=M)
    assert (len(rig.topics["rounds"]), rig.topics["day-ahead"]) == (2, [])
    may_end.set()
    rig.rounds.days["default"].work.result(60)
    rig.round(a=M, b=M)
    assert [(each["total"]["p50"][0], each["revision"]) for each in rig.topics["day-ahead"]] == [
        (7 * M, 1)
    ] * 2
