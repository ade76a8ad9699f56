"""What the worker has done and holds, for the web page and the metrics."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock

from schemas.inputs import DEFAULT_MESH
from streams.batch import Refusal
from streams.errors import MeshcastError
from streams.rounds.mesh import Mesh
from streams.runtime.kafka.outbox import Undeliverable
from streams.runtime.latest import Latest

log = logging.getLogger(__name__)

PROBLEM_LASTS_S = 300
"""How long a passing fault fails the health check, so that it is seen."""
# Time for a round to be worked out and stored: a fixed part, and more for a large mesh.
ROUND_ALLOWANCE_S, ROUTERS_PER_S = 15, 500
MAX_LOGGED_REFUSALS = 500


@dataclass
class BadRecords:
    """The records of one router that were refused for one kind of cause. Times are Unix times of arrival."""

    mesh: str | None
    node_id: str | None
    code: str
    reason: str
    records: int
    first_s: float
    last_s: float


class RefusalLog:
    """Who has sent bad records. When it is full, the mesh with the most entries loses its stalest."""

    def __init__(self) -> None:
        self.by_mesh: dict[str | None, dict[tuple[str | None, str], BadRecords]] = {}
        self.size = 0
        # Refusals are added on the agents' threads, and read on the event loop.
        self.lock = Lock()

    def add(self, refusal: Refusal, records: int, now_s: float) -> None:
        # With neither name, the record was too broken to tell its mesh.
        mesh = refusal.mesh or (DEFAULT_MESH if refusal.node_id else None)
        key = refusal.node_id, refusal.code
        with self.lock:
            entries = self.by_mesh.setdefault(mesh, {})
            if earlier := entries.pop(key, None):
                records += earlier.records
            first_s = earlier.first_s if earlier else now_s
            entries[key] = BadRecords(mesh, *key, refusal.reason, records, first_s, now_s)
            self.size += earlier is None
            if self.size > MAX_LOGGED_REFUSALS:
                name, largest = max(self.by_mesh.items(), key=lambda item: len(item[1]))
                del largest[next(iter(largest))]
                self.size -= 1
                if not largest:
                    del self.by_mesh[name]

    def entries(self) -> list[BadRecords]:
        with self.lock:
            return [each for entries in self.by_mesh.values() for each in entries.values()]


@dataclass
class WorkerStatus:
    records: int = 0
    windows: int = 0
    rounds: int = 0
    fallback_rounds: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    refused: RefusalLog = field(default_factory=RefusalLog)
    repairs: Counter[str] = field(default_factory=Counter)
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    """Messages waiting in each of this worker's partitions."""
    cycled_at_s: float = 0.0
    """When the agents last finished a delivery, in Unix time."""
    latest: dict[str, Latest] = field(default_factory=dict)
    """For each mesh that this worker owns."""
    overdue_at_s: dict[str, float] = field(default_factory=dict)
    """For each mesh that should be having rounds, when its next one will be too late, in Unix time."""
    problems: dict[str, str] = field(default_factory=dict)
    """What fails the health check now: a sentence that names the cause, by a topic's name or "mesh/work"."""
    problems_until_s: dict[str, float] = field(default_factory=dict)
    model: str = ""
    model_swaps: int = 0
    model_refusals: int = 0
    model_problem: str | None = None

    def report(self, subject: str, sentence: str, lasts_s: float = PROBLEM_LASTS_S) -> None:
        if self.problems.get(subject) != sentence:
            log.error("%s", sentence)
        self.problems[subject], self.problems_until_s[subject] = sentence, time.time() + lasts_s

    def expire_problems(self, handed_over: bool) -> None:
        """A problem without an end belongs to a mesh as it was loaded, and goes when that is handed over."""
        for subject, until_s in list(self.problems_until_s.items()):
            if until_s <= time.time() or (handed_over and until_s == math.inf):
                del self.problems[subject], self.problems_until_s[subject]

    @contextmanager
    def isolate(self, mesh: str, work: str, lasts_s: float = PROBLEM_LASTS_S) -> Iterator[None]:
        """Report whatever goes wrong in one mesh, and let the worker go on with the others."""
        try:
            yield
        except Undeliverable:
            raise
        except Exception as error:
            subject, is_known = f"{mesh}/{work}", isinstance(error, MeshcastError)
            if not is_known and subject not in self.problems:
                log.exception("Mesh %r met an error that is a bug in Meshcast.", mesh)
            cause = str(error) if is_known else f"It raised {type(error).__name__}: see the worker's log."
            self.report(subject, f"Mesh {mesh!r} could not {work}. {cause}", lasts_s)

    def take_over(self, meshes: Iterable[Mesh]) -> None:
        self.overdue_at_s = {}
        for mesh in meshes:
            self.expect_round(mesh, len(mesh.routers(mesh.clock.origin)) > 0)

    def expect_round(self, mesh: Mesh, expected: bool) -> None:
        if not expected:
            self.overdue_at_s.pop(mesh.name, None)
            return
        clock, routers = mesh.clock, len(mesh.traffic.index.routers)
        wait_s = 2 * mesh.window_s + clock.grace_ms / 1000 + ROUND_ALLOWANCE_S + routers / ROUTERS_PER_S
        # A mesh whose clocks run ahead has its next round only once the wall clock catches up.
        self.overdue_at_s[mesh.name] = max(time.time(), clock.origin * mesh.window_s) + wait_s
