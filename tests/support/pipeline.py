"""Drives workers and commands from outside, through a Kafka client that the product does not use for I/O."""

import asyncio
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import closing
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from schemas.inputs import TOPICS
from schemas.limits import MAX_MESSAGE_BYTES
from streams.runtime.kafka.child import Child, free_port
from streams.runtime.kafka.topics import ensure_topics
from streams.settings import Settings

PATIENCE_S = 150
ROOT = Path(__file__).parents[2]


def wait_for(condition, what="the condition", timeout_s=PATIENCE_S):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s} s for {what}")
        time.sleep(0.1)
    return value


def wait_until_gone(processes):
    def is_gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(is_gone, processes)), f"{processes} to end", timeout_s=30)


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MESHCAST_")}
    chosen = {f"MESHCAST_{name.upper()}": str(value) for name, value in settings.items()}
    return {**inherited, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), "MESHCAST_DEVICE": "cpu", **chosen}


def meshcast(*arguments, stdin=None, env=None):
    command = [sys.executable, "-m", "meshcast", *map(str, arguments)]
    env = env or environment()
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=PATIENCE_S)


class Worker(Child):
    """`faust -A streams.app worker`. `stop()` is SIGTERM and `kill()` is SIGKILL."""

    def __init__(self, folder, environment, app="streams.app", log_level="info"):
        folder.mkdir()
        self.port = free_port()
        command = [sys.executable, "-m", "faust", "-A", app, "-l", log_level, "worker"]
        super().__init__([*command, "--web-port", str(self.port)], folder / "worker.log", environment)

    def get(self, path):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
            return response.read().decode()

    def problems(self):
        """What /healthz lists, as one text."""
        try:
            self.get("/healthz")
        except urllib.error.HTTPError as error:
            return " ".join(json.load(error)["problems"])
        return ""


