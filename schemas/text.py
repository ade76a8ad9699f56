"""JSON and names, read alike from files, topics and endpoints."""

import re
import unicodedata
from typing import Any

import msgspec

# Python's `json` writes NaN and Infinity, which are not JSON. Strings are matched so as to be passed over.
NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)
PLACE = re.compile(r"\(byte (\d+)\)")


def decode_json(text: bytes | str) -> Any:
    """Integers are exact at any size, and NaN and Infinity read as null. Raises ValueError."""
    data = text.encode() if isinstance(text, str) else text
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            if b"NaN" not in data and b"Infinity" not in data:
                raise
            data = NOT_A_NUMBER.sub(lambda found: found[1] or b"null", data)
            return msgspec.json.decode(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        cause = cause.replace("Input data was truncated", "it ends too soon")
        raise ValueError(PLACE.sub(lambda found: place(data, int(found[1])), cause)) from None


def place(data: bytes, offset: int) -> str:
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    return f"at line {line} column {column}"


def clean_label(text: str) -> str:
    """Names that look the same are the same: editors add spaces, and differ in how they spell accents."""
    return unicodedata.normalize("NFC", text.strip()).replace("\xa0", " ")
