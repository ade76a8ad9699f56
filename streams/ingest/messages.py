"""Kafka values for the worker: Meshcast's own JSON, and Telegraf's and collectd's output."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from schemas.limits import MAX_MESSAGE_BYTES
from schemas.text import decode_json
from streams.ingest.collectors import collectd, influx
from streams.ingest.collectors.registry import json_format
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
    elif not (is_foreign and all(map(COLLECTOR.match, values))):
        read_foreign(intake.add_messages(values, positions), telemetry)
    elif not influx.add_plain_json(values, positions, telemetry):
        read_foreign(zip(positions, values, strict=True), telemetry)
    telemetry.close()


def are_lines(values: Sequence[bytes]) -> bool:
    text = b"".join(values)
    return not any(sign in text for sign in (b"{", b"[", b"\xef")) and all(map(bytes.strip, values))


def read_foreign(messages: Iterable[Document], telemetry: Telemetry) -> None:
    intake, lines, metrics = telemetry.intake, [], []
    for position, value in messages:
        if not value:
            intake.refuse(position, "empty", "The message is empty.")
        elif not value.startswith((b"{", b"[")):
            lines.append((position, value))
        elif (document := decoded(position, value, intake)) is None:
            continue
        elif (name := json_format(document)) == "telegraf":
            metrics.append((position, document))
        elif name == "collectd":
            # By itself, since what else is in the fetch must not decide whether its values are rates.
            collectd.read_collectd([(position, document)], telemetry)
        else:
            intake.refuse(position, "unknown_format", UNKNOWN)
    influx.read_telegraf(metrics, telemetry)
    influx.read_texts([value for _, value in lines], [position for position, _ in lines], telemetry)


def decoded(position: int, value: bytes, intake: Intake) -> Any:
    """None for JSON Lines or broken JSON: the intake splits the one and refuses the other."""
    try:
        return decode_json(value)
    except ValueError:
        for _, line in intake.add_messages([value], [position]):
            if line != value:
                read_messages(intake, [line], [position])
        return None
