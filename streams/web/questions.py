"""Answers questions on this worker and the meshes that it owns, whichever worker was asked.

Answers are read from finished rounds, which never change, on threads of their own. So no question takes a
lock or a thread that the next round needs.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from schemas.limits import MAX_LINKS
from schemas.outputs import SCHEMA
from streams.errors import MeshcastError
from streams.rounds.round import encode
from streams.runtime.latest import Latest
from streams.runtime.owner import Owner
from streams.web.views import NotFoundError, RoundViews, View, overview
from streams.web.what_if import Changes, OverBudgetError, WhatIfs

MAX_PAGE = 5_000
# Longer than the recovery or the round of the largest mesh.
STUCK_AFTER_S = 600

ViewName = Literal["forecasts", "links", "what-if", "router", "link", "alerts", "map"]


class Question(msgspec.Struct, frozen=True):
    view: ViewName
    mesh: str
    horizon: Literal["hour", "day"] = "hour"
    changes: Changes = msgspec.field(default_factory=Changes)
    node_id: str | None = None
    source: str = ""
    target: str = ""
    changed: bool = False
    offset: Annotated[int, msgspec.Meta(ge=0, le=MAX_LINKS)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)] = 1_000


class Answer(NamedTuple):
    status: int
    body: bytes

    @classmethod
    def of(cls, view: View, status: int = 200) -> Answer:
        return cls(status, encode({"schema": SCHEMA, **view}))


def failure(status: int, sentence: str) -> Answer:
    return Answer.of({"error": sentence}, status)


def no_round(mesh: str) -> Answer:
    return failure(404, f"No worker has a round for mesh {mesh!r}: /api/status lists the meshes.")


class Responder:
    def __init__(self, owner: Owner, has_duty: Callable[[], bool]) -> None:
        """`has_duty` says whether the worker holds partitions that meshes live in, or is rebalancing."""
        self.owner, self.status, self.has_duty = owner, owner.status, has_duty
        self.off_duty_at_s = time.time()
        self.id = secrets.token_hex(4)
        self.thread, self.what_ifs = ThreadPoolExecutor(1, "web"), WhatIfs()
        self.overviews: WeakKeyDictionary[Latest, View] = WeakKeyDictionary()
        self.maps: WeakKeyDictionary[Latest, dict[Question, Answer]] = WeakKeyDictionary()

    @property
    def meshes(self) -> set[str]:
        return {*self.status.latest, *(self.status.overdue_at_s if self.owner.partitions else ())}

    def overdue(self) -> list[str]:
        """The meshes whose rounds have stopped. A worker that has handed its meshes over expects none."""
        expected = self.status.overdue_at_s if self.has_duty() else {}
        return sorted(name for name, at_s in expected.items() if time.time() > at_s)

    def is_stuck(self) -> bool:
        """Whether it has long done no work at all, so that it may not even know of its meshes."""
        if not self.has_duty():
            self.off_duty_at_s = time.time()
        return time.time() - max(self.status.cycled_at_s, self.off_duty_at_s) > STUCK_AFTER_S

    def problems(self) -> list[tuple[str | None, str]]:
        """What fails the health check: the mesh that each problem concerns, if only one, and a sentence."""
        owned = self.owner.meshes
        recorded = [(at.partition("/")[0], cause) for at, cause in dict(self.status.problems).items()]
        found = [(at if at in owned else None, cause) for at, cause in recorded]
        found += [(name, f"The rounds of mesh {name!r} have stopped.") for name in self.overdue()]
        return found + [(None, "The worker has stopped working on its partitions.")] * self.is_stuck()

    def report(self) -> View:
        """What this worker tells the others about itself."""
        status = self.status
        return {
            "id": self.id,
            "model": status.model,
            "model_problem": status.model_problem,
            "problems": [{"mesh": mesh, "sentence": sentence} for mesh, sentence in self.problems()],
            "overdue": self.overdue(),
            "stuck": self.is_stuck(),
            "lag": sum(status.lag.values()),
            "records": status.records,
            "refusals": dict(status.refusals),
            "refused": msgspec.to_builtins(status.refused.entries()),
            "repairs": dict(status.repairs),
            "meshes": [self.overview(name) for name in sorted(self.meshes)],
        }

    def overview(self, name: str) -> View:
        if (latest := self.status.latest.get(name)) is None:
            return {"mesh": name}
        if latest not in self.overviews:
            self.overviews[latest] = overview(latest)
        return self.overviews[latest]

    async def answer(self, question: Question) -> Answer:
        """Never cancel this: a thread would go on reading a mesh after the lock is let go."""
        if not (latest := self.status.latest.get(question.mesh) or await self.recall(question.mesh)):
            return no_round(question.mesh)
        if kept := self.maps.get(latest, {}).get(question):
            return kept
        if not (actual := latest.hour if question.horizon == "hour" else latest.day):
            return failure(404, f"Mesh {question.mesh!r} has no forecast for the next day yet.")
        try:
            views = RoundViews(latest, actual, await self.what_ifs.ask(actual, question.changes))
            answer = await asyncio.wrap_future(self.thread.submit(look_up, question, views))
        except MeshcastError as error:
            return failure({NotFoundError: 404, OverBudgetError: 429}.get(type(error), 400), str(error))
        # Every open dashboard asks for the same map after each round.
        if question == Question("map", question.mesh, question.horizon):
            self.maps.setdefault(latest, {})[question] = answer
        return answer

    async def recall(self, name: str) -> Latest | None:
        """A worker that has just taken a mesh over holds no round of it, and works the last one out again."""
        async with self.owner.busy:
            if (
                name not in self.status.latest
                and name in self.meshes
                and (owned := self.owner.meshes.get(name))
            ):
                self.status.latest[name] = await asyncio.to_thread(self.owner.rounds.recall, owned)
            return self.status.latest.get(name)


def look_up(question: Question, views: RoundViews) -> Answer:
    page = slice(question.offset, question.offset + question.limit)
    match question.view:
        case "forecasts":
            return Answer.of(views.forecasts(page, question.node_id))
        case "links" | "what-if":
            return Answer.of(views.links(page, question.changed))
        case "router":
            return Answer.of(views.router(question.node_id or ""))
        case "link":
            return Answer.of(views.link(question.source, question.target))
        case "alerts":
            return Answer.of(views.alerts())
        case "map":
            return Answer.of(views.mesh_map())
