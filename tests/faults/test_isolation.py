"""No message, mesh or topic stops the others. Every router here reports a rate that the test knows."""

import json
import os
from contextlib import closing

import psutil
import pytest

from schemas.limits import MAX_BATCH_BYTES
from schemas.times import iso
from streams.client import rounds
from streams.runtime.partition import Partition
from streams.runtime.status import WorkerStatus
from streams.settings import Settings
from tests.faults.rig import order, start_rigged
from tests.faults.story import ORIGIN_S
from tests.released import stored
from tests.support.pipeline import Pipeline

SMALL_LIMIT = 20_000


def rates(mesh, node_ids=("a",), first=-24, last=0, bps=1e6):
    return [
        {"mesh": mesh, "node_id": node_id, "timestamp": ORIGIN_S + 300 * step, "bps": bps}
        for node_id in node_ids
        for step in range(first, last + 1)
    ]


def totals(pipeline, mesh):
    """By router, the rates of its windows before the origin."""
    found = {}
    for each in sorted(pipeline.read("windows"), key=lambda each: each["revision"]):
        if each["mesh"] == mesh and each["start"] < iso(ORIGIN_S):
            found.setdefault(each["node_id"], {})[each["start"]] = each["total_bps"]
    return {node_id: list(by_start.values()) for node_id, by_start in found.items()}


@pytest.fixture(scope="module")
def cramped(broker, tmp_path_factory):
    """One worker on one partition, whose topics were made by hand and take small messages only."""
    with closing(Pipeline(broker, tmp_path_factory.mktemp("cramped"))) as pipeline:
        for name in ("batches", "state-changelog", "graph-changelog", "windows", "topology", "predictions"):
            pipeline.create_by_hand(name, max_message_bytes=SMALL_LIMIT)
        pipeline.create_topics(partitions=1)
        start_rigged(pipeline)
        yield pipeline


def test_windows_batches_and_state_are_cut_to_fit_their_topics(cramped):
    node_ids = [os.urandom(100).hex() for _ in range(200)]
    cramped.send("traffic", [rates("wide", node_ids)])
    assert cramped.wait_for_round(iso(ORIGIN_S), "wide")["routers"] == len(node_ids)
    cramped.wait_until_committed()
    assert totals(cramped, "wide") == {node_id: [1e6] * 24 for node_id in node_ids}
    assert cramped.workers[0].problems() == ""


def test_aborted_transaction_is_no_traffic_and_an_open_one_holds_up_no_round(cramped):
    producer = cramped.producer(transactional_id=cramped.prefix)
    producer.init_transactions(60)
    for node_id in ("aborted", "committed", "aborted-too", "open"):
        producer.begin_transaction()
        producer.produce(cramped.topic("traffic"), json.dumps(rates("careful", [node_id])))
        producer.flush()
        if node_id != "open":
            (producer.commit_transaction if node_id == "committed" else producer.abort_transaction)()
    cramped.wait_for_round(iso(ORIGIN_S), "careful")
    producer.abort_transaction()
    cramped.send("traffic", [rates("careful", ["after"])])
    cramped.wait_for(lambda: "after" in totals(cramped, "careful"))
    assert list(totals(cramped, "careful")) == ["committed", "after"]


def test_messages_that_compress_very_well_are_unpacked_a_few_at_a_time(cramped):
    cramped.send("traffic", [rates("before")])
    cramped.wait_for_round(iso(ORIGIN_S), "before")
    worker = psutil.Process(cramped.workers[0].process.pid)
    resident = [worker.memory_info().rss]
    padding, count = b" " * 7_000_000, 100
    producer = cramped.producer(compression_type="zstd", message_max_bytes=8_000_000)
    # The worker must find them all waiting.
    worker.suspend()
    for record in rates("padded", first=1 - count):
        producer.produce(cramped.topic("traffic"), json.dumps(record).encode()[:-1] + padding + b"}")
        producer.poll(0)
    producer.flush()
    worker.resume()

    def is_done():
        resident.append(worker.memory_info().rss)
        return totals(cramped, "padded") == {"a": [1e6] * (count - 1)}

    cramped.wait_for(is_done)
    assert max(resident) - resident[0] < count * len(padding) / 2


def test_batch_that_unpacks_past_the_limit_is_a_dead_letter(cramped):
    huge = 2 * MAX_BATCH_BYTES
    producer = cramped.producer(compression_type="zstd", message_max_bytes=huge, batch_size=huge)
    producer.produce(cramped.topic("routes"), b" " * (MAX_BATCH_BYTES + 1))
    producer.flush()
    cramped.wait_for(lambda: cramped.read("dead-letters"))
    (letter,) = cramped.read("dead-letters")
    assert (letter["code"], letter["topic"], letter["offset"]) == (
        "batch_too_large",
        cramped.topic("routes"),
        0,
    )


def test_hub_and_long_list_are_laid_out_to_fit_small_topics_and_rounds_go_on(cramped):
    names = [os.urandom(100).hex() for _ in range(400)]
    route = {"kind": "route", "mesh": "star", "timestamp": ORIGIN_S}
    cramped.send_records([route | {"node_id": "listing-all", "neighbors": names}])
    # Each of these is small, but the hub would be the source of all their links on `topology`.
    cramped.send_records(route | {"node_id": name, "neighbors": ["!hub"]} for name in names)
    cramped.send("traffic", [rates("star"), rates("unrelated")])
    for mesh in ("star", "unrelated"):
        cramped.wait_for_round(iso(ORIGIN_S), mesh)

    def published():
        graphs = {
            each["router_id"]: each for each in cramped.read("topology") if each and each["mesh"] == "star"
        }
        return {
            frozenset((link["source"], link["target"])) for each in graphs.values() for link in each["links"]
        }

    expected = {frozenset((hub, name)) for hub in ("!hub", "listing-all") for name in names}
    cramped.wait_for(lambda: published() == expected)
    assert not [each for each in cramped.read("dead-letters") if each.get("mesh") == "star"]


