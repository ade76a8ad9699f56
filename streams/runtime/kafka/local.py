"""Apache Kafka on loopback, in KRaft mode, from jars that Maven fetches once."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self

from schemas.limits import MAX_MESSAGE_BYTES
from streams.errors import MeshcastError
from streams.runtime.kafka.child import Child, free_port
from streams.runtime.kafka.connection import greet

KAFKA_VERSION = "4.4.0"
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>meshcast</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
START_TIMEOUT_S = 180
CLUSTER_ID = "bWVzaGNhc3QtbG9jYWwtMQ"
JVM_FLAGS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss",
)
PROPERTIES: Mapping[str, object] = {
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "num.partitions": 4,
    "offsets.topic.num.partitions": 4,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    # Retention goes by a message's timestamp: history stamped with its own time would be deleted unread.
    "log.message.timestamp.type": "LogAppendTime",
    "message.max.bytes": 2 * MAX_MESSAGE_BYTES,
    "log.cleaner.dedupe.buffer.size": 32 << 20,
}


def java() -> str:
    if found := shutil.which("java"):
        return found
    raise MeshcastError("Apache Kafka needs Java: install version 17 or later, or try `meshcast demo`.")


def kafka_jars(notify: Callable[[str], None] = lambda message: None) -> Path:
    """The folder of jars, in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "meshcast"
    folder = cache / f"kafka-{KAFKA_VERSION}"
    if not folder.is_dir():
        if not shutil.which("mvn"):
            raise MeshcastError("Fetching Apache Kafka needs Maven: install it so that `mvn` is on the PATH.")
        notify(f"Fetching Apache Kafka {KAFKA_VERSION} into {folder}; this happens once.")
        cache.mkdir(parents=True, exist_ok=True)
        fetch(folder)
    return folder


def fetch(folder: Path) -> None:
    """The folder appears whole or not at all, whatever is interrupted or runs alongside."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        Path(scratch, "pom.xml").write_text(POM)
        command = ["mvn", "--batch-mode", "--quiet", "--strict-checksums", COPY_JARS]
        maven = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        if maven.returncode:
            log = folder.parent / "maven.log"
            log.write_text(maven.stdout + maven.stderr)
            raise MeshcastError(f"Maven could not fetch Apache Kafka: check the network, and see {log}.")
        try:
            Path(scratch, "target", "dependency").rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


@dataclass
class LocalBroker:
    """One node, which keeps its data in `data_dir` from one start to the next.

    By default it is a whole cluster. For one of several, `overrides` names its id, role and controller.
    """

    data_dir: Path
    port: int = field(default_factory=free_port)
    controller_port: int | None = field(default_factory=free_port)
    """None for a node that is only a broker."""
    more_listeners: Mapping[str, int] = field(default_factory=dict)
    """Ports by security protocol, such as SASL_SSL."""
    overrides: Mapping[str, object] = field(default_factory=dict)
    format_arguments: tuple[str, ...] = ()
    child: Child | None = field(default=None, init=False)
    _lock: IO[str] | None = field(default=None, init=False)

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def log(self) -> Path:
        return self.data_dir / "kafka.log"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once it serves clients."""
        self.data_dir = self.data_dir.absolute()
        try:
            self._claim()
            self._wait_until_ready(self._launch())
        except BaseException:
            self.stop(patience_s=0)
            raise

    def stop(self, patience_s: float = 30) -> None:
        """With no patience, this is `kill -9`."""
        if self.child:
            self.child.stop(patience_s) if patience_s else self.child.kill()
        if self._lock:
            self._lock.close()

    def _claim(self) -> None:
        try:
            free_port(self.port)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise MeshcastError(
                f"Cannot listen on {self.address} ({cause}): choose another --port."
            ) from None
        self.data_dir.mkdir(parents=True, exist_ok=True)
        self._lock = (self.data_dir / "meshcast.lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MeshcastError(
                f"Another broker is using {self.data_dir}: stop it, or choose another folder with --data-dir."
            ) from None

    def _launch(self) -> Child:
        config = self.data_dir / "kafka.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self._properties().items()))
        jvm = [java(), *JVM_FLAGS, "-cp", str(kafka_jars() / "*")]
        self.log.write_text("")
        if not (self.data_dir / "topics" / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(config)]
            self.child = Child([*jvm, *tool, *self.format_arguments], self.log)
            status = self.child.process.wait()
            self.child.kill()
            if status:
                raise self.failure("could not prepare its folder")
        self.child = Child([*jvm, "kafka.Kafka", config], self.log)
        return self.child

    def _properties(self) -> dict[str, object]:
        ports = {"PLAINTEXT": self.port, **self.more_listeners}
        if self.controller_port:
            ports["CONTROLLER"] = self.controller_port
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
        protocols = ",".join(f"{name}:{name}" for name in ("PLAINTEXT", *self.more_listeners))
        return {
            **PROPERTIES,
            "node.id": 1,
            "process.roles": "broker,controller" if self.controller_port else "broker",
            "controller.quorum.voters": f"1@127.0.0.1:{self.controller_port}",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": f"CONTROLLER:PLAINTEXT,{protocols}",
            # Relative to the JVM's working folder, so that no path has to survive this file's syntax.
            "log.dirs": "topics",
            **self.overrides,
        }

    def _wait_until_ready(self, child: Child) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while asyncio.run(greet("127.0.0.1", self.port, {})):
            if not child.running:
                raise self.failure("stopped while starting")
            if time.monotonic() > deadline:
                raise self.failure(f"did not start within {START_TIMEOUT_S} s")
            time.sleep(0.1)

    def failure(self, what: str) -> MeshcastError:
        if "UnsupportedClassVersionError" in self.log.read_text(errors="replace"):
            return MeshcastError("This Java is too old for Apache Kafka: install version 17 or later.")
        return MeshcastError(f"Apache Kafka {what}: see {self.log}.")
