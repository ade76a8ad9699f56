"""Recognises one file or reply by its content, and hands it, piece by piece, to the reader for that."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from schemas.text import decode_json
from streams.ingest.collectors.gluon import inflate
from streams.ingest.collectors.influx import add_plain_json
from streams.ingest.collectors.registry import JSON_FORMATS, TEXT_FORMATS, json_format
from streams.ingest.loose import column_of
from streams.ingest.options import FORMATS, MAX_ROWS, MAX_TEXT_BYTES, Options, Unreadable
from streams.ingest.rows import field_for
from streams.ingest.tables.csv_text import find_header, is_table, read_csv
from streams.ingest.tables.json_records import add_plain, add_typed, are_rows
from streams.ingest.tables.records import TableReader
from streams.ingest.tables.sheet import Conventions, Sheet, read_parquet
from streams.ingest.telemetry import Document, Telemetry

UNKNOWN = f"it is in none of the known formats, which are {', '.join(FORMATS)}"
TOO_LONG = f"it has a line or a JSON document of over {MAX_TEXT_BYTES >> 30} GiB: split it"
JSON_START = re.compile(rb'^[ \t]*(\{\s*["}]|\[\s*[\[{\]])', re.MULTILINE)
FENCE = re.compile(rb"^```.*", re.MULTILINE)
MAX_TITLE_LINES = 10
HEAD_BYTES = 1 << 16
PIECE_BYTES = 4 << 20
PIECE_DOCUMENTS = 20_000


class Text:
    """A file's text in pieces of whole lines: UTF-8 with Unix line ends, each with its first position."""

    def __init__(self, file: BinaryIO, head: bytes, base: int) -> None:
        self.file, self.head, self.base = file, inflate(head) or head.removeprefix(b"\xef\xbb\xbf"), base
        self.undecodable: int | None = None
        """The position of the first line that was not UTF-8, and had its bad bytes replaced."""

    def __iter__(self) -> Iterator[Document]:
        piece, line, is_fenced = self.head, self.base + 1, self.head.startswith(b"```")
        while piece:
            if not piece.endswith(b"\n"):
                piece += self.file.readline(MAX_TEXT_BYTES)
            if len(piece) > MAX_TEXT_BYTES or line - self.base > MAX_ROWS:
                raise Unreadable(
                    TOO_LONG if len(piece) > MAX_TEXT_BYTES else f"it has over {MAX_ROWS:,} lines: split it"
                )
            if b"\r" in piece:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            try:
                piece.decode()
            except UnicodeDecodeError as error:
                self.undecodable = self.undecodable or line + piece.count(b"\n", 0, error.start)
                piece = piece.decode(errors="replace").encode()
            yield line, FENCE.sub(b"", piece) if is_fenced else piece
            done, piece = piece, self.file.read(PIECE_BYTES)
            line += done.count(b"\n") if piece else 0

    def require_utf8(self) -> None:
        """A collector may pass on a network's name in any encoding, but a table's names must be whole."""
        if self.undecodable:
            known = f"known formats: {', '.join(FORMATS)}"
            raise Unreadable(
                f"it is not UTF-8 text: unpack it, or save it as UTF-8 ({known})", self.undecodable
            )

    def strictly(self, pieces: Iterator[Document]) -> Iterator[Document]:
        for piece in pieces:
            self.require_utf8()
            yield piece


