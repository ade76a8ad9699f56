"""Reads a dashboard's name for a series as labels and a metric.

ifHCInOctets{instance="10.0.0.1", ifName="eth0"}     Prometheus
net.bytes_recv {host: roof-1, interface: eth0}       InfluxDB
roof-1: Interface eth0(uplink): Bits received        Zabbix
roof-1 eth0 rx_bps,  recv eth0,  Roof - wan - In     typed by hand
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from streams.ingest.names import (
    COUNTERS,
    PORT,
    TRAFFIC,
    Meaning,
    field_of,
    is_direction,
    meaning,
    metric_named,
    scale_of,
)

TOTAL = Meaning("bps", None)
MAX_LEGEND = 1_024
BRACES = re.compile(r"\{(.*)\}")
LABEL = re.compile(r'([\w.]+)\s*[=:]\s*(?:"((?:[^"\\]|\\.)*)"|([^,}]*))')
BARE_LABELS = re.compile(r"\b\w+=[^\s,]+(, ?\w+=[^\s,]+)*")
NOT_TRAFFIC = re.compile(
    r"(?<![a-z])(packets|pkts|pps|errors|errs|drops|dropped|discard(s|ed)|percentile|utili[sz]ation"
    r"|(uni|multi|broad)cast)(?![a-z])|%|\((max(imum)?|min(imum)?|peak|volume|raw)\)"
    r"|(?<![a-z-])(drop|queue|limit|threshold|capacity)(?![a-z-])",
    re.IGNORECASE,
)
SPEED = re.compile(r"speed(?![a-z-])", re.IGNORECASE)
"""With a direction it is traffic, and without one what the port could carry."""
RECEIVED, SENT = (
    re.compile(rf"(?i)(?:(?:^|\s)(?:{words})|(?<=\d)-{suffix}|{arrow})(?: speed)?$")
    for words, suffix, arrow in (
        ("down|downstream|input|dl", "in", "↓"),
        ("up|upstream|output|ul", "out", "↑"),
    )
)
"""These are directions only at a legend's end."""
OPPOSITES = ("-in", "-out"), (" downlink", " uplink"), (" empfangen", " gesendet"), (" entrada", " salida")
"""These are directions only if two legends differ in nothing else, since `drive-in` may be a router."""
DASHES = str.maketrans("\u2013\u2014", "--")
PORT_FIRST = re.compile(r"^(\S+)(?: on | at |@)(\S+)$")
RATE_OF = re.compile(r"rate\(|derivative|:i?rate")
ZABBIX_PORT = re.compile(r"\bInterface (\S+?|[^:(]+?)(\(.*\))?:")
UNIT = re.compile(r"[\s(\[]+([^\s(\[]+?(?: per second)?)[)\]]?$")
JOINTS = "_./:"
WORD = re.compile(r"(?:[^\s:,|()\[\]]|:(?=\S))+")
SEPARATOR = re.compile(r"\s[-/]\s|:\s|[,|()\[\]]")
FILLER = re.compile(
    r"(?i)(?<!\S)(network|traffic|interface|bits|bytes|bandwidth|rate|speed|avg|average|mean|on|-|:)(?!\S)"
)
JOINED_PORT = re.compile(
    r"(?i)(?<=\w)(?:/|:(?=[g-z])|\.interface-"
    rf"|(?:[:_]|-(?=(?:eth|ether|wlan|gi)\d)|\.(?!lan\b))(?=(?:{PORT.pattern})$))(?=[a-z])"
)
"""`roof-1/eth0` is a router and a port, but `roof-1.lan` is a host's name."""
NAME = re.compile(r"(?i)port \d+\b|\S+")
NAMELESS = re.compile(r"(?i).|.*(value|derivative)(_\d)?|(net|snmp|interface)\.(mean|max|last)(_\d)?")
"""What a query's result is called when nobody has named it."""
DESCRIBED_PORT = re.compile(rf"(?i)\b({PORT.pattern}) \(([^()]+ [^()]+)\)")
"""Several words in brackets describe the port before them, unless they say what is measured."""
TWO_WORD_NAME = re.compile(r"[A-Z][a-z]+ ([A-Z][a-z]*|\d+)|[a-z]+ \d+")
PORT_WORD = re.compile(rf"(?i){PORT.pattern}|(up|down)link\d*|(backhaul|clients?|mgmt|wi-?fi|radio|mesh)\d*")
LAST_PART = re.compile(r"(.+)[-_.]([^\W\d_][^-_.]*)")


class Legend(NamedTuple):
    labels: dict[str, str]
    metric: Meaning
    name: str = ""
    """A name that could be a router's or a port's."""


def read_legends(headings: list[str]) -> list[Legend | None]:
    known = set(map(str.lower, headings))

    def directed(heading: str) -> str:
        for ends in OPPOSITES:
            for end, other, direction in zip(ends, ends[::-1], ("rx", "tx"), strict=True):
                if heading.lower().endswith(end) and heading[: -len(end)].lower() + other in known:
                    return f"{heading[: -len(end)]} {direction}"
        return heading

    return [read_legend(directed(heading)) for heading in headings]


