import numpy as np
import pytest

from models.errors import ModelError
from models.naive import LastValue
from streams.rounds.round import forecast_round
from tests.series.driver import T0, Live, batches, rate, replay, steady
from tests.support.graphs import links_of

DAY_S = 86_400


def polls(start_s, stop_s, node_ids="abc", **options):
    records = [
        record for node_id in node_ids for record in steady(start_s, stop_s, node_id=node_id, **options)
    ]
    return sorted(records, key=lambda record: record["timestamp"])


def statuses(live):
    routers = forecast_round(live.mesh, T0 + live.origins[-1] * 300, LastValue()).routers
    return dict(zip(routers.node_id, routers.status, strict=True))


@pytest.fixture
def live():
    """Three routers, whose round for window 30 has gone out."""
    live = Live(grace_s=60)
    assert live.feed(polls(0, 9000)) == 30
    return live


def test_a_router_silent_for_the_whole_history_is_forgotten_with_its_links(live):
    live.send([{"kind": "channel", "source": "a", "target": target, "timestamp": T0} for target in "bc"])
    for day in range(15):
        assert live.forgotten == []
        live.feed(polls(9300 + day * DAY_S, 9000 + (day + 1) * DAY_S, "ab"))
    assert (live.forgotten, list(links_of(live.mesh.links))) == (["c"], [("a", "b")])


def test_memory_and_saved_state_level_off_over_a_hundred_days_of_churn(monkeypatch):
    # A day passes in two seconds here.
    for module in ("streams.series.builder", "streams.rounds.mesh"):
        monkeypatch.setattr(f"{module}.HOLD_MS", 1_000)
    live, sizes = Live(), []
    for day in range(105):
        node_ids = [f"router-{number:03}" for number in range(day, day + 6)]
        links = [
            {"kind": "channel", "source": node_ids[0], "target": one, "timestamp": T0} for one in node_ids[1:]
        ]
        live.feed(links + polls(day * DAY_S, (day + 1) * DAY_S - 1800, node_ids, every_s=1800))
        live.published.clear()
        live.save()
        traffic = live.mesh.traffic
        held = sum(page.cells.nbytes for page in traffic.history.windows.values()), len(traffic.builder.log)
        sizes.append([sum(map(len, live.blocks.values())), *held, len(live.mesh.links.names)])
    assert len(live.forgotten) > 40
    assert (np.max(sizes[-10:], axis=0) <= 1.02 * np.max(sizes[:-10], axis=0)).all()


def test_a_model_sees_nothing_from_the_origin_on():
    def seen(later_bps, origin_s):
        records = [rate(at, 1e6) for at in range(0, 3000, 300)] + [rate(3900, later_bps)]
        mesh = replay(batches(records), 300, origin_s=origin_s)["default"]
        return mesh.context(T0 + 3600).read(np.arange(1, 13), slice(None))[0]

    np.testing.assert_array_equal(seen(1, None), seen(9e9, None))
    np.testing.assert_array_equal(seen(1, None), seen(9e9, T0 + 3600))


def test_numbers_that_are_not_finite_never_leave_the_core(live):
    class Broken:
        name = "broken"

        def forecast(self, context):
            return LastValue().forecast(context) + np.inf

    with pytest.raises(ModelError, match="not finite"):
        forecast_round(live.mesh, T0 + 9000, Broken())
