"""How every client reaches and reads the broker, and what to tell the user when it cannot."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    KafkaError,
    SaslAuthenticationFailed,
    TopicAuthorizationFailedError,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from streams.errors import MeshcastError
from streams.settings import Settings

CHECK_TIMEOUT_S = 8

# At the debug level aiokafka logs every request whole, and a SASL request holds the password.
logging.getLogger("aiokafka.conn").addFilter(lambda record: record.levelno > logging.DEBUG)
# It also reports each retry, ten a second, which Python prints even in programs that set up no logging.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


def client_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments for any aiokafka client. They may hold the password: never log them."""
    options: dict[str, Any] = {
        "bootstrap_servers": [f"{bracketed(host)}:{port}" for host, port in addresses(settings)],
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = ssl_context(settings)
    elif settings.ssl_cafile or settings.ssl_certfile:
        # Going on would send in the clear what the user believes to be encrypted.
        raise MeshcastError(
            "A certificate is set but TLS is off: set MESHCAST_SECURITY_PROTOCOL to SSL or SASL_SSL."
        )
    if settings.security_protocol.startswith("SASL"):
        if not (settings.sasl_username and settings.sasl_password):
            raise MeshcastError("SASL needs a login: set MESHCAST_SASL_USERNAME and MESHCAST_SASL_PASSWORD.")
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    return options


def addresses(settings: Settings) -> list[tuple[str, int]]:
    """The hosts and ports in MESHCAST_BROKER, which may list several."""
    try:
        hosts = collect_hosts(settings.broker.replace("kafka://", ""), randomize=False)
    except ValueError:
        hosts = []
    if not hosts or "@" in settings.broker or not all(host and 0 < port < 65536 for host, port, _ in hosts):
        # The value is not repeated, because a URL may hold a password.
        raise MeshcastError("MESHCAST_BROKER should be host:port, or several of them separated by commas.")
    return [(host, port) for host, port, _ in hosts]


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def ssl_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        if settings.ssl_certfile:
            # An empty password fails on an encrypted key, where none would prompt for one.
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password="")
    except OSError as error:
        raise MeshcastError(
            f"Cannot load the TLS files ({error.strerror}): MESHCAST_SSL_CAFILE, MESHCAST_SSL_CERTFILE and "
            "MESHCAST_SSL_KEYFILE should name readable, unencrypted PEM files."
        ) from None
    return context


async def check_broker(settings: Settings, *topics: str) -> None:
    """Raise a MeshcastError within seconds, unless a listed broker lets us in and lets us see the topics."""
    options, names = client_options(settings), list(map(settings.topic, topics))
    del options["bootstrap_servers"]
    attempts = [asyncio.create_task(greet(*address, options, names)) for address in addresses(settings)]
    faults = []
    try:
        for attempt in asyncio.as_completed(attempts):
            if (fault := await attempt) is None:
                return
            faults.append(fault)
    finally:
        for task in attempts:
            task.cancel()
    # A broker that is down says less than one that turned us away.
    raise MeshcastError(explain(min(faults, key=is_unreachable), settings))


async def greet(
    host: str, port: int, options: dict[str, Any], topics: Sequence[str] = ()
) -> Exception | None:
    """aiokafka's own bootstrap logs the cause of a failure and raises none, so connect directly."""
    try:
        async with asyncio.timeout(CHECK_TIMEOUT_S):
            connection = await create_conn(host, port, **options)
            try:
                found = await connection.send(MetadataRequest(list(topics), allow_auto_topic_creation=False))
            finally:
                connection.close()
    except (OSError, KafkaError, ValueError) as error:
        return error
    denied = [topic for code, topic, *_ in found.topics if code == TopicAuthorizationFailedError.errno]
    return TopicAuthorizationFailedError(", ".join(sorted(denied))) if denied else None


def is_unreachable(fault: Exception) -> bool:
    return isinstance(fault, OSError) and not isinstance(fault, ssl.SSLError | ConnectionResetError)


def explain(fault: Exception, settings: Settings) -> str:
    broker = f"Kafka at {settings.broker}"
    if isinstance(fault, ssl.SSLCertVerificationError):
        return (
            f"The certificate of {broker} is not trusted ({fault.verify_message.rstrip('.')}): set "
            "MESHCAST_SSL_CAFILE to its authority's, and use a host name that the certificate lists."
        )
    if isinstance(fault, TopicAuthorizationFailedError):
        return f"This login has no rights on {fault.args[0]}: grant those that docs/operating.md lists."
    if isinstance(fault, SaslAuthenticationFailed):
        return f"{broker} refused the login: check MESHCAST_SASL_USERNAME and MESHCAST_SASL_PASSWORD."
    if isinstance(fault, UnsupportedSaslMechanismError):
        return f"{broker} does not offer {settings.sasl_mechanism}: set MESHCAST_SASL_MECHANISM to its own."
    if is_unreachable(fault):
        return f"Cannot reach {broker}: start one with `meshcast broker`, or set MESHCAST_BROKER to yours."
    return (
        f"{broker} ended the {settings.security_protocol} connection: check the port, "
        "MESHCAST_SECURITY_PROTOCOL and, if it asks for a client certificate, MESHCAST_SSL_CERTFILE."
    )


@asynccontextmanager
async def consumer_of(settings: Settings, *topics: str) -> AsyncIterator[AIOKafkaConsumer]:
    """Reads every partition from its start, in no group, so that it leaves nothing on the broker.

    Look for a topic in `existing` first: subscribing to one that is missing may create it, wrongly set up.
    """
    names = map(settings.topic, topics)
    consumer = AIOKafkaConsumer(
        *names, auto_offset_reset="earliest", metadata_max_age_ms=30_000, **client_options(settings)
    )
    try:
        await consumer.start()
        yield consumer
    except TopicAuthorizationFailedError as error:
        raise read_denied(error) from None
    except KafkaError as error:
        raise MeshcastError(
            f"Cannot read from {settings.broker} ({type(error).__name__}): check Kafka's health."
        ) from None
    finally:
        task = asyncio.current_task()
        cancellations = task and task.cancelling()
        await consumer.stop()
        # aiokafka takes a cancellation that comes while it stops for its own, and the caller would never end.
        if task and task.cancelling() != cancellations:
            raise asyncio.CancelledError


def read_denied(error: TopicAuthorizationFailedError) -> MeshcastError:
    return MeshcastError(f"This login may not read {error.args[0]}: grant it Read on that topic.")


async def existing(settings: Settings, *topics: str) -> list[str]:
    """Those of the topics that exist, and that this login may see."""
    async with consumer_of(settings) as consumer:
        found = await consumer.topics()
    return [topic for topic in topics if settings.topic(topic) in found]


async def read_until(
    consumer: AIOKafkaConsumer, ends: dict[TopicPartition, int]
) -> AsyncIterator[ConsumerRecord]:
    """One partition after another, each up to its offset in `ends` or a little further."""
    for partition, end in ends.items():
        while await consumer.position(partition) < end:
            for message in (await consumer.getmany(partition, timeout_ms=500)).get(partition, []):
                yield message
