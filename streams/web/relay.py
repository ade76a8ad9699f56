"""Lets any worker's dashboard show any mesh, through Kafka, so that no worker needs another's port.

Every worker reads the whole `dashboard` topic, from its end. Each writes a report on itself every few
seconds, and answers the questions that are put to it. A long message goes as numbered pieces under one key.
"""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from streams.errors import MeshcastError
from streams.runtime.kafka.connection import client_options
from streams.runtime.kafka.outbox import Outbox
from streams.web.questions import Answer, Question, Responder, failure, no_round

log = logging.getLogger(__name__)

TOPIC = "dashboard"
REPORT_EVERY_S = 2.0
GONE_AFTER_S = 15.0
ANSWER_WITHIN_S = 15.0
MAX_OPEN_QUESTIONS = 32
MAX_PIECES = 200
# More than a piece takes beside its data.
HEADER_BYTES = 200
BUSY = failure(503, "The worker that owns this mesh is busy or away: try again in a moment.")


class Piece(msgspec.Struct):
    kind: Literal["report", "question", "answer"]
    sender: str
    to: str
    ticket: str
    status: int
    number: int
    of: Annotated[int, msgspec.Meta(le=MAX_PIECES)]
    data: bytes
    format: Literal[2] = 2
    """During an upgrade, workers of different formats do not hear each other."""


class WorkerRelay:
    def __init__(self, responder: Responder, outbox: Outbox) -> None:
        self.responder, self.outbox, self.settings = responder, outbox, outbox.settings
        self.reports: dict[str, tuple[float, dict[str, Any]]] = {}
        self.waiting: dict[str, asyncio.Future[Answer]] = {}
        self.answering: set[asyncio.Task[Answer]] = set()
        self.unfinished: OrderedDict[tuple[str, str], list[bytes]] = OrderedDict()
        self.stored_at_s = time.monotonic()
        """When the broker last acknowledged a report."""

    def workers(self) -> list[dict[str, Any]]:
        """This worker's report, then those of the others, the freshest first."""
        since_s = time.monotonic() - GONE_AFTER_S
        self.reports = {worker: entry for worker, entry in self.reports.items() if entry[0] > since_s}
        others = sorted(self.reports.values(), key=lambda entry: -entry[0])
        return [self.responder.report(), *(report for _, report in others)]

    async def ask(self, question: Question) -> Answer:
        if max(len(self.waiting), len(self.answering)) >= MAX_OPEN_QUESTIONS:
            return BUSY
        owners = (w["id"] for w in self.workers() for each in w["meshes"] if each["mesh"] == question.mesh)
        if (owner := next(owners, None)) is None:
            return no_round(question.mesh)
        ticket = secrets.token_hex(8)
        try:
            async with asyncio.timeout(ANSWER_WITHIN_S):
                if owner == self.responder.id:
                    return await asyncio.shield(self.start_answering(question))
                self.waiting[ticket] = asyncio.Future()
                await self.send("question", msgspec.json.encode(question), owner, ticket)
                return await self.waiting[ticket]
        except TimeoutError:
            return BUSY
        finally:
            self.waiting.pop(ticket, None)

    def start_answering(self, question: Question, asked: Piece | None = None) -> asyncio.Task[Answer]:
        async def answer() -> Answer:
            found = await self.responder.answer(question)
            if asked:
                await self.send("answer", found.body, asked.sender, asked.ticket, found.status)
            return found

        task = asyncio.create_task(answer())
        self.answering.add(task)
        task.add_done_callback(self.answering.discard)
        return task

    async def send(self, kind: Any, body: bytes, to: str = "", ticket: str = "", status: int = 200) -> bool:
        size = self.outbox.limit(TOPIC) - HEADER_BYTES
        parts = [body[at : at + size] for at in range(0, len(body), size)]
        for number, part in enumerate(parts):
            piece = Piece(kind, self.responder.id, to, ticket, status, number, len(parts), part)
            self.outbox.add(TOPIC, self.responder.id.encode(), msgspec.msgpack.encode(piece))
        try:
            await self.outbox.flush()
        except MeshcastError:
            return False
        return True

    async def speak(self) -> None:
        while True:
            if await self.send("report", msgspec.json.encode(self.responder.report())):
                self.stored_at_s = time.monotonic()
            await asyncio.sleep(REPORT_EVERY_S)

    async def listen(self) -> None:
        while True:
            # The broker answers as soon as there is a message, so a long wait only saves idle requests.
            options = client_options(self.settings) | {
                "fetch_max_wait_ms": 5_000,
                "consumer_timeout_ms": 5_000,
            }
            consumer = AIOKafkaConsumer(self.settings.topic(TOPIC), **options)
            try:
                await consumer.start()
                async for message in consumer:
                    with suppress(msgspec.DecodeError, ValueError):
                        self.receive(msgspec.msgpack.decode(message.value or b"", type=Piece))
            except KafkaError as error:
                log.warning("Cannot hear the other workers (%s); trying again.", type(error).__name__)
            finally:
                await consumer.stop()
            await asyncio.sleep(GONE_AFTER_S)

    def receive(self, piece: Piece) -> None:
        if piece.sender == self.responder.id or piece.to not in ("", self.responder.id):
            return
        if (body := self.assemble(piece)) is None:
            return
        if piece.kind == "report":
            self.reports[piece.sender] = time.monotonic(), msgspec.json.decode(body)
        elif piece.kind == "question" and len(self.answering) < MAX_OPEN_QUESTIONS:
            self.start_answering(msgspec.json.decode(body, type=Question), piece)
        elif piece.kind == "answer" and (asker := self.waiting.get(piece.ticket)) and not asker.done():
            asker.set_result(Answer(piece.status, body))

    def assemble(self, piece: Piece) -> bytes | None:
        """Return the whole message with its last piece. One that came twice, or out of turn, is ignored."""
        key = piece.sender, piece.ticket
        parts = self.unfinished.pop(key, [])
        if piece.number in (0, len(parts)):
            parts[piece.number :] = [piece.data]
        if len(parts) == piece.of:
            return b"".join(parts)
        self.unfinished[key] = parts
        if len(self.unfinished) > MAX_OPEN_QUESTIONS:
            self.unfinished.popitem(last=False)
        return None
