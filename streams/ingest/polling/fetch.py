"""Gets one reply, within a time and a size."""

import asyncio
import os
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from urllib.request import url2pathname

import aiohttp
from yarl import URL

from schemas.text import decode_json
from streams.errors import MeshcastError
from streams.ingest.labels import address_id
from streams.ingest.loose import dig, number, text

MAX_REPLY_BYTES = 64 << 20
MAX_REPLY_LINES = 2_000_000
TOO_LARGE = f"its reply is over {MAX_REPLY_BYTES >> 20} MiB or {MAX_REPLY_LINES:,} lines"


class NoReply(Exception):
    """Says why, without the URL, which may hold a password or a key."""

    def __init__(self, reason: str, status: int | None = None, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after_s = status, retry_after_s


class Fetched(NamedTuple):
    data: bytes
    written_ms: int | None = None
    """When a file was last changed."""


class Endpoint:
    def __init__(self, address: str) -> None:
        try:
            self.url = URL(address if "://" in address else f"http://{address}")
            valid = self.url.scheme == "file" or (self.url.scheme in ("http", "https") and self.url.host)
        except ValueError:
            valid = False
        if not valid or (Path(address).is_absolute() and "://" not in address):
            raise MeshcastError("Each URL should look like http://host:port/path, https://… or file:///path.")
        self.target = self.url.query.get("target", "")
        """The router that snmp_exporter is asked to poll."""
        shown = {"target": self.target} if self.target else None
        self.name = str(self.url.with_user(None).with_query(shown) if self.url.host else self.url)
        """Fit to be shown."""

    @property
    def node_id(self) -> str:
        """For a router that does not name itself: what Prometheus would call it, and any unusual path."""
        path = "" if self.url.path in ("/", "/metrics") else self.url.path
        return self.target or address_id(self.url.host_port_subcomponent or "") + path


def open_session(timeout_s: float) -> aiohttp.ClientSession:
    # With a limit on connections, dead endpoints would take them all.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(total=timeout_s)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


async def fetch(
    session: aiohttp.ClientSession, url: URL, headers: Mapping[str, str] | None = None
) -> Fetched:
    try:
        fetched = await (
            asyncio.to_thread(read_file, url) if url.scheme == "file" else get(session, url, headers)
        )
    except TimeoutError:
        raise NoReply(f"no whole reply within {session.timeout.total:g} s") from None
    except aiohttp.ClientSSLError:
        raise NoReply("TLS failed; for a private authority, set SSL_CERT_FILE") from None
    except OSError as error:
        code = error.errno or 0
        raise NoReply(os.strerror(code) if code > 0 else "its address cannot be reached") from None
    except aiohttp.ClientError, ValueError:
        raise NoReply("its reply is not whole, valid HTTP") from None
    data = fetched.data
    if len(data) > MAX_REPLY_BYTES or max(data.count(b"\n"), data.count(b"\r")) > MAX_REPLY_LINES:
        raise NoReply(TOO_LARGE, HTTPStatus.OK)
    return fetched


def read_file(url: URL) -> Fetched:
    with open(url2pathname(url.raw_path), "rb") as file:
        return Fetched(file.read(MAX_REPLY_BYTES + 1), int(os.fstat(file.fileno()).st_mtime * 1000))


async def get(session: aiohttp.ClientSession, url: URL, headers: Mapping[str, str] | None) -> Fetched:
    # A router on a stranger's roof must not be able to send the collector elsewhere.
    async with session.get(url, headers=headers, allow_redirects=False) as response:
        if response.status != HTTPStatus.OK:
            moved = "; give the address that it redirects to" if 300 <= response.status < 400 else ""
            reason = f"it answered HTTP {response.status}{moved}{await complaint(response)}"
            raise NoReply(reason, response.status, number(response.headers.get("Retry-After")) or 0)
        body = bytearray()
        async for chunk in response.content.iter_chunked(1 << 16):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                break
        return Fetched(bytes(body))


async def complaint(response: aiohttp.ClientResponse) -> str:
    """The cause that a query API gives in JSON. An error page is not shown, since it may repeat the URL."""
    try:
        error = text(dig(decode_json(await response.content.read(1 << 16)), "error"))
    except ValueError:
        return ""
    return f", {error[:200]!r}" if error else ""
