"""librdkafka's in-memory cluster, for the demo and for tests on a machine without Java.

It has no admin API, gives every topic four partitions, and silently drops the oldest records beyond about
5 MB a partition. It must never hold a user's data.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yield its host:port. It runs on threads of this process, so it cannot be left behind."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        (broker,) = owner.list_topics(timeout=30).brokers.values()
        yield f"{broker.host}:{broker.port}"
    finally:
        del owner
