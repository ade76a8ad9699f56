"""Apache Kafka's jars, fetched once by Maven, and the Java that runs them."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from streams.errors import MeshcastError

KAFKA_VERSION = "4.1.2"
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
