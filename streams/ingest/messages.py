"""Kafka values for the worker: Meshcast's own JSON, and Telegraf's and collectd's output."""

import re
from collections.abc import Iterable, Sequence

from schemas.limits import MAX_MESSAGE_BYTES
from schemas.text import decode_json
from streams.ingest.collectors import influx
from streams.ingest.collectors.registry import JSON_FORMATS, json_format
from streams.ingest.decoder import Intake
from streams.ingest.telemetry import Document, Telemetry

COLLECTOR = re.compile(rb'(\{"fields":\{|\[\{"values":\[)(?!.*"node_id")', re.DOTALL)
"""How Telegraf's JSON and collectd's begin."""
FOREIGN = re.compile(rb'[^{]|\{"fields"')
UNKNOWN = "The message is not a record, nor Telegraf's or collectd's output: send it with `meshcast publish`."


def read_messages(intake: Intake, values: Sequence[bytes], positions: Sequence[int]) -> None:
    """Add every value to `intake`, or refuse it there. Each is read by itself, and nothing is raised."""
    # The intake hands back what is foreign, but failing to decode a value costs more than decoding it.
    is_foreign = values and FOREIGN.match(values[0]) and max(map(len, values)) <= MAX_MESSAGE_BYTES
    telemetry = Telemetry(intake)
    if is_foreign and are_lines(values):
        influx.read_texts(values, positions, telemetry)
    else:
        skip = is_foreign and all(map(COLLECTOR.match, values))
        read_foreign(
            zip(positions, values, strict=True) if skip else intake.add_messages(values, positions), telemetry
        )
    telemetry.close()


def are_lines(values: Sequence[bytes]) -> bool:
    text = b"".join(values)
    return not any(sign in text for sign in (b"{", b"[", b"\xef")) and all(map(bytes.strip, values))


def read_foreign(messages: Iterable[Document], telemetry: Telemetry) -> None:
    lines = []
    for position, value in messages:
        if value.startswith((b"{", b"[")):
            read_json(position, value, telemetry)
        elif value:
            lines.append((position, value))
        else:
            telemetry.intake.refuse(position, "empty", "The message is empty.")
    influx.read_texts([value for _, value in lines], [position for position, _ in lines], telemetry)


def read_json(position: int, value: bytes, telemetry: Telemetry) -> None:
    try:
        document = decode_json(value)
    except ValueError:
        # JSON Lines, or broken: the intake splits the one and refuses the other.
        for _, line in telemetry.intake.add_messages([value], [position]):
            if line != value:
                read_messages(telemetry.intake, [line], [position])
        return
    name = json_format(document)
    if name in ("telegraf", "collectd"):
        JSON_FORMATS[name].read([(position, document)], telemetry)
    else:
        telemetry.intake.refuse(position, "unknown_format", UNKNOWN)
