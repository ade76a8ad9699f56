"""The test's side of `rigged_app`."""

from confluent_kafka.admin import ConfigResource

MAX_MESHES = 30


def rigged_environment(pipeline):
    """A dead worker's successor waits for a whole session, so it is as short as the broker allows."""
    broker_id = next(iter(pipeline.admin.list_topics(timeout=60).brokers))
    (described,) = pipeline.admin.describe_configs([ConfigResource("broker", str(broker_id))]).values()
    least_s = int(described.result()["group.min.session.timeout.ms"].value) / 1000
    return {"RIGGED_SESSION_S": str(max(least_s, 3))}


def start_rigged(pipeline, **settings):
    more = rigged_environment(pipeline)
    return pipeline.start_worker(
        "tests.faults.rigged_app", more_environment=more, **{"grace_s": 2, **settings}
    )


def order(worker, name, text):
    unfinished = worker.log.parent / "order"
    unfinished.write_text(str(text))
    unfinished.replace(worker.log.parent / name)


def assignments(worker):
    """How many times it has recovered its tables."""
    return worker.output().count("Seek stream partitions to committed offsets")
