"""What every section is given, and how a trial talks to Kafka."""

import io
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
import pandas as pd
import psutil
import pyarrow.json
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks.environments import CURRENT, Version
from schemas.times import iso
from streams.runtime.kafka.outbox import key_hash
from tests.support.pipeline import PATIENCE_S, Pipeline

SEED = 7
START_S = 1_767_571_200  # a Monday
WINDOW_S = 300
TIMEOUT_S = 900
PARTITIONS = 4


class Trial(Pipeline):
    """The tests' driver, under a topic prefix of its own, with what large topics need."""

    version = CURRENT
    days = 0
    """How many day-ahead rounds have been waited for."""
    threads = 1
    """Torch's."""

    def environment(self, **settings: object) -> dict[str, str]:
        own = self.version.environment(broker=self.address, topic_prefix=self.prefix, **settings)
        return own | {"OMP_NUM_THREADS": str(self.threads)}

    def create_topics(self) -> None:
        """With the settings that this version gives them."""
        program = (
            f"import asyncio, streams.settings as s, {self.version.topics_module} as t;"
            " asyncio.run(t.ensure_topics(s.Settings.from_environment()))"
        )
        subprocess.run(self.version.python("-c", program), env=self.environment(), check=True)

    @property
    def process(self) -> psutil.Process:
        """The newest worker's."""
        return psutil.Process(self.workers[-1].process.pid)

    def send_singly(self, topic: str, key: bytes, value: bytes) -> None:
        """As a collector does. A `Backlog` puts each key on the same partition."""
        self._produce(topic, value, key, key_hash(key) % PARTITIONS)
        self._producer.poll(0)

    def wait_until_sent(self) -> None:
        self._flush()

    def count(self, name: str) -> int:
        """How many messages the topic has been sent."""
        with closing(Consumer({**self._options, "group.id": "unused"})) as consumer:
            places = (TopicPartition(self.topic(name), number) for number in range(PARTITIONS))
            return sum(consumer.get_watermark_offsets(place, PATIENCE_S)[1] for place in places)

    def newest(self, name: str) -> Iterator[dict[str, Any]]:
        """The last record of each key."""
        return map(orjson.loads, {each.key(): each.value() for each in self.messages(name)}.values())

    def is_committed(self) -> bool:
        """Whether all that the input has caused is published and saved."""
        topics = self.topics()
        places = [
            TopicPartition(topic, number)
            for topic in map(self.topic, ["traffic", "antennas", "channels", "routes", "batches"])
            for number in topics[topic].partitions
        ]
        with closing(Consumer({**self._options, "group.id": self.topic("workers")})) as group:
            return all(
                max(place.offset, 0) >= group.get_watermark_offsets(place, PATIENCE_S)[1]
                for place in group.committed(places, PATIENCE_S)
            )

    def wait_until_saved(self) -> None:
        self.wait_for(self.is_committed, "the last commit", TIMEOUT_S)

    def marker_ms(self, origin_s: int, mesh: str = "default") -> int:
        """Wait for a round, and return the broker's time at which it stored the first marker."""

        def stored_ms() -> list[int]:
            markers = ((each.timestamp()[1], json.loads(each.value())) for each in self.messages("rounds"))
            return [at for at, one in markers if (one["mesh"], one["origin"]) == (mesh, iso(origin_s))]

        return int(min(self.wait_for(stored_ms, f"the round of {mesh} at {iso(origin_s)}", TIMEOUT_S)))

    def windows(self) -> pd.DataFrame:
        """The last revision of each."""
        lines = b"\n".join(message.value() for message in self.messages("windows"))
        found: pd.DataFrame = pyarrow.json.read_json(io.BytesIO(lines)).to_pandas()
        found = found.sort_values("revision", kind="stable")
        return found.drop_duplicates(["mesh", "node_id", "start"], keep="last")

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()
        for reader in self._readers.values():
            reader.consumer.close()
        admin = AdminClient(self._options)
        if own := [topic for topic in self.topics() if topic.startswith(self.prefix)]:
            for deletion in admin.delete_topics(own).values():
                deletion.result()


@dataclass
class Rig:
    broker: str
    folder: Path
    scale: float
    """1 for the published sizes; less for a quick look."""
    kafka_folder: Path | None
    """Where the broker keeps its partitions, if that is known."""

    def sized(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    @contextmanager
    def trial(self, version: Version = CURRENT) -> Iterator[Trial]:
        with closing(Trial(self.broker, Path(tempfile.mkdtemp(dir=self.folder)))) as trial:
            trial.version = version
            trial.create_topics()
            try:
                yield trial
            except Exception:
                for worker in trial.workers:
                    print(worker.output()[-2000:], file=sys.stderr)
                raise


def cpu_s(process: psutil.Process) -> float:
    """User and system time of all threads of a process and its descendants, living or not."""
    return sum(sum(each.cpu_times()[:4]) for each in [process, *process.children(recursive=True)])


def peak_bytes(process: psutil.Process) -> int:
    """The most resident memory that it has had."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert found
    return int(found[1]) * 1024
