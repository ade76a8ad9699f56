"""Answers questions on this worker and the meshes that it owns, whichever worker was asked."""

import asyncio
import secrets
import time
from bisect import bisect_left
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from schemas.limits import MAX_ROUTERS
from schemas.outputs import SCHEMA
from streams.rounds.forecast import encode
from streams.rounds.mesh import Mesh
from streams.runtime.owner import Owner
from streams.runtime.status import Latest
from streams.web import views

MAX_PAGE = 5_000
# Longer than the recovery or the round of the largest mesh.
STUCK_AFTER_S = 600


class Question(msgspec.Struct, frozen=True):
    view: Literal["forecasts", "map", "router"]
    mesh: str
    node_id: str | None = None
    offset: Annotated[int, msgspec.Meta(ge=0, le=MAX_ROUTERS)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)] = 1_000


class Answer(NamedTuple):
    status: int
    body: bytes


def refusal(status: int, sentence: str) -> Answer:
    return Answer(status, encode({"schema": SCHEMA, "error": sentence}))


def no_round(mesh: str) -> Answer:
    return refusal(404, f"No worker has a round for mesh {mesh!r}: /api/status lists the meshes.")


class Desk:
    def __init__(self, owner: Owner, has_duty: Callable[[], bool]) -> None:
        """`has_duty` says whether the worker holds partitions that meshes live in, or is rebalancing."""
        self.owner, self.status, self.has_duty = owner, owner.status, has_duty
        self.off_duty_at_s = time.time()
        self.id = secrets.token_hex(4)
        self.overviews: WeakKeyDictionary[Latest, views.View] = WeakKeyDictionary()
        self.maps: WeakKeyDictionary[Latest, bytes] = WeakKeyDictionary()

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

    def report(self) -> views.View:
        status = self.status
        return {
            "id": self.id,
            "model": status.model,
            "model_problem": status.model_problem,
            "overdue": self.overdue(),
            "stuck": self.is_stuck(),
            "lag": sum(status.lag.values()),
            "records": status.records,
            "refusals": dict(status.refusals),
            "repairs": dict(status.repairs),
            "meshes": [self.overview(name) for name in sorted(self.meshes)],
        }

    def overview(self, name: str) -> views.View:
        if (latest := self.status.latest.get(name)) is None:
            return {"mesh": name}
        if latest not in self.overviews:
            self.overviews[latest] = views.overview(latest)
        return self.overviews[latest]

    async def answer(self, question: Question) -> Answer:
        """Never cancel this: its thread would go on reading a mesh after the lock is let go."""
        if latest := self.status.latest.get(question.mesh):
            if question.view == "forecasts":
                return await asyncio.to_thread(self.look_up, question, latest, None)
            if question.view == "map" and latest in self.maps:
                return Answer(200, self.maps[latest])
        async with self.owner.busy:
            owned = self.owner.meshes.get(question.mesh)
            if not owned or question.mesh not in self.meshes:
                return no_round(question.mesh)
            if question.mesh not in self.status.latest:
                self.status.latest[question.mesh] = await asyncio.to_thread(self.owner.rounds.recall, owned)
            return await asyncio.to_thread(
                self.look_up, question, self.status.latest[question.mesh], owned.mesh
            )

    def look_up(self, question: Question, latest: Latest, mesh: Mesh | None) -> Answer:
        if mesh and question.view == "map":
            if latest not in self.maps:
                self.maps[latest] = encode(views.mesh_map(latest, mesh))
            return Answer(200, self.maps[latest])
        if question.view == "forecasts" and question.node_id is None:
            return Answer(200, encode(views.forecasts(latest, question.offset, question.limit)))
        node_ids, node_id = latest.outlook.forecast.node_ids, question.node_id or ""
        node = bisect_left(node_ids, node_id)
        if node_id not in node_ids[node : node + 1]:
            return refusal(404, f"Mesh {question.mesh!r} has no forecast for node_id {node_id!r}.")
        if mesh and question.view == "router":
            return Answer(200, encode({"schema": SCHEMA, **views.router(latest, mesh, node)}))
        return Answer(200, encode(views.forecasts(latest, node, 1) | {"next_offset": None}))
