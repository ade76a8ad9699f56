"""Brokers die, deliveries fail, and the model breaks."""

import time
from contextlib import closing

import pytest

from schemas.times import iso
from streams.runtime.kafka.local import LocalBroker
from tests.faults.rig import assignments, order, start_rigged
from tests.faults.story import ORIGIN_S
from tests.support.clusters import three_brokers
from tests.support.pipeline import Pipeline


@pytest.mark.parametrize(
    "topics",
    [
        ("state-changelog", "windows"),
        pytest.param(("windows", "state-changelog"), marks=pytest.mark.slow),
        pytest.param(("dead-letters", "batches"), marks=pytest.mark.slow),
        pytest.param(("predictions", "graph-changelog"), marks=pytest.mark.slow),
        pytest.param(("rounds", "topology"), marks=pytest.mark.slow),
    ],
    ids="-then-".join,
)
def test_refused_delivery_loses_nothing(pipeline, story, topics):
    """The worker outlasts the first topic's refusals, and is killed during the second's."""
    pipeline.create_topics()
    worker = start_rigged(pipeline)
    for at, name in enumerate(topics):
        pipeline.limit_message_size(name, 20)
        story.tell(pipeline, at / 3, (at + 1) / 3)
        refusal = f"Cannot deliver to {pipeline.topic(name)} "
        pipeline.wait_for(lambda refusal=refusal: worker.output().count(refusal) > 5, refusal)
        assert refusal in worker.problems()
        if name == topics[-1]:
            worker.kill()
        pipeline.limit_message_size(name, 1 << 20)
    start_rigged(pipeline)
    story.tell(pipeline, 2 / 3, 1)
    story.check(pipeline)


def test_broker_is_killed_and_comes_back(launcher, story, tmp_path):
    with LocalBroker(tmp_path / "kafka") as broker, closing(Pipeline(broker.address, tmp_path)) as pipeline:
        worker = start_rigged(pipeline)
        order(worker, "recovery", "raise")
        story.tell(pipeline, 0, 0.3)
        pipeline.wait_for_round(mesh="east")
        story.tell(pipeline, 0.3, 0.6)
        broker.stop(patience_s=0)
        broker.start()
        story.tell(pipeline, 0.6, 1)
        story.check(pipeline)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_long_outage_is_waited_out_and_does_not_hold_up_a_stop(launcher, story, tmp_path):
    with LocalBroker(tmp_path / "kafka") as broker, closing(Pipeline(broker.address, tmp_path)) as pipeline:
        staying, leaving = pipeline.start_worker(grace_s=2), pipeline.start_worker(grace_s=2)
        story.tell(pipeline, 0, 0.3)
        pipeline.wait_for(lambda: assignments(staying) and assignments(leaving), "both workers to join")
        story.tell(pipeline, 0.3, 0.6)
        broker.stop()
        assert leaving.stop(patience_s=60) == 0
        # Longer than every timeout of the consumer, the producer and the group.
        time.sleep(130)
        broker.start()
        story.tell(pipeline, 0.6, 1)
        story.check(pipeline)


@pytest.mark.slow
def test_recovery_that_gets_no_answer_starts_again(pipeline, story):
    order(start_rigged(pipeline), "recovery", "hang")
    story.tell(pipeline)
    story.check(pipeline)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_one_of_three_brokers_dies(launcher, story, tmp_path):
    with three_brokers(tmp_path) as brokers:
        addresses = ",".join(broker.address for broker in brokers)
        with closing(Pipeline(addresses, tmp_path)) as pipeline:
            worker = pipeline.start_worker(grace_s=2)
            pipeline.wait_for(lambda: pipeline.topic("graph-changelog") in pipeline.topics())
            story.tell(pipeline, 0, 0.3)
            pipeline.wait_for_round(mesh="east")
            partitions = pipeline.topics()[pipeline.topic("state-changelog")].partitions.values()
            assert {len(partition.replicas) for partition in partitions} == {3}
            story.tell(pipeline, 0.3, 0.5)
            brokers[1].stop(patience_s=0)
            story.tell(pipeline, 0.5, 0.7)
            pipeline.wait_until_committed()
            # Its successor has to start, and to find the state, with the broker still gone.
            worker.kill()
            pipeline.start_worker(grace_s=2)
            story.tell(pipeline, 0.7, 1)
            story.check(pipeline)


def test_failing_model_gives_labelled_baselines_and_recovers(pipeline):
    def round_at(step):
        times = range(ORIGIN_S - 7200, ORIGIN_S + 300 * step + 1, 300)
        pipeline.send_records({"node_id": "a", "timestamp": time_s, "bps": 5e6} for time_s in times)
        marker = pipeline.wait_for_round(iso(times[-1]))
        return next(each for each in pipeline.read("predictions") if each["revision"] == marker["revision"])

    worker = start_rigged(pipeline)
    healthy = round_at(0)["model"]
    for step, fault in enumerate(("raise", "memory"), 1):
        order(worker, "model-fault", fault)
        baseline = round_at(step)
        assert healthy != baseline["model"] == "last-value"
        assert baseline["total"]["p50"] == pytest.approx([5e6] * 12, rel=0.01)
    order(worker, "model-fault", "")
    assert round_at(3)["model"] == healthy
