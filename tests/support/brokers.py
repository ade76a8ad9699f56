"""The best Kafka that this machine can run."""

import os
import shutil
from contextlib import contextmanager

import pytest

from streams.errors import MeshcastError
from streams.runtime.kafka.embedded import embedded_broker
from streams.runtime.kafka.local import LocalBroker, java, kafka_jars


def docker_runs():
    import docker

    try:
        return bool(shutil.which("docker")) and docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


def why_no_launcher():
    try:
        java()
        kafka_jars()
    except MeshcastError as error:
        return str(error)
    return None


def without_real_kafka(reason):
    """CI must not pass by skipping."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"Needs Apache Kafka. {reason}")


@contextmanager
def best_broker(folder):
    """Yield its address, and why it is not Apache Kafka if it is not."""
    if address := os.environ.get("MESHCAST_TEST_BROKER"):
        yield address, None
    elif docker_runs():
        from testcontainers.community.kafka import KafkaContainer

        with KafkaContainer("confluentinc/cp-kafka:7.9.0").with_kraft() as container:
            yield container.get_bootstrap_server(), None
    elif not (reason := why_no_launcher()):
        with LocalBroker(folder) as broker:
            yield broker.address, None
    else:
        if os.environ.get("CI") == "true":
            without_real_kafka(reason)
        with embedded_broker() as address:
            yield address, reason