class Pipeline:
    """One topic prefix on one broker. Topics are named without the prefix, such as "rounds"."""

    def __init__(self, address, folder):
        self.address = address
        self.folder = folder
        self.prefix = f"test-{uuid.uuid4().hex[:12]}"
        self.workers = []
        self._options = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self._producer = Producer(
            {**self._options, "enable.idempotence": True, "message.max.bytes": 2 * MAX_MESSAGE_BYTES}
        )
        self._readers = {}
        self.admin = AdminClient(self._options)

    def settings(self, **settings):
        return Settings(**{"broker": self.address, "topic_prefix": self.prefix, **settings})

    def environment(self, **settings):
        """For a subprocess; `grace_s=2` sets MESHCAST_GRACE_S."""
        return environment(**{"broker": self.address, "topic_prefix": self.prefix, **settings})

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def topics(self):
        return self._producer.list_topics(timeout=PATIENCE_S).topics

    def create_topics(self, **settings):
        asyncio.run(ensure_topics(self.settings(**settings)))

    def create_by_hand(self, name, partitions=1, **config):
        """`max_message_bytes=20` sets max.message.bytes. The rest are the broker's defaults."""
        config = {setting.replace("_", "."): str(value) for setting, value in config.items()}
        self.admin.create_topics([NewTopic(self.topic(name), partitions, config=config)])[
            self.topic(name)
        ].result()
        wait_for(lambda: self.topic(name) in self.topics(), "the broker to hear of the topic")

    def delete(self, name):
        self.admin.delete_topics([self.topic(name)])[self.topic(name)].result()
        if reader := self._readers.pop(name, None):
            reader.consumer.close()

    def config(self, name):
        (described,) = self.admin.describe_configs([ConfigResource("topic", self.topic(name))]).values()
        return {setting: entry.value for setting, entry in described.result().items()}

    def limit_message_size(self, name, size):
        entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.topic(name), incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        wait_for(lambda: self.config(name)["max.message.bytes"] == str(size), "the new limit")

    def producer(self, **options):
        """Another producer. `batch_size=1` sets batch.size."""
        return Producer(self._options | {name.replace("_", "."): value for name, value in options.items()})

    def start_worker(self, app="streams.app", log_level="info", more_environment=(), **settings):
        """Return at once. Each worker starts on an empty disk."""
        folder = self.folder / f"{self.prefix}-worker-{len(self.workers)}"
        variables = self.environment(data_dir=folder, **settings) | dict(more_environment)
        self.workers.append(Worker(folder, variables, app, log_level))
        return self.workers[-1]

    def run(self, *arguments, stdin=None, **settings):
        """Run `meshcast ARGUMENTS` to its end."""
        return meshcast(*arguments, stdin=stdin, env=self.environment(**settings))

    def send(self, name, values, key=None, partition=-1):
        """Send each value, JSON data or bytes, as one message, and wait until all are stored."""
        for value in values:
            self._produce(name, value, key, partition)
        self._flush()

    def send_messages(self, name, messages):
        """Send each (partition, key, value)."""
        for partition, key, value in messages:
            self._produce(name, value, key, partition)
        self._flush()

    def send_records(self, records):
        """Send each record to the topic of its `kind`, keyed by router."""
        for record in records:
            key = record.get("node_id") or record.get("source")
            self._produce(TOPICS[record.get("kind", "traffic")], record, key and str(key), -1)
        self._flush()

    def _produce(self, name, value, key, partition):
        if len(self._producer) > 50_000:
            self._flush()
        data = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
        self._producer.produce(self.topic(name), data, key, partition, on_delivery=self._delivered)

    @staticmethod
    def _delivered(error, _):
        assert error is None, error

    def _flush(self):
        assert self._producer.flush(PATIENCE_S) == 0

    def messages(self, name):
        """Every message that the topic holds now, in order within each partition."""
        if name not in self._readers:
            found = self.topics()
            if self.topic(name) not in found:
                return []
            self._readers[name] = Reader(self._options, self.topic(name), found[self.topic(name)].partitions)
        return self._readers[name].catch_up()

    def read(self, name):
        """Every record that the topic holds now, without tombstones."""
        values = (message.value() for message in self.messages(name))
        return [json.loads(line) for value in values if value for line in value.splitlines()]

    def wait_for(self, condition, what="the condition", timeout_s=PATIENCE_S):
        """As `wait_for`, but fail at once, with its log, if a worker ends by itself."""

        def checked():
            for worker in self.workers:
                assert worker.process.returncode is not None or worker.running, worker.output()[-4000:]
            return condition()

        return wait_for(checked, what, timeout_s)

    def wait_for_round(self, origin=None, mesh="default"):
        """Return the newest marker of the round at `origin` (ISO 8601), or of any round."""

        def markers():
            found = (each for each in self.read("rounds") if each["mesh"] == mesh)
            return [each for each in found if origin in (None, each["origin"])]

        return self.wait_for(markers, f"a round of {mesh} at {origin}")[-1]

    def uncommitted(self, *names):
        """How many messages of these topics a new worker would read again."""
        group = Consumer({**self._options, "group.id": self.topic("workers"), "enable.auto.commit": False})
        with closing(group):
            ends = {(m.topic(), m.partition()): m.offset() + 1 for name in names for m in self.messages(name)}
            commits = group.committed([TopicPartition(*place) for place in ends], PATIENCE_S) if ends else []
        return sum(ends[each.topic, each.partition] - max(each.offset, 0) for each in commits)

    def wait_until_committed(self):
        """Then all that the input has caused so far is published and saved."""
        for names in (TOPICS.values(), ["batches"]):
            self.wait_for(lambda names=names: not self.uncommitted(*names), f"commits on {', '.join(names)}")

    def close(self):
        for worker in self.workers:
            worker.kill()
            print(f"--- {worker.log}\n{worker.output()[-3000:]}")
        for reader in self._readers.values():
            reader.consumer.close()


class Reader:
    def __init__(self, options, topic, partitions):
        self.consumer = Consumer(
            {
                **options,
                "group.id": "unused",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 50,
                "enable.partition.eof": True,
            }
        )
        self.partitions = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions]
        self.consumer.assign(self.partitions)
        self.seen = []
        self.next = dict.fromkeys(partitions, 0)

    def catch_up(self):
        def end_offsets():
            try:
                return {p.partition: self.consumer.get_watermark_offsets(p, 10)[1] for p in self.partitions}
            except KafkaException:  # A leader is being elected.
                return None

        ends = wait_for(end_offsets, "the partitions' leaders")
        while any(self.next[number] < end for number, end in ends.items()):
            for message in self.consumer.consume(10_000, 0.02):
                if not message.error():
                    self.seen.append(message)
                    self.next[message.partition()] = message.offset() + 1
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    # The last offsets may be a transaction's marks, which are never delivered.
                    self.next[message.partition()] = message.offset()
        return list(self.seen)
