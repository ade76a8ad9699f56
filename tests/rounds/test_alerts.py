import pytest

from schemas.times import iso
from tests.rounds.rig import M, Rig, channel, route
from tests.series.driver import T0

RAISED, FELL = "overload_expected", "load_fell"


@pytest.fixture
def rig():
    return Rig(channel("a", "b", 100 * M))


def carry(rig, *percents):
    for percent in percents:
        rig.round(a=percent * M, b=percent * M)
    return rig.alerts("a")


def test_alert_names_the_link_and_the_time(rig):
    assert carry(rig, 89) == []
    assert carry(rig, 95) == [RAISED]
    expected = {"state": "raised", "peer": "b", "load": 0.95, "expected_at": iso(T0 + 600)}
    assert expected.items() <= rig.topics["alerts"][0].items()


def test_load_that_hovers_at_the_threshold_raises_once(rig):
    assert carry(rig, *[91, 89, 76] * 4) == [RAISED]


def test_alert_clears_after_three_calm_rounds_in_a_row(rig):
    assert carry(rig, 95, 10, 10, 80, 10, 10) == [RAISED]
    assert carry(rig, 10) == [RAISED, FELL]
    assert carry(rig, 95) == [RAISED, FELL, RAISED]


def test_round_sent_again_is_not_one_more_calm_round(rig):
    carry(rig, 95, 10)
    for _ in range(3):
        rig.publish()
    assert rig.alerts("a") == [RAISED]


def test_restart_neither_repeats_an_alert_nor_leaves_it_hanging(rig):
    for percent in (95, 95, 10, 10, 10):
        carry(rig, percent)
        rig.restart()
    assert rig.alerts("a") == [RAISED, FELL]


def test_alert_clears_when_its_router_goes_offline(rig):
    carry(rig, 95)
    for _ in range(13):
        rig.round(b=M)
    assert rig.alerts("a")[0] == RAISED
    assert rig.topics["alerts"][-1]["state"] == "cleared"
    assert not rig.status.latest["default"].alerts


def test_alert_clears_when_its_link_goes_down(rig):
    carry(rig, 95)
    rig.add([route("a", [], at_s=300), route("b", [], at_s=300)])
    assert carry(rig, 95) == [RAISED, "capacity_unknown"]


@pytest.mark.parametrize(
    ("graph", "source"),
    [(channel("a", "b"), "default"), (route("a", [{"node_id": "b", "quality": 0.9}]), "quality")],
)
def test_guessed_capacity_never_raises(graph, source):
    rig = Rig(graph)
    found = rig.round(a=90_000 * M, b=90_000 * M)["a"]
    assert (found["capacity_source"], found["overload_probability"][0]) == (source, 1)
    assert rig.alerts() == []


def test_guessed_link_does_not_hide_a_known_one_that_fills():
    rig = Rig(channel("hub", "guessed"), channel("hub", "known", 100 * M))
    rig.round(hub=9_095 * M, guessed=9_000 * M, known=95 * M)
    raised = {each["node_id"]: each["peer"] for each in rig.topics["alerts"]}
    assert raised == {"hub": "known", "known": "hub"}


@pytest.mark.parametrize(
    "rates",
    [{"a": 500 * M, "b": 0}, {"a": 500 * M, "b": M}, {"a": {"mesh0": 0, "wan": 500 * M}, "b": 500 * M}],
)
def test_traffic_that_is_not_on_the_link_raises_nothing(rig, rates):
    assert max(rig.round(**rates)["a"]["overload_probability"]) < 0.01
    assert rig.alerts() == []


def test_neighbour_going_offline_does_not_put_the_uplink_traffic_on_its_link(rig):
    rig.round(a=500 * M, b=M)
    for _ in range(14):
        found = rig.round(a=500 * M)
    assert found["b"]["status"] == "offline"
    assert rig.alerts() == []
