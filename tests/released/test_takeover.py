"""Today's worker takes over the topics of one from commit 42535cf."""

import json
import subprocess
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from schemas.times import iso, to_ms
from tests.faults.rig import order, start_rigged
from tests.released import stored, truth
from tests.support.pipeline import Pipeline

LAST = truth.QUEUED + 1
# From the README and docs/consuming.md of that commit, made to stop after one round.
PROGRAMS = """
from streams.client import rounds

for each in rounds():
    for node_id, prediction in each.predictions.items():
        if prediction.total:
            print(each.origin, node_id, max(prediction.total.p90))
    break
print("---")
for each in rounds(mesh="default"):
    for node_id, prediction in each.predictions.items():
        if prediction.overload_probability and max(prediction.overload_probability) >= 0:
            print(node_id, prediction.links[0].peer, min(prediction.headroom_bps))
    break
"""


def load_topics(pipeline):
    pipeline.create_topics(partitions=stored.PARTITIONS)
    for name, messages in stored.TOPICS.items():
        pipeline.send_messages(name, messages)
    group = Consumer({"bootstrap.servers": pipeline.address, "group.id": pipeline.topic("workers")})
    commits = [
        TopicPartition(pipeline.topic("batches"), *each) for each in enumerate(stored.WORKER["commits"])
    ]
    with closing(group):
        group.commit(offsets=commits, asynchronous=False)


def start(pipeline):
    """Its clock is put back to when the state was saved, or it would find every router long forgotten."""
    worker = start_rigged(pipeline, grace_s=60)
    order(worker, "clock", stored.WORKER["saved_at_s"] - round(time.time()))
    return worker


@pytest.fixture(scope="module")
def taken_over(real_broker, tmp_path_factory):
    with closing(Pipeline(real_broker, tmp_path_factory.mktemp("takeover"))) as pipeline:
        load_topics(pipeline)
        start(pipeline)
        pipeline.wait_for_round(iso(truth.time_s(truth.QUEUED)))
        pipeline.send_records(truth.traffic([LAST]))
        pipeline.wait_for_round(iso(truth.time_s(LAST)))
        pipeline.wait_until_committed()
        yield pipeline


def test_no_window_is_lost_or_changed_and_new_ones_outrank_the_old(taken_over):
    final = {}
    for each in sorted(taken_over.read("windows"), key=lambda each: each["revision"]):
        if each["mesh"] == "default" and (start_s := to_ms(each["start"]) // 1000) < truth.time_s(LAST):
            final[each["node_id"], start_s] = each["total_bps"] * (each["status"] == "observed")
    routers = truth.ROUTERS
    expected = {
        (name, truth.time_s(at)): truth.router_bps(name, at)[0] for name in routers for at in range(LAST)
    }
    assert final == pytest.approx(expected, rel=1e-6)
    revisions = [each["revision"] for each in taken_over.read("rounds") if each["mesh"] == "default"]
    assert revisions == sorted(set(revisions))
    assert taken_over.read("dead-letters") == []


def test_worker_holds_the_history_and_the_alerts(taken_over):
    (worker,) = taken_over.workers
    shown = json.loads(worker.get("/api/router?node_id=leaf"))["history"]["total_bps"][:288]
    assert shown == pytest.approx(
        [truth.router_bps("leaf", at)[0] for at in range(LAST - 288, LAST)], rel=1e-6
    )
    status = json.loads(worker.get("/api/status"))["meshes"][0]
    assert status["statuses"] == {"ok": len(truth.ROUTERS)}
    # `leaf` is as full as ever, so its alerts are neither cleared nor raised again.
    on_routers = [each for each in taken_over.read("alerts") if each.get("node_id") in truth.ALERTED]
    assert [each["state"] for each in on_routers] == ["raised"] * len(truth.ALERTED)


def test_programs_from_the_released_docs_run(taken_over):
    command, environment = [sys.executable, "-c", PROGRAMS], taken_over.environment()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    first, second = done.stdout.split("---\n")
    assert first
    tightest = {line.split()[0]: line.split()[1] for line in second.splitlines()}
    assert (tightest["leaf"], tightest["relay"]) == ("relay", "leaf")
