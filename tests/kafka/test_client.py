import asyncio
import json
import random
import subprocess
import sys
from contextlib import closing

import pytest

from schemas.times import iso
from streams.client import rounds
from streams.errors import MeshcastError
from streams.runtime.kafka.assembly import Assembly
from streams.runtime.kafka.connection import consumer_of

START_S = 1_700_000_100


def round_records(step, revision, nodes="abc", level=1e6, mesh="default", links=()):
    """The routers' records, the links', then the marker."""
    shared = {"schema": 1, "mesh": mesh, "origin": iso(START_S + 300 * step), "window_s": 300}
    shared |= {"revision": revision, "model": "test"}
    total = dict.fromkeys(("p10", "p50", "p90", "p99"), [level] * 12)
    predictions = [{**shared, "node_id": node, "status": "ok", "total": total} for node in nodes]
    known = {"basis": "measured", "capacity_bps": 1e7, "capacity_source": "configured"}
    on_links = [{**shared, "source": a, "target": b, "total": total, **known} for a, b in links]
    return [*predictions, *on_links, {**shared, "routers": len(nodes), "links": len(links)}]


def assembled(records):
    assembly = Assembly()
    return [whole for record in records for whole in assembly.add(json.dumps(record).encode())]


def publish(pipeline, records):
    for record in records:
        if "node_id" in record:
            pipeline.send("predictions.latest", [record], key=f"{record['mesh']}/{record['node_id']}")
        elif "source" in record:
            pipeline.send("links", [record], key=f"{record['mesh']}/{record['source']}/{record['target']}")
        else:
            pipeline.send("rounds", [record], key=record["mesh"])


@pytest.mark.parametrize("seed", range(5))
def test_round_comes_once_and_whole_in_any_order(seed):
    records = round_records(0, 1, links=["ab", "bc"]) * 2
    random.Random(seed).shuffle(records)
    (whole,) = assembled(records)
    assert (list(whole.predictions), list(whole.links)) == (["a", "b", "c"], [("a", "b"), ("b", "c")])
    assert whole.links["b", "a"].source == "a"
    assert ("a", "c") not in whole.links


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        pytest.param([(0, 900), (1, 1), (2, 2)], [900, 1, 2], id="revisions start again"),
        pytest.param([(0, 900), (0, 1), (0, 2)], [900, 2], id="and the origin stays"),
        pytest.param([(300, 1), (0, 2), (1, 3)], [1, 2, 3], id="the origin moves a day back"),
        pytest.param([(9, 1), (0, 2), (1, 3), (2, 4)], [1, 3, 4], id="or some minutes"),
        pytest.param([(9, 1), (5, 60_000)], [1, 60_000], id="a fresh state replays a little less"),
        pytest.param([(1, 900), (1, 5), (2, 901), (1, 6)], [900, 901], id="a replaced worker wakes"),
    ],
)
def test_client_follows_a_mesh_that_starts_again(sent, expected):
    records = [each for step, revision in sent for each in round_records(step, revision, level=revision)]
    assert [whole.revision for whole in assembled(records)] == expected


def test_cold_start_after_revisions_have_started_again_gives_the_last_round(pipeline):
    pipeline.create_topics()
    publish(pipeline, round_records(5, 900) + round_records(0, 1, links=["ab"]))
    whole = next(rounds(pipeline.settings(), timeout_s=60))
    assert (whole.revision, len(whole.links)) == (1, 1)


def test_client_of_a_worker_without_links_gets_them_once_that_is_upgraded(pipeline, real_broker):
    for name in ("rounds", "predictions.latest"):
        pipeline.create_by_hand(name)
    publish(pipeline, round_records(0, 1))
    with closing(rounds(pipeline.settings(), timeout_s=60)) as source:
        assert next(source).links == {}
        pipeline.create_topics()
        publish(pipeline, round_records(1, 2, links=["ab"]))
        assert list(next(source).links) == [("a", "b")]


def test_day_ahead_comes_whole_and_only_the_newest_at_the_start(pipeline):
    def day(hour):
        shared = {"schema": 1, "mesh": "default", "origin": iso(3600 * hour), "window_s": 300, "records": 3}
        names = [{"node_id": "a", "model": "test"}, {"node_id": "b"}, {"source": "a", "target": "b"}]
        return [shared | name | {"revision": hour} for name in names]

    pipeline.create_topics()
    pipeline.send("day-ahead", day(1) + day(2) + day(3)[:2], key="any")
    with closing(rounds(pipeline.settings(), horizon="day", timeout_s=60)) as source:
        assert next(source).revision == 2
        pipeline.send("day-ahead", day(3)[2:], key="any")
        whole = next(source)
    assert (whole.revision, list(whole.predictions), list(whole.links)) == (3, ["a", "b"], [("a", "b")])


def test_predictions_of_an_interrupted_attempt_do_not_complete_its_repeat():
    assert assembled(round_records(0, 1)[:2] + round_records(0, 2)[2:]) == []


def test_repeat_after_a_crash_is_dropped_but_a_correction_is_not():
    records = round_records(1, 1) + round_records(0, 2) + round_records(1, 3) + round_records(1, 4, level=2.0)
    assert [whole.revision for whole in assembled(records)] == [1, 4]


@pytest.mark.parametrize("value", [None, b"", b"\xff", b"[]", b'{"a":' * 100_000])
def test_tombstones_and_foreign_messages_are_passed_over(value):
    assert list(Assembly().add(value)) == []


def test_newer_schema_is_refused():
    with pytest.raises(MeshcastError, match="upgrade"):
        assembled([{**round_records(0, 1)[0], "schema": 2}])


def test_cold_start_gives_the_latest_complete_round_and_then_the_next(pipeline):
    pipeline.create_topics()
    unfinished = round_records(2, 3)
    publish(pipeline, round_records(0, 1) + round_records(1, 2) + unfinished[:2])
    publish(pipeline, round_records(5, 9, mesh="other"))
    source = rounds(pipeline.settings(), mesh="default", timeout_s=60)
    assert next(source).revision == 2
    publish(pipeline, unfinished[2:])
    assert next(source).revision == 3
    source.close()


def test_cancellation_that_comes_while_a_consumer_stops_is_not_lost(pipeline):
    async def cancelled_while_stopping():
        async with consumer_of(pipeline.settings()):
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled_while_stopping())


def test_waiting_too_long_raises(pipeline):
    with pytest.raises(TimeoutError, match="No round"):
        next(rounds(pipeline.settings(), timeout_s=0.3))


def test_program_that_takes_one_round_exits_cleanly_without_torch_or_faust(pipeline):
    pipeline.create_topics()
    publish(pipeline, round_records(0, 1))
    program = (
        "import sys; from streams.client import rounds; source = rounds();"
        "print(len(next(source).predictions), {'torch', 'faust'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=pipeline.environment(),
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "3 set()\n", "")


def test_watch_prints_the_records_as_published(pipeline):
    pipeline.create_topics()
    records = round_records(0, 1)
    publish(pipeline, records)
    done = pipeline.run("watch", "--json", "--rounds", 1)
    assert [json.loads(line) for line in done.stdout.splitlines()] == records[:-1]


def test_watch_shows_router_names_as_text(pipeline):
    pipeline.create_topics()
    publish(pipeline, round_records(0, 1, nodes=["[red]a[/b]", "b\x1b[2J"]))
    shown = pipeline.run("watch", "--rounds", 1).stdout
    assert "2 routers" in shown
    assert "[red]a[/b]" in shown
    assert "\x1b" not in shown
