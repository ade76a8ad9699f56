"""Links, the day ahead and what-ifs over HTTP, on the mesh that is drawn in town.py."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from threading import Event
from urllib.parse import urlencode

import pytest

from schemas.outputs import DayAhead, LinkPrediction
from streams.rounds.round import Round
from streams.web import what_if
from tests.links.field import M, channel, route
from tests.support.pipeline import wait_for
from tests.web.site import HOSTILE, fetch, samples
from tests.web.town import star


def ask(workers, view, **query):
    return fetch(workers, f"/api/{view}?{urlencode(query, doseq=True)}")


def mbps(answer):
    known = (each for each in answer["links"] if "total" in each)
    return {f"{each['source']}-{each['target']}": round(each["total"]["p50"][0] / M) for each in known}


@pytest.mark.parametrize(("horizon", "record"), [("hour", LinkPrediction), ("day", DayAhead)])
@pytest.mark.parametrize(
    ("changes", "loads", "cut_off"),
    [
        ({}, {"gw-hill": 40, "gw-mill": 4, "hill-mill": 0, "farm-hill": 8}, []),
        ({"fail_link": ["hill", "gw"]}, {"gw-mill": 44, "hill-mill": 40, "farm-hill": 8}, []),
        ({"fail_link": ["hill", "gw", "hill", "mill"]}, {"gw-mill": 4}, ["farm", "hill"]),
        ({"fail_router": "hill"}, {"gw-mill": 4}, ["farm"]),
        (
            {"route": ["mill", "hill"], "fail_router": "farm"},
            {"gw-hill": 36, "gw-mill": 0, "hill-mill": 4},
            [],
        ),
    ],
)
def test_what_if_gives_the_true_loads(workers, horizon, record, changes, loads, cut_off):
    workers.start()
    _, answer = ask(workers, "what-if", horizon=horizon, **changes)
    assert loads.items() <= mbps(answer).items()
    assert ("gw-hill" in mbps(answer), answer["cut_off"]) == ("gw-hill" in loads, cut_off)
    for each in answer["links"]:
        record.model_validate(each, extra="forbid")


def test_links_come_in_pages_and_a_what_if_can_list_only_the_changed(workers):
    workers.start()
    pages = [ask(workers, "links", limit=3, offset=offset)[1] for offset in (0, 3, 9)]
    assert [(len(each["links"]), each["next_offset"]) for each in pages] == [(3, 3), (2, None), (0, None)]
    changed = ask(workers, "what-if", fail_link=["gw", "hill"], changed="true")[1]
    assert mbps(changed) == {"gw-mill": 44, "hill-mill": 40}


def test_link_has_its_history_by_direction_and_a_router_its_day(workers):
    workers.start()
    _, link = ask(workers, "link", source="hill", target="gw")
    newest = [link["history"][f"{name}_bps"][-1] for name in ("total", "forward", "reverse")]
    assert (newest, link["duplex"]) == (pytest.approx([40 * M, 30 * M, 10 * M]), True)
    _, router = ask(workers, "router", node_id="farm", horizon="day")
    assert router["history"]["total_bps"][-3:] == [None, 8 * M, 8 * M]
    assert router["prediction"]["total"]["p50"] == [8 * M] * 24


def test_map_keeps_the_links_that_saturate_next(workers):
    workers.start()
    first = ask(workers, "map")[1]["saturates_next"][0]
    assert {"node_id": "hill", "peer": "gw", "load": 0.6, "full_in_s": None}.items() <= first.items()


@pytest.mark.parametrize("silent_rounds", [0, 14])
@pytest.mark.parametrize(
    "graph",
    [[], channel("a", "b"), [route("a", ["b"], "b"), route("b", ["a"], "a")], channel("x", "y", M)],
    ids=["no links", "no routes or capacity", "a loop", "links of others"],
)
def test_every_view_answers_for_a_mesh_with_little_to_go_on(workers, graph, silent_rounds):
    worker = workers.start(graph=graph, rates={"a": M, "b": 0})
    for _ in range(silent_rounds):
        workers.elsewhere(worker.next_round, without=["a", "b"])
    for horizon, view in product(["hour", "day"], ["forecasts", "links", "map", "router", "alerts"]):
        assert ask(workers, view, horizon=horizon, node_id="a")[0] == 200
        for link in ask(workers, "links", horizon=horizon)[1]["links"]:
            ends = {"source": link["source"], "target": link["target"]}
            assert ask(workers, "link", horizon=horizon, **ends)[1]["prediction"] == link
            assert ask(workers, view, horizon=horizon, node_id="a", fail_link=[*ends.values()])[0] == 200
    assert any(each.name == "meshcast_routers" for each in samples(workers))


def test_names_may_hold_any_character(workers):
    names = [HOSTILE, "a/b,c&d=e+f #;", "Mühle 日本", " padded"]
    workers.start(graph=star(names), rates=dict.fromkeys(names, M))
    _, answer = ask(workers, "what-if", fail_link=[names[0], "hub", "hub", names[1]], fail_router=names[2])
    assert answer["cut_off"] == sorted(names[:2])
    assert len(answer["links"]) == 1


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ({"fail_link": "gw"}, "twice"),
        ({"route": "gw"}, "twice"),
        ({"fail_router": "nobody"}, "nobody"),
        ({"fail_link": ["gw", "farm"]}, "farm"),
        ({"route": ["hill", "farm"]}, "loop"),
        ({"fail_links": ["gw", "hill"]}, "fail_links"),
        ({"fail_router": ["farm"] * 101}, "100 changes"),
        ({"horizon": "week"}, "horizon"),
    ],
)
def test_impossible_what_if_is_refused_with_its_cause(workers, query, named):
    workers.start()
    status, body = ask(workers, "what-if", **query)
    assert status == 400
    assert named in body["error"]


def test_what_ifs_stop_at_their_share_of_the_time_and_resume(workers, monkeypatch):
    clock = type("Clock", (), {"now_s": time.monotonic(), "monotonic": lambda self: self.now_s})()
    work_out = Round.what_if

    def slowly(*arguments):
        clock.now_s += 8
        return work_out(*arguments)

    monkeypatch.setattr(what_if, "time", clock)
    monkeypatch.setattr(Round, "what_if", slowly)
    workers.start()
    # Of 10 s in hand, the first leaves 2, the second -4, and the 8 s that it took bring back only 2.
    statuses = [ask(workers, "what-if", fail_router=name)[0] for name in ("farm", "hill", "mill", "farm")]
    assert statuses == [200, 200, 429, 200]
    assert ask(workers, "links")[0] == 200
    clock.now_s += 9
    assert ask(workers, "what-if", fail_router="mill")[0] == 200


def test_rounds_and_other_questions_go_on_while_what_ifs_wait(workers, monkeypatch):
    release, work_out = Event(), Round.what_if
    monkeypatch.setattr(Round, "what_if", lambda *arguments: release.wait() and work_out(*arguments))
    worker = workers.start()
    responder = worker.relay.responder
    with ThreadPoolExecutor(what_if.MAX_WAITING) as pool:
        try:
            held = [
                pool.submit(ask, workers, "what-if", fail_router="farm") for _ in range(what_if.MAX_WAITING)
            ]
            wait_for(lambda: responder.what_ifs.waiting == what_if.MAX_WAITING)
            assert ask(workers, "what-if", fail_router="mill")[0] == 429
            assert not responder.owner.busy.locked()
            workers.elsewhere(worker.next_round)
            assert ask(workers, "links")[1]["revision"] == 2
        finally:
            release.set()
    assert {each.result()[0] for each in held} == {200}
