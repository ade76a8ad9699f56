"""The routes, all of them read-only."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import get_args

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from schemas.inputs import DEFAULT_MESH
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.owner import Owner
from streams.web import assets
from streams.web.listener import is_own_name
from streams.web.metrics import WorkerMetrics
from streams.web.questions import Answer, Question, Responder, ViewName, failure
from streams.web.relay import WorkerRelay
from streams.web.views import View, refusals
from streams.web.what_if import Changes

BROKER_PATIENCE_S = 45
WHAT_IF_PARAMETERS = (*Changes.__struct_fields__, "mesh", "horizon", "changed", "offset", "limit")


def respond(answer: Answer) -> web.Response:
    headers = {"Retry-After": "5"} if answer.status == 429 else {}
    return web.json_response(body=answer.body, status=answer.status, headers=headers)


class Site:
    def __init__(self, relay: WorkerRelay, listener: socket.socket, web_host: str) -> None:
        self.relay, self.responder, self.listener, self.web_host = relay, relay.responder, listener, web_host
        self.files, self.headers = assets.files(), assets.headers()

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self.guard])
        application.add_routes(
            [
                web.get("/healthz", self.health),
                web.get("/metrics", self.metrics),
                web.get("/api/status", self.status),
                web.get("/api/refusals", self.refusals),
                web.get(f"/api/{{view:{'|'.join(get_args(ViewName))}}}", self.view),
                *(web.get(path, self.file) for path in self.files),
            ]
        )
        return application

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "localhost")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            if is_own_name(name, self.listener, self.web_host):
                response = await handler(request)
            else:
                response = respond(failure(403, "Unknown host name: use the address, or pass --web-host."))
        except web.HTTPClientError as error:
            response = respond(failure(error.status, f"{error.reason}: GET /api/status is a place to start."))
        response.headers.update(self.headers)
        return response

    async def file(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(self.files[request.path])

    def problems(self) -> list[str]:
        problems = [sentence for _, sentence in self.responder.problems()]
        if time.monotonic() - self.relay.stored_at_s > BROKER_PATIENCE_S:
            problems.append(f"Kafka has stored nothing from this worker for {BROKER_PATIENCE_S} s.")
        return problems

    async def health(self, request: web.Request) -> web.Response:
        problems = self.problems()
        view: View = {"status": "failing" if problems else "ok", "problems": problems}
        # A restart would not set a router's clock, so that is only a warning.
        if warnings := [
            f"Mesh {name!r} has routers with a wrong clock: /api/alerts names them."
            for name, latest in self.responder.status.latest.items()
            if latest.wrong_clocks
        ]:
            view["warnings"] = warnings
        return respond(Answer.of(view, 503 if problems else 200))

    async def metrics(self, request: web.Request) -> web.Response:
        metrics = WorkerMetrics(self.responder.status, not self.problems(), self.relay.settings)
        body = await asyncio.wrap_future(self.responder.thread.submit(metrics.render))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def status(self, request: web.Request) -> web.Response:
        reports = self.relay.workers()
        meshes = {each["mesh"]: each for report in reversed(reports) for each in report["meshes"]}
        refusing = {each["mesh"] for report in reports for each in report["refused"]} - {None}
        workers = [
            {name: value for name, value in report.items() if name != "refused"}
            | {"meshes": [each["mesh"] for each in report["meshes"]]}
            for report in reports
        ]
        view = {
            "problems": self.problems(),
            "meshes": [meshes[name] for name in sorted(meshes)],
            "meshes_with_refusals": sorted(refusing),
            "refusals_without_mesh": refusals(reports, None),
            "workers": workers,
        }
        return respond(Answer.of(view))

    async def refusals(self, request: web.Request) -> web.Response:
        mesh = request.query.get("mesh", DEFAULT_MESH)
        return respond(Answer.of({"mesh": mesh, "refusals": refusals(self.relay.workers(), mesh)}))

    async def view(self, request: web.Request) -> web.Response:
        try:
            question = question_of(request)
        except ValueError as error:
            return respond(failure(400, f"The query is wrong: {error}."))
        return respond(await self.relay.ask(question))


def question_of(request: web.Request) -> Question:
    view, query = request.match_info["view"], request.query
    # A misspelt change would otherwise be answered with the mesh as it is.
    if view == "what-if" and (unknown := sorted(query.keys() - WHAT_IF_PARAMETERS)):
        raise ValueError(f"{unknown[0]!r} is none of {', '.join(WHAT_IF_PARAMETERS)}")
    changes = {name: query.getall(name, []) for name in Changes.__struct_fields__}
    given = {"mesh": DEFAULT_MESH, **query, "view": view, "changes": changes}
    return msgspec.convert(given, Question, strict=False)


@asynccontextmanager
async def serve(
    owner: Owner, listener: socket.socket | None, web_host: str, has_duty: Callable[[], bool]
) -> AsyncIterator[None]:
    """A worker without a port still answers the other workers."""
    async with AsyncExitStack() as stack:
        outbox = await stack.enter_async_context(Outbox(owner.settings, "lz4", patience_s=5))
        relay = WorkerRelay(Responder(owner, has_duty), outbox)
        tasks = [asyncio.create_task(relay.speak()), asyncio.create_task(relay.listen())]
        stack.push_async_callback(asyncio.wait, tasks)
        for task in tasks:
            stack.callback(task.cancel)
        if listener:
            application = Site(relay, listener, web_host).application()
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener).start()
        yield