def read_legend(heading: str) -> Legend | None:
    """None if the series is no traffic. A legend that names no direction is a total."""
    text = unicodedata.normalize("NFKC", heading[:MAX_LEGEND]).translate(DASHES).strip()
    if "{" not in text:
        text = BARE_LABELS.sub(r"{\g<0>}", text, count=1)
    if braces := BRACES.search(text):
        labels = {key: quoted or bare.strip() for key, quoted, bare in LABEL.findall(braces[1])}
        ways = [key for key in labels if not field_of(key) and is_direction(labels[key])]
        words = [labels.pop(key, "") for key in ("__name__", "direction", *ways)]
        metric = metric_of(" ".join([*words, BRACES.sub(" ", text)]))
        return metric and Legend(labels, metric)
    if (known := metric_named(text)) or text == "up":  # Prometheus says so whether a scrape worked.
        return known and Legend({}, known)
    labels = {"interface": port[1]} if (port := ZABBIX_PORT.search(text)) else {}
    text = ZABBIX_PORT.sub(" ", text)
    if NOT_TRAFFIC.search(text):
        return None
    if (port := DESCRIBED_PORT.search(text)) and FILLER.sub("", split_metric(port[2])[1]).strip():
        text = text.replace(port[0], port[1])
    metric, rest = split_metric(RECEIVED.sub(" rx", SENT.sub(" tx", text)))
    if SPEED.search(text) and (metric or TOTAL).field == "bps":
        return None
    rest = PORT_FIRST.sub(r"\2 - \1", rest)
    parts = [" ".join(FILLER.sub("", part).split()) for part in SEPARATOR.split(rest)]
    parts = [part.strip(":") for part in parts if part]
    if labels:
        return metric and Legend(labels | {"node_id": " ".join(parts)}, metric)
    if metric and len(parts) == 1 and " " not in parts[0]:
        parts = JOINED_PORT.split(parts[0].removesuffix(".if_octets").removeprefix("collectd."), maxsplit=1)
    words = NAME.findall(parts[0]) if len(parts) == 1 and not TWO_WORD_NAME.fullmatch(parts[0]) else parts
    if labels := router_and_port(words, has_direction=bool(metric)):
        return Legend(labels, metric or TOTAL)
    return Legend({}, metric, " ".join(words)) if metric else Legend({}, TOTAL, heading.strip())


def may_be_ports(names: list[str]) -> str | None:
    """A warning, if names that are taken for routers look like ports, alone or joined to a router's."""
    stems: dict[str, str] = {}
    for name in names:
        if PORT_WORD.fullmatch(name):
            return f"{name!r} is taken for a router: if the columns are ports of one, name it with --node-id"
        parts = LAST_PART.fullmatch(name[:MAX_LEGEND])
        if parts and (first := stems.setdefault(parts[1], name)) != name:
            return (
                f"{first!r} and {name!r} are taken for two routers: if they are ports of one,"
                f" set the port apart, as in `{parts[1]} - {parts[2]} - rx`"
            )
    return None


def router_and_port(words: list[str], has_direction: bool) -> dict[str, str]:
    """The router stands before the port, or else after it. What follows both only describes the port."""
    ports = [at for at, word in enumerate(words) if PORT.fullmatch(word)]
    if len(words) < 2 or not (ports or (has_direction and len(words) == 2)):
        return {}
    # In `Office LAN eth0`, the word with a number is the port.
    at = min(ports, key=lambda at: (at == 0, words[at].isalpha()), default=1)
    return {"node_id": " ".join(words[:at] or words[1:]), "interface": words[at]}


def metric_of(expression: str) -> Meaning | None:
    """The metric of a query, in which a function may have made a counter a rate of some unit."""
    words = re.findall(r"[A-Za-z][\w.]*", expression)
    if known := next(filter(None, map(metric_named, words)), None):
        return as_rate(known) if RATE_OF.search(expression) else known
    if NOT_TRAFFIC.search(expression) or SPEED.search(expression):
        return None
    metric = split_metric(" ".join(words))[0]
    if metric and RATE_OF.search(expression):
        return as_rate(metric)
    return metric or (TOTAL if all(map(NAMELESS.fullmatch, words)) else None)


def as_rate(metric: Meaning) -> Meaning:
    if metric.field not in COUNTERS:
        return metric
    return Meaning(metric.field.replace("bytes", "bps"), None, port=metric.port)


def split_metric(text: str) -> tuple[Meaning | None, str]:
    """Find the words that say what is measured, and return the text without them."""
    unit = UNIT.search(text)
    scale = scale_of(unit[1], "bps") if unit else None
    found = []
    for version in (text, text[: unit.start()]) if unit and scale else (text,):
        for start, end in phrases(version):
            if (metric := meaning(version[start:end])) and metric.field in TRAFFIC:
                rest = f"{version[:start].rstrip(JOINTS)} {version[end:].lstrip(JOINTS)}".strip().strip("-")
                metric = metric if version is text else as_rate(metric)._replace(scale=scale)
                # In `In: uplink in town`, the direction is the word that stands by itself.
                is_alone = version[start:end] in map(str.strip, SEPARATOR.split(version))
                found.append(((metric.field != "bps", metric.scale is not None, is_alone), metric, rest))
    return max(found, key=lambda one: one[0])[1:] if found else (None, text)


def phrases(text: str) -> Iterator[tuple[int, int]]:
    """Runs of up to three words, the longest and last first, and then ends of words, as in `eth0_rx`."""
    words = list(WORD.finditer(text))[::-1]
    for length in (3, 2, 1):
        for last, first in zip(words, words[length - 1 :], strict=False):
            yield first.start(), last.end() + (text[last.end() : last.end() + 1] in (")", "]") and length > 1)
    for word in words:
        # A hyphen joins too many names, such as drive-in, to count before every direction.
        for joint in re.finditer(rf"[{JOINTS}]|-(?=[rt]x)", word[0], re.IGNORECASE):
            yield word.start() + joint.end(), word.end()
        if re.match(rf"[rt]x[{JOINTS}-]", word[0], re.IGNORECASE):
            yield word.start(), word.start() + 2
