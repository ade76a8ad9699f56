"""Recognises one file or reply by its content, and hands it to the reader for that."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.registry import JSON_READERS, TEXT_READERS, json_format
from streams.ingest.collectors.respondd import inflate
from streams.ingest.options import FORMATS, Options, Unreadable
from streams.ingest.tables.csv_text import find_header, is_table, read_csv
from streams.ingest.tables.names import is_field
from streams.ingest.tables.records import add_sheet, read_parquet, tabulate
from streams.ingest.tables.sheet import Sheet

UNKNOWN = f"it is in none of the known formats, which are {', '.join(FORMATS)}"
JSON_START = re.compile(rb'^[ \t]*(\{\s*["}]|\[\s*[\[{\]])', re.MULTILINE)
FENCE = re.compile(r"^```.*", re.MULTILINE)
MAX_TITLE_LINES = 10
HEAD_BYTES = 1 << 16
CHUNK_RECORDS = 500_000


class Content:
    """Positions count lines, or an array's or a Parquet file's records, on from `base`."""

    def __init__(self, harvest: Harvest, options: Options, base: int = 0) -> None:
        self.harvest, self.options, self.base = harvest, options, base
        self.formats: set[str] = set()
        self.counts = "line"

    def read(self, data: bytes) -> None:
        if self.options.format == "parquet" or (not self.options.format and data.startswith(b"PAR1")):
            self.formats, self.counts = {"parquet"}, "row"
            self.add(read_parquet(pa.py_buffer(data)))
            return
        data = as_text(data)
        name = self.options.format or recognise(data[:HEAD_BYTES])
        if name in TEXT_READERS:
            self.formats.add(name)
            TEXT_READERS[name].read(list(enumerate(data.split(b"\n"), self.base + 1)), self.harvest)
        elif name == "csv":
            header = find_header(data)
            if header is None or not (self.options.format or is_table(header)):
                raise Unreadable(
                    "no line has known headings, such as timestamp" if self.options.format else UNKNOWN
                )
            self.formats.add(name)
            self.add(read_csv(data, header, self.refuse))
        else:
            self.read_json(data)

    def refuse(self, line: int, code: str, reason: str) -> None:
        self.harvest.intake.refuse(self.base + line, code, reason)

    def add(self, sheet: Sheet, by_record: bool = False) -> None:
        sheet.positions += self.base
        add_sheet(sheet, self.harvest, self.options, by_record)

    def read_json(self, data: bytes) -> None:
        foreign: dict[str, list[Document]] = defaultdict(list)
        documents, strangers = self.decode(data), []
        # A chunk at a time, because a decoded record takes several times the memory of its text.
        while chunk := list(islice(documents, CHUNK_RECORDS)):
            records = []
            for line, document in chunk:
                if name := self.format_of(document):
                    foreign[name].append((self.base + line, document))
                elif isinstance(document, dict):
                    records.append((line, document))
                else:
                    strangers.append(line)
            if any(is_field(key) for _, record in records for key in record.keys() - {"name"}):
                self.formats.add("json")
                self.add(tabulate(records), by_record=True)
            else:
                strangers += [line for line, _ in records]
        self.formats |= foreign.keys()
        if strangers and not self.formats:
            raise Unreadable(UNKNOWN)
        for line in strangers:
            self.refuse(line, "not_a_record", "This is neither a record nor a known collector's output.")
        for name, found in foreign.items():
            JSON_READERS[name].read(found, self.harvest)

    def format_of(self, document: Any) -> str | None:
        if self.options.format:
            return self.options.format if self.options.format in JSON_READERS else None
        is_record = (
            isinstance(document, dict)
            and "timestamp" in document
            and ("node_id" in document or "source" in document)
        )
        return None if is_record else json_format(document)

    def decode(self, data: bytes) -> Iterator[tuple[int, Any]]:
        """Yield each line's value if the text is JSON Lines, else its one value or its array's entries."""
        start = JSON_START.search(data, 0, HEAD_BYTES)
        skipped = data.count(b"\n", 0, start.start()) if start else 0
        try:
            whole = from_json(data.split(b"\n", skipped)[-1])
        except ValueError as error:
            # In an indented document, the first line is no more than its opening.
            if not start or b"\n" in start[0] or data.rstrip().count(b"\n") <= skipped:
                place = f", counting from line {skipped + 1}" if skipped else ""
                raise Unreadable(
                    f"it is not valid JSON ({error}{place}): mend it, or save it again"
                ) from None
            yield from self.decode_lines(data)
            return
        if skipped:
            yield from self.decode_lines(b"\n".join(data.split(b"\n", skipped)[:-1]))
        if isinstance(whole, list) and (
            not whole or isinstance(whole[0], list) or json_format(whole) != "collectd"
        ):
            self.counts = "record"
            yield from enumerate(whole, 1)
        else:
            yield skipped + 1, whole

    def decode_lines(self, data: bytes) -> Iterator[tuple[int, Any]]:
        for line, text in enumerate(data.split(b"\n"), 1):
            try:
                value = from_json(text)
            except ValueError as error:
                if text.strip():
                    self.refuse(
                        line, "bad_json", f"The line is not valid JSON: {error}.".replace("line 1 ", "")
                    )
                continue
            if isinstance(value, list) and not self.format_of(value):
                yield from ((line, entry) for entry in value)
            else:
                yield line, value


def as_text(data: bytes) -> bytes:
    """UTF-8 with Unix line ends, and without a byte-order mark or the fence of a pasted code block."""
    data = inflate(data) or data
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(
            f"it is not UTF-8 text: unpack it, or save it as UTF-8 (known formats: {', '.join(FORMATS)})",
            line,
        ) from None
    if not text or text.isspace():
        raise Unreadable("it is empty")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return (FENCE.sub("", text) if text.startswith("```") else text).encode()


def recognise(head: bytes) -> str:
    start = JSON_START.search(head)
    if start and head.count(b"\n", 0, start.start()) <= MAX_TITLE_LINES:
        return "json"
    lines = head.split(b"\n")[:100]
    return next((name for name, reader in TEXT_READERS.items() if reader.recognises(lines)), "csv")
