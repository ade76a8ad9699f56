"""The programs that are measured: this checkout, the released commit, and the peers."""

import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.report import require
from tests.support.pipeline import ROOT, environment

RELEASED_COMMIT = "42535cf"
RELEASED_PINS = ("faust-streaming==0.15.3", "aiokafka==0.14.0", "async-timeout==5.0.1")
"""That commit builds on these versions' internals, so they go beside its source."""
OLDER_PYTHONS = {"bytewax": "python3.12"}
"""The peers that have no build for our Python, with the newest that they have one for."""
PIP = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "meshcast" / "peers"


@dataclass(frozen=True)
class Version:
    """A Meshcast's source, which runs on this environment's libraries, and what it calls its modules."""

    root: Path
    command_module: str
    topics_module: str
    inputs_module: str

    def environment(self, **settings: object) -> dict[str, str]:
        return environment(**settings) | {"PYTHONPATH": str(self.root)}

    def python(self, *arguments: str | Path) -> list[str | Path]:
        """Without -P, modules in the working folder would come before this version's."""
        return [sys.executable, "-P", *arguments]

    def command(self, *arguments: str | Path) -> list[str | Path]:
        return self.python("-m", self.command_module, *arguments)


CURRENT = Version(ROOT, "meshcast", "streams.runtime.kafka.topics", "streams.ingest.inputs")


@cache
def released() -> Version:
    folder = CACHE / f"meshcast-{RELEASED_COMMIT}-{sys.implementation.cache_tag}"
    if not (folder / "ready").exists():
        archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED_COMMIT], capture_output=True)
        require(not archive.returncode, f"Commit {RELEASED_COMMIT} is missing: run `git fetch --unshallow`.")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, *PIP, "--no-deps", "--target", folder, *RELEASED_PINS], check=True)
        (folder / "ready").touch()
    return Version(folder, "streams.cli", "streams.kafka.topics", "streams.formats.inputs")


def python_with(requirements: Path) -> Path:
    """The interpreter of an environment in the user's cache folder that holds these pinned requirements."""
    base = OLDER_PYTHONS.get(requirements.stem, sys.executable)
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:10]
    folder = CACHE / f"{requirements.stem}-{digest}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing {requirements.stem} in {folder}", file=sys.stderr)
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, *PIP, "--no-compile", "-r", requirements], check=True, stdout=sys.stderr)
        ready.touch()
    return python
