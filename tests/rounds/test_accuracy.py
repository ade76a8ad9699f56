import numpy as np
import pytest

from streams.rounds.fallback import JUDGED_WINDOWS, RECOVERY_WINDOWS
from tests.rounds.rig import M, Rig, Scaled


def scores(rig, node=None):
    return rig.status.latest["default"].accuracy(node)


def play(rig, rounds):
    """Steady traffic, on which last value is perfect. Return the last marker."""
    for _ in range(rounds):
        rig.round(a=10 * M, b=30 * M)
    return rig.topics["rounds"][-1]


@pytest.fixture
def condemned():
    rig = Rig(model=Scaled(2))
    assert "fallback" not in play(rig, JUDGED_WINDOWS)
    play(rig, 3)
    return rig


def test_errors_are_kept_for_each_router_and_the_mesh():
    rig = Rig(model=Scaled(1.1))
    play(rig, 2)
    assert scores(rig)["model_mae_bps"] is None
    play(rig, 10)
    assert scores(rig, 0) == pytest.approx(
        {"model_mae_bps": M, "last_value_mae_bps": 0, "mean_bps": 10 * M}, rel=1e-4
    )
    assert scores(rig, 1)["model_mae_bps"] == pytest.approx(3 * M, rel=1e-4)
    assert scores(rig)["model_mae_bps"] == pytest.approx(2 * M, rel=1e-4)


def test_last_value_is_the_one_known_at_the_origin():
    rig = Rig(model=Scaled(2))
    for bps in (10 * M, 17 * M, 99 * M):
        rig.round(a=bps)
    assert scores(rig) == pytest.approx(
        {"model_mae_bps": 3 * M, "last_value_mae_bps": 7 * M, "mean_bps": 17 * M}
    )


def test_interpolated_window_is_not_scored():
    rig = Rig()
    rig.round(a=M, b=M)
    rig.round(b=M)
    rig.round(a=9 * M, b=M)
    assert (scores(rig, 0)["model_mae_bps"], scores(rig, 1)["model_mae_bps"]) == (None, 0)


def test_model_that_is_long_worse_gives_way_to_a_labelled_last_value(condemned, caplog):
    found = condemned.round(a=10 * M, b=30 * M)["a"]
    assert (found["model"], found["fallback"]) == ("last-value", "inaccurate")
    assert found["total"]["p50"] == [10 * M] * 12
    assert condemned.topics["rounds"][-1]["fallback"] == "inaccurate"
    assert "worse than last value" in caplog.get_records("setup")[0].message


def test_short_bad_spell_is_forgiven():
    model = Scaled()
    rig = Rig(model=model)
    for model.factor, rounds in ((1, JUDGED_WINDOWS), (50, 6), (1, JUDGED_WINDOWS)):
        play(rig, rounds)
    assert rig.status.fallback_rounds == 0


def test_small_error_on_flat_traffic_is_no_cause_to_fall_back():
    assert "fallback" not in play(Rig(model=Scaled(1.02)), JUDGED_WINDOWS + 10)


def test_model_returns_once_it_does_well_again(condemned):
    condemned.models.current.factor = 1
    assert "fallback" in play(condemned, RECOVERY_WINDOWS // 2)
    assert play(condemned, 2 * RECOVERY_WINDOWS)["model"] == "scaled"


def test_new_model_starts_with_a_clean_record(condemned):
    condemned.models.candidate = Scaled(1, "better")
    assert play(condemned, 1)["model"] == "better"
    assert scores(condemned)["model_mae_bps"] is None


def test_scores_and_verdict_outlast_restarts(condemned):
    restarted = Rig(model=Scaled(2))
    while restarted.window < condemned.window:
        play(restarted, 1)
        restarted.restart()
    assert restarted.topics["rounds"] == condemned.topics["rounds"]
    assert scores(restarted) == scores(condemned)


class Misjudging(Scaled):
    """Has a factor for each router."""

    def forecast(self, context):
        factors = np.array([self.factor.get(name, 1) for name in context.node_ids], np.float32)
        return Scaled().forecast(context) * factors[:, None, None]


@pytest.mark.parametrize("others", ["a", "abcde"])
def test_one_huge_router_cannot_condemn_the_model(others):
    rig = Rig(model=Misjudging({"huge": 3}))
    for _ in range(JUDGED_WINDOWS + 10):
        rig.round(huge=1e13, **dict.fromkeys(others, M))
    assert rig.status.fallback_rounds == 0


def test_one_huge_router_cannot_save_the_model_and_nor_can_idle_ones():
    rig = Rig(model=Misjudging({"a": 3, "b": 3}))
    for _ in range(JUDGED_WINDOWS + 3):
        rig.round(huge=1e13, a=M, b=M, idle=0, unused=0, spare=0)
    assert rig.topics["rounds"][-1]["fallback"] == "inaccurate"


@pytest.mark.parametrize(("factors", "taken"), [({"huge": 9}, "new"), ({"a": 9, "b": 9}, "scaled")])
def test_one_huge_router_does_not_decide_on_a_new_model(factors, taken):
    rig = Rig()
    rig.models.candidate = Misjudging(factors, "new")
    assert rig.round(huge=1e13, a=M, b=M)["a"]["model"] == taken
