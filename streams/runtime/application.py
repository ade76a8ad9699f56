"""Configures Faust, and starts and stops the two stages with it."""

import asyncio
import os
import socket
import sys
import threading
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NoReturn

import faust
from faust.app.base import BootStrategy
from faust.transport.drivers.aiokafka import Transport
from faust.types import Message, TopicT
from yarl import URL

from models.errors import ModelError
from streams.errors import MeshcastError
from streams.runtime.consumer import FetchConsumer
from streams.runtime.ingest import Ingest
from streams.runtime.kafka.connection import check_broker, client_options
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.kafka.topics import ensure_topics, wait_for_group
from streams.runtime.memory import collect_less_often, reuse_freed_memory
from streams.runtime.models import Models
from streams.runtime.owner import Owner
from streams.runtime.recovery import Tables
from streams.runtime.rounds import Rounds
from streams.runtime.status import WorkerStatus
from streams.runtime.store import AcknowledgedTable
from streams.settings import Settings
from streams.web.listener import listen, url_of
from streams.web.server import serve

# A stop does not wait for ever on a broker that is down: what was not committed is read again.
STOP_TIMEOUT_S = 20
EXIT_TIMEOUT_S = 30


class FetchTransport(Transport):
    Consumer = FetchConsumer


class Unchanged(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Message, **options: Any) -> Any:
        return message.value


class Boot(BootStrategy):
    enable_kafka_producer = False
    enable_web = False  # Faust's own server shows tables and topics to anyone who asks.


class Worker(faust.Worker):
    """Reports what the user can put right in one sentence, where Faust would log a traceback."""

    app: "Application"

    def __init__(self, app: "Application", **options: Any) -> None:
        super().__init__(app, **options)
        try:
            # Now, so that the banner can give the address.
            app.listener = listen(app.conf) if app.conf.web_enabled else None
        except MeshcastError as error:
            fail(error)

    def execute_from_commandline(self) -> NoReturn:
        try:
            self.loop.run_until_complete(self.app.prepare())
        except (MeshcastError, ModelError) as error:
            self.loop.run_until_complete(self.app.resources.aclose())
            fail(error)
        try:
            super().execute_from_commandline()
        finally:
            if self.app.refusal:
                fail(self.app.refusal)


def fail(error: Exception) -> NoReturn:
    print(f"meshcast: {error}", file=sys.__stderr__)
    raise SystemExit(1)


class Application(faust.App):
    BootStrategy = Boot

    def __init__(self, settings: Settings) -> None:
        self.settings, self.client_options = settings, client_options(settings)
        super().__init__(
            settings.topic("workers"),
            broker=[f"kafka://{address}" for address in self.client_options["bootstrap_servers"]],
            datadir=settings.data_dir / settings.topic("worker"),
            Worker=Worker,
            Table=AcknowledgedTable,
            TableManager=Tables,
            web_bind="127.0.0.1",
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            # A killed worker's partitions wait this long for another, its own restart included.
            broker_session_timeout=10,
            broker_heartbeat_interval=1,
            broker_request_timeout=30,
            broker_rebalance_timeout=120,
        )
        self.status = WorkerStatus()
        self.listener: socket.socket | None = None
        self.refusal: MeshcastError | None = None
        self.resources = AsyncExitStack()
        self.state_table, self.graph_table = self.stored("state"), self.stored("graph")

    def stored(self, name: str) -> AcknowledgedTable:
        raw = faust.Schema[bytes, bytes](key_serializer="raw", value_serializer="raw", allow_empty=True)
        changelog = self.topic(
            self.settings.topic(f"{name}-changelog"), schema=raw, acks=False, maxsize=131_072
        )
        table = self.Table(name, schema=raw, changelog_topic=changelog, recovery_buffer_size=16)
        assert isinstance(table, AcknowledgedTable)
        return table

    def deliveries(self, *names: str) -> TopicT:
        """Topics whose events are whole deliveries; see `streams.runtime.consumer`."""
        return self.topic(
            *map(self.settings.topic, names), schema=Unchanged(key_serializer="raw"), acks=False
        )

    @property
    def web_server_url(self) -> URL:
        return URL(url_of(self.listener) if self.listener else "")

    def _new_transport(self) -> FetchTransport:
        return FetchTransport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """All state is in Kafka, so a worker needs no disk."""

    async def prepare(self) -> None:
        reuse_freed_memory()
        await check_broker(self.settings)
        from models.forecaster import load_forecaster

        load = partial(load_forecaster, self.settings.model, self.settings.device)
        models = Models(load, self.settings.model, self.status)
        await ensure_topics(self.settings)
        await wait_for_group(self.settings)
        # Outside programs may lack a codec, so only the internal topics are compressed.
        public = await self.resources.enter_async_context(Outbox(self.settings, patience_s=None))
        internal = await self.resources.enter_async_context(Outbox(self.settings, "snappy", patience_s=None))
        self.state_table.outbox = self.graph_table.outbox = internal
        self.ingest = Ingest(public, internal, self.status)
        tables = self.state_table, self.graph_table
        rounds = Rounds(models, public, self.status)
        self.owner = Owner(self.settings, tables, public, rounds, self.status)
        self.resources.callback(asyncio.create_task(models.watch()).cancel)
        web = serve(self.owner, self.listener, self.conf.web_host, self.has_duty)
        await self.resources.enter_async_context(web)
        collect_less_often()

    def has_duty(self) -> bool:
        assigned = self.assignor.assigned_actives()
        return self.rebalancing or any(tp.topic == self.settings.topic("batches") for tp in assigned)

    def refuse(self, error: MeshcastError) -> None:
        self.refusal = error
        self.stopping = asyncio.ensure_future(self.beacon.root.data.stop())  # type: ignore[union-attr]

    async def on_stop(self) -> None:
        # Faust's own stop has no time limit, and ending at any moment is as safe as a crash.
        deadline = threading.Timer(EXIT_TIMEOUT_S, os._exit, [int(bool(self.refusal or self.crashed))])
        deadline.daemon = True
        deadline.start()
        if isinstance(self._consumer, FetchConsumer) and not (self.refusal or self.crashed):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._consumer.finish(), STOP_TIMEOUT_S)
        await super().on_stop()

    async def on_shutdown(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.resources.aclose(), 2)


def create_app() -> Application:
    try:
        return Application(Settings.from_environment())
    except MeshcastError as error:
        fail(error)
