"""Workers die, stop, join and leave. Each starts on an empty disk."""

import random
import signal
import threading
import time
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from schemas.inputs import TOPICS
from tests.faults.forks import ForkedWorker
from tests.faults.rig import assignments, order, start_rigged
from tests.faults.story import ORIGIN_S, Story
from tests.support.pipeline import Pipeline

WRITES = ["batches", "dead-letters", "topology", "windows", "archive", "predictions", "links", "rounds"]
WRITES += [f"{table}-changelog{part}" for table in ("graph", "state") for part in ("", " manifest")]


def shares(count):
    return pairwise(np.linspace(0, 1, count + 1))


@pytest.mark.slow
def test_undisturbed_worker_agrees_with_the_offline_commands(pipeline, story):
    pipeline.start_worker(grace_s=2)
    story.tell(pipeline, 0, 0.3)
    pipeline.wait_for_round(mesh="east")
    for start, end in shares(20):
        story.tell(pipeline, 0.3 + 0.7 * start, 0.3 + 0.7 * end)
    story.check(pipeline)


@pytest.mark.parametrize(
    "points",
    [
        ["state-changelog"],
        pytest.param(WRITES, marks=[pytest.mark.slow, pytest.mark.timeout(900)]),
    ],
    ids=["mid-save", "every step"],
)
def test_crash_between_two_steps_of_the_work_loses_nothing(pipeline, story, points):
    pipeline.create_topics()
    for point, (start, end) in zip(points, shares(len(points)), strict=True):
        story.tell(pipeline, start, end)
        worker = ForkedWorker(pipeline, point)
        order(worker, "die-after", point)
        worker.process.join(150)
        assert worker.process.exitcode == 137, worker.output()
    start_rigged(pipeline)
    story.check(pipeline)


def test_agent_that_raises_stops_the_worker_and_commits_nothing(pipeline):
    """Faust by itself would restart the agent, and commit the record."""
    pipeline.create_topics()
    pipeline.send("traffic", [{"node_id": "a", "timestamp": ORIGIN_S, "bps": 1}])
    worker = start_rigged(pipeline)
    order(worker, "raise-before", "batches")
    assert worker.process.wait(150) != 0
    assert "RuntimeError: rigged" in worker.output()
    assert pipeline.uncommitted("traffic") == 1


def test_second_worker_joins_and_leaves_mid_stream(pipeline, story):
    pipeline.create_by_hand("traffic", partitions=7)
    pipeline.create_by_hand("channels", partitions=1)
    first = start_rigged(pipeline)
    story.tell(pipeline, 0, 0.2)
    pipeline.wait_for_round(mesh="east")
    second = start_rigged(pipeline)
    story.tell(pipeline, 0.2, 0.4)
    pipeline.wait_for(lambda: assignments(second), "the second worker to join")
    story.tell(pipeline, 0.4, 0.6)
    pipeline.wait_until_committed()
    story.tell(pipeline, 0.6, 0.8)
    assert second.stop() == 0
    story.tell(pipeline, 0.8, 1)
    story.check(pipeline)
    assert assignments(first) >= 3


def test_sigterm_commits_what_was_read_and_the_next_worker_goes_on(pipeline, story):
    worker = pipeline.start_worker(grace_s=2)
    story.tell(pipeline, 0, 0.5)
    pipeline.wait_for(lambda: pipeline.messages("rounds") and not pipeline.uncommitted(*TOPICS.values()))
    assert worker.stop() == 0
    assert "Traceback" not in worker.output()
    assert pipeline.uncommitted("batches") == 0

    refusing = pipeline.start_worker(window_s=600)
    assert refusing.process.wait(150) == 1
    assert "MESHCAST_WINDOW_S=300" in refusing.output().splitlines()[-1]

    start_rigged(pipeline)
    story.tell(pipeline, 0.5, 1)
    story.check(pipeline)


@pytest.mark.slow
@pytest.mark.parametrize("table", ["state-changelog", "graph-changelog"])
def test_worker_that_wakes_mid_save_cannot_undo_its_replacements_work(pipeline, story, table):
    frozen = start_rigged(pipeline)
    story.tell(pipeline, 0, 0.2)
    pipeline.wait_until_committed()
    order(frozen, "hold-write", f"{table} manifest")
    story.tell(pipeline, 0.2, 0.3)
    pipeline.wait_for(lambda: "Held by" in frozen.output())
    frozen.process.send_signal(signal.SIGSTOP)
    replacement = start_rigged(pipeline)
    for start in (0.3, 0.45, 0.6, 0.75):
        story.tell(pipeline, start, start + 0.15)
        pipeline.wait_until_committed()
    replacement.kill()
    order(frozen, "hold-write", "")
    frozen.process.send_signal(signal.SIGCONT)
    pipeline.wait_for(lambda: assignments(frozen) >= 2, "the frozen worker to rejoin")
    story.tell(pipeline, 0.9, 1)
    story.check(pipeline)


@pytest.mark.slow
def test_rebalance_that_overtakes_a_recovery(pipeline, story):
    """The recovery ends while the group still waits for a dead member, whose partitions then arrive."""
    dying, leaving = start_rigged(pipeline), start_rigged(pipeline)
    story.tell(pipeline, 0, 0.4)
    pipeline.wait_for(lambda: assignments(dying) and assignments(leaving))
    pipeline.wait_until_committed()
    late = start_rigged(pipeline)
    order(late, "hold-seek", "yes")
    pipeline.wait_for(lambda: "Held by" in late.output())
    joins = late.output().count("(Re-)joining group")
    dying.kill()
    leaving.stop()
    pipeline.wait_for(lambda: late.output().count("(Re-)joining group") > joins)
    order(late, "hold-seek", "")
    story.tell(pipeline, 0.4, 1)
    story.check(pipeline)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_fifty_random_kills_change_no_result(pipeline, tmp_path):
    story, rng = Story(tmp_path, hours=100, seed=1), random.Random(1)
    pipeline.create_topics()
    for number, (start, end) in enumerate(shares(50)):
        worker = ForkedWorker(pipeline, f"killed-{number}")
        pipeline.wait_for(lambda worker=worker: assignments(worker), "the worker to join")
        killer = threading.Timer(rng.uniform(0, 3), worker.kill)
        killer.start()
        for first, last in shares(10):
            story.tell(pipeline, start + first * (end - start), start + last * (end - start))
            # Pauses of all lengths, so that kills fall in bursts, in lulls and in saves.
            time.sleep(rng.choice([0, 0, 0, 0.05, 0.05, 0.1, 0.2, 0.3, 0.5, 1.7]))
        killer.join()
        assert worker.process.exitcode == -signal.SIGKILL, worker.output()
    start_rigged(pipeline)
    story.check(pipeline)
    with closing(Pipeline(pipeline.address, tmp_path)) as undisturbed:
        undisturbed.start_worker(grace_s=2)
        story.tell(undisturbed)
        story.check(undisturbed)