def test_mesh_that_raises_at_any_stage_is_named_and_stops_no_other(cramped):
    (worker,) = cramped.workers
    order(worker, "mesh-faults", "on")
    faulty = [f"fails-to-{stage}" for stage in ("add", "step", "publish", "save")]
    cramped.send("traffic", [rates(mesh) for mesh in (*faulty, "sound")])
    cramped.wait_for(lambda: all(repr(mesh) in worker.problems() for mesh in faulty))
    cramped.send("traffic", [rates("sound", first=1, last=1)])
    cramped.wait_for_round(iso(ORIGIN_S + 300), "sound")
    refused = [each for each in cramped.read("dead-letters") if each["code"] == "mesh_failed"]
    assert [each["mesh"] for each in refused] == ["fails-to-add"] * 25
    assert cramped.uncommitted("batches"), "a restart must read again what could not be saved"


def test_mesh_with_damaged_state_is_named_and_the_others_are_restored():
    tables, status = stored.tables(), WorkerStatus()
    for key, value in tables[0].data.items():
        if b"gateway" in value and b"wlan0" in value:
            tables[0].data[key] = b"damaged"
    partitions = [Partition(number, tables, Settings(), status) for number in range(stored.PARTITIONS)]
    assert [name for partition in partitions for name in partition.meshes] == ["valley"]
    assert ["'default' could not be restored" in each for each in status.problems.values()] == [True]


def history_held(pipeline, worker):
    pipeline.send("traffic", [rates("default", first=1, last=1)])
    pipeline.wait_for_round(iso(ORIGIN_S + 300))
    return json.loads(worker.get("/api/router?node_id=a"))["history"]["total_bps"].count(1e6)


@pytest.mark.slow
@pytest.mark.parametrize("topic", ["state-changelog", "graph-changelog"])
def test_changelog_deleted_under_a_worker_fails_its_health_and_is_written_again(pipeline, topic):
    # More than the broker gives a topic that it creates by itself.
    pipeline.create_topics(partitions=6)
    worker = start_rigged(pipeline)
    link = {"kind": "channel", "source": "a", "target": "b", "timestamp": ORIGIN_S, "capacity_bps": 7e6}
    pipeline.send_records([link, *rates("default")])
    pipeline.wait_for_round(iso(ORIGIN_S))
    pipeline.wait_until_committed()
    pipeline.delete(topic)
    pipeline.wait_for(lambda: f"{pipeline.topic(topic)} was deleted" in worker.problems())
    assert worker.stop() == 0
    assert pipeline.config(topic)["cleanup.policy"] == "compact"
    assert history_held(pipeline, start_rigged(pipeline)) >= 25
    assert pipeline.read("predictions")[-1]["links"][0]["capacity_bps"] == 7e6


@pytest.mark.slow
def test_starting_afresh_gives_higher_revisions_and_the_client_goes_on(pipeline):
    pipeline.create_topics()
    worker = start_rigged(pipeline)
    pipeline.send("traffic", [rates("default")])
    with closing(rounds(pipeline.settings(), timeout_s=120)) as source:
        before = next(source)
        assert worker.stop() == 0
        for name in ("batches", "state-changelog", "graph-changelog"):
            pipeline.delete(name)
        pipeline.wait_for(lambda: pipeline.topic(name) not in pipeline.topics())
        start_rigged(pipeline)
        pipeline.send("traffic", [rates("default", bps=2e6)])
        assert next(source).revision > before.revision
    assert totals(pipeline, "default") == {"a": [2e6] * 24}


@pytest.mark.slow
def test_other_topics_deleted_under_a_worker_get_their_settings_back_and_cost_no_history(pipeline):
    pipeline.create_topics(partitions=7)
    worker = start_rigged(pipeline)
    pipeline.send("traffic", [rates("default", last=-1)])
    pipeline.wait_for_round(iso(ORIGIN_S - 300))
    pipeline.wait_until_committed()
    before = {name: pipeline.config(name) for name in ("batches", "windows", "predictions.latest")}
    for name in before:
        pipeline.delete(name)
    pipeline.send("traffic", [rates("default", first=0)])
    pipeline.wait_for_round(iso(ORIGIN_S))
    assert history_held(pipeline, worker) >= 25
    for name, setting in [("windows", "retention.ms"), ("predictions.latest", "cleanup.policy")]:
        pipeline.wait_for(lambda n=name, s=setting: pipeline.config(n)[s] == before[n][s], f"{name} mended")
    pipeline.wait_for(lambda: len(pipeline.topics()[pipeline.topic("batches")].partitions) == 7)


@pytest.mark.slow
def test_worker_stops_if_batches_gains_partitions_and_its_advice_keeps_the_history(pipeline):
    pipeline.create_topics(partitions=1)
    worker = start_rigged(pipeline)
    pipeline.send("traffic", [rates("default")])
    pipeline.wait_for_round(iso(ORIGIN_S))
    pipeline.wait_until_committed()
    # The broker creates it again with four.
    pipeline.delete("batches")
    pipeline.send("traffic", [rates("default", first=0)])
    assert worker.process.wait(150) == 1
    assert pipeline.topic("batches") in worker.output().splitlines()[-1]
    pipeline.delete("batches")
    pipeline.wait_for(lambda: pipeline.topic("batches") not in pipeline.topics())
    assert history_held(pipeline, start_rigged(pipeline)) >= 25
