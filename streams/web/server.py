"""The routes, all of them read-only."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from schemas.inputs import DEFAULT_MESH
from schemas.outputs import SCHEMA
from streams.rounds.forecast import encode
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.owner import Owner
from streams.web import assets
from streams.web.desk import Answer, Desk, Question, refusal
from streams.web.listener import is_own_name
from streams.web.metrics import Figures
from streams.web.relay import Relay

BROKER_PATIENCE_S = 45


def respond(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, body=answer.body, content_type="application/json")


class Site:
    def __init__(self, relay: Relay, listener: socket.socket, web_host: str) -> None:
        self.relay, self.desk, self.listener, self.web_host = relay, relay.desk, listener, web_host
        self.files, self.headers = assets.files(), assets.headers()

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self.guard])
        application.add_routes(
            [
                web.get("/healthz", self.health),
                web.get("/metrics", self.metrics),
                web.get("/api/status", self.status),
                web.get("/api/{view:forecasts|map|router}", self.view),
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
                response = respond(refusal(403, "Unknown host name: use the address, or pass --web-host."))
        except web.HTTPClientError as error:
            response = respond(refusal(error.status, f"{error.reason}: GET /api/status is a place to start."))
        response.headers.update(self.headers)
        return response

    async def file(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(self.files[request.path])

    def problems(self) -> list[str]:
        problems = [f"The rounds of mesh {name!r} have stopped." for name in self.desk.overdue()]
        if self.desk.is_stuck():
            problems.append("The worker has stopped working on its partitions.")
        if time.monotonic() - self.relay.stored_at_s > BROKER_PATIENCE_S:
            problems.append(f"Kafka has stored nothing from this worker for {BROKER_PATIENCE_S} s.")
        return [*problems, *self.desk.status.problems.values()]

    async def health(self, request: web.Request) -> web.Response:
        problems = self.problems()
        body = encode({"schema": SCHEMA, "status": "failing" if problems else "ok", "problems": problems})
        return respond(Answer(503 if problems else 200, body))

    async def metrics(self, request: web.Request) -> web.Response:
        figures = Figures(self.desk.status, not self.problems(), self.relay.settings.metrics_routers)
        body = await asyncio.to_thread(figures.render)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def status(self, request: web.Request) -> web.Response:
        workers = self.relay.workers()
        meshes = {each["mesh"]: each for worker in reversed(workers) for each in worker["meshes"]}
        body = {
            "schema": SCHEMA,
            "problems": self.problems(),
            "meshes": [meshes[name] for name in sorted(meshes)],
            "workers": [{**each, "meshes": [mesh["mesh"] for mesh in each["meshes"]]} for each in workers],
        }
        return respond(Answer(200, encode(body)))

    async def view(self, request: web.Request) -> web.Response:
        try:
            given = {"mesh": DEFAULT_MESH, **request.query, **request.match_info}
            question = msgspec.convert(given, Question, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            return respond(refusal(400, f"The query is wrong: {error}."))
        return respond(await self.relay.ask(question))


@asynccontextmanager
async def serve(
    owner: Owner, listener: socket.socket | None, web_host: str, has_duty: Callable[[], bool]
) -> AsyncIterator[None]:
    """A worker without a port still answers the other workers."""
    async with AsyncExitStack() as stack:
        outbox = await stack.enter_async_context(Outbox(owner.settings, "lz4", patience_s=5))
        relay = Relay(Desk(owner, has_duty), outbox)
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