class Content:
    """Positions count lines, or an array's or a Parquet file's records, on from `base`."""

    def __init__(self, telemetry: Telemetry, options: Options, base: int = 0) -> None:
        self.telemetry, self.options, self.base = telemetry, options, base
        self.formats: set[str] = set()
        self.counts = "line"

    def read(self, file: BinaryIO) -> None:
        head, chosen = file.read(PIECE_BYTES), self.options.format
        if chosen == "parquet" or (not chosen and head.startswith(b"PAR1")):
            self.formats, self.counts = {"parquet"}, "row"
            source = file if file.seekable() else pa.py_buffer(head + file.read())
            TableReader(self.telemetry, self.options).read(read_parquet(source, self.base))
            return
        self.text = Text(file, head, self.base)
        rest = iter(self.text)
        line, start = next(rest, (0, b""))
        if not start.strip():
            raise Unreadable("it is empty")
        pieces, name = chain([(line, start)], rest), chosen or recognise(start[:HEAD_BYTES])
        if name in TEXT_FORMATS:
            self.formats.add(name)
            TEXT_FORMATS[name].read(pieces, self.telemetry)
        elif name == "csv":
            self.text.require_utf8()
            header = find_header(start)
            if header is None or not (chosen or is_table(header)):
                raise Unreadable("no line has known headings, such as timestamp" if chosen else UNKNOWN)
            self.formats.add(name)
            sheets = read_csv(self.text.strictly(pieces), header, self.telemetry.intake.refuse)
            TableReader(self.telemetry, self.options).read(sheets)
        else:
            self.read_json(self.decode(start, pieces))

    def read_json(self, documents: Iterator[Document]) -> None:
        foreign: dict[str, list[Document]] = defaultdict(list)
        strangers, name, conventions = [], None, Conventions()
        tables = TableReader(self.telemetry, self.options)
        # A piece at a time, because a decoded record takes several times the memory of its text.
        while piece := list(islice(documents, PIECE_DOCUMENTS)):
            records = []
            for position, document in piece:
                if name := self.format_of(document, name):
                    foreign[name].append((position, document))
                elif type(document) is dict:
                    records.append((position, document))
                else:
                    strangers.append(position)
            keys = dict.fromkeys(key for _, record in records for key in record)
            if are_rows(keys, self.options):
                self.text.require_utf8()
                self.formats.add("json")
                table = pa.table({key: column_of([row.get(key) for _, row in records]) for key in keys})
                tables.read([Sheet(table, np.array([position for position, _ in records]), conventions)])
            elif any(field_for(key) not in (None, "name") for key in keys):
                self.text.require_utf8()
                self.formats.add("json")
                add_typed(records, self.telemetry.intake, self.options, conventions)
                self.telemetry.intake.flush()
            else:
                strangers += [position for position, _ in records]
            self.formats |= foreign.keys()
            # Only a host's values as a whole show whether collectd's are rates.
            for found in [found for found in foreign if found != "collectd"]:
                JSON_FORMATS[found].read(foreign.pop(found), self.telemetry)
            self.telemetry.flush()
        if strangers and not self.formats:
            raise Unreadable(UNKNOWN)
        JSON_FORMATS["collectd"].read(foreign["collectd"], self.telemetry)
        for position in strangers:
            reason = "This is neither a record nor a known collector's output."
            self.telemetry.intake.refuse(position, "not_a_record", reason)

    def format_of(self, document: Any, likely: str | None = None) -> str | None:
        if self.options.format:
            return self.options.format if self.options.format in JSON_FORMATS else None
        is_dated = type(document) is dict and "timestamp" in document
        is_record = is_dated and ("node_id" in document or "source" in document)
        return None if is_record else json_format(document, likely)

    def decode(self, head: bytes, pieces: Iterator[Document]) -> Iterator[Document]:
        """Yield each line's value if the text is JSON Lines, else its one value or its array's entries."""
        start = JSON_START.search(head, 0, HEAD_BYTES)
        title, body = head[: start.start() if start else 0], head[start.start() if start else 0 :].strip()
        # In an indented document, the first line is no more than its opening.
        is_lines = start and b"\n" not in start[0] and (b"\n" in body or len(head) >= PIECE_BYTES)
        if is_lines and any(map(is_json, body.split(b"\n", 3)[:3])):
            yield from self.decode_lines(pieces)
            return
        parts, size = [], 0
        for _, piece in pieces:
            parts.append(piece)
            if (size := size + len(piece)) > MAX_TEXT_BYTES:
                raise Unreadable(TOO_LONG)
        data = b"".join(parts)
        if not title and body.startswith(b"[") and self.may_be_plain(head):
            with suppress(msgspec.DecodeError, RecursionError):
                entries = list(map(bytes, msgspec.json.decode(data, type=list[msgspec.Raw])))
                if add_plain(entries, self.base + 1, self.telemetry.intake):
                    self.formats, self.counts = {"json"}, "record"
                    return
        skipped = title.count(b"\n")
        try:
            whole = decode_json(b"\n" * skipped + data[len(title) :])
        except ValueError as error:
            raise Unreadable(f"it is not valid JSON ({error}): mend it, or save it again") from None
        yield from self.decode_lines(iter([(self.base + 1, title)]))
        if type(whole) is list and (not whole or type(whole[0]) is list or json_format(whole) != "collectd"):
            self.counts = "record"
            yield from enumerate(whole, self.base + 1)
        else:
            yield self.base + skipped + 1, whole

    def may_be_plain(self, text: bytes) -> bool:
        """Whether it begins with a record, and no option asks for its text to be read in another way."""
        needs_care = self.options.timezone or self.options.decimal or self.text.undecodable
        start = text[: text.find(b"}", 0, HEAD_BYTES)] if b"}" in text[:HEAD_BYTES] else b""
        is_record = b'"timestamp"' in start and (b'"node_id"' in start or b'"source"' in start)
        return is_record and not (needs_care or b'"nodes"' in start or self.options.format in JSON_FORMATS)

    def decode_lines(self, pieces: Iterator[Document]) -> Iterator[Document]:
        may_be_telegraf = self.options.format in (None, "telegraf")
        for first, piece in pieces:
            lines = piece.rstrip(b"\n").split(b"\n")
            positions = range(first, first + len(lines))
            if self.may_be_plain(piece) and add_plain(lines, first, self.telemetry.intake):
                self.formats.add("json")
            elif may_be_telegraf and add_plain_json(lines, positions, self.telemetry):
                self.formats.add("telegraf")
            else:
                yield from self.decode_some(lines, first)

    def decode_some(self, lines: list[bytes], first: int) -> Iterator[Document]:
        for position, line in enumerate(lines, first):
            try:
                value = decode_json(line)
            except ValueError as error:
                if line.strip():
                    reason = f"The line is not valid JSON: {error}.".replace("line 1 ", "")
                    self.telemetry.intake.refuse(position, "bad_json", reason)
                continue
            if type(value) is list and not self.format_of(value):
                yield from ((position, entry) for entry in value)
            else:
                yield position, value


def is_json(line: bytes) -> bool:
    """A long line is taken on trust, which spares decoding a whole map twice."""
    try:
        return line.rstrip().endswith((b"}", b"]")) and (len(line) > HEAD_BYTES or bool([decode_json(line)]))
    except ValueError:
        return False


def recognise(head: bytes) -> str:
    start = JSON_START.search(head)
    if start and head.count(b"\n", 0, start.start()) <= MAX_TITLE_LINES:
        return "json"
    lines = head.split(b"\n", 100)[:100]
    return next((name for name, reader in TEXT_FORMATS.items() if reader.recognises(lines)), "csv")
