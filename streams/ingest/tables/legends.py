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

from streams.ingest.names import COUNTERS, TRAFFIC, Meaning, meaning, metric_named, scale_of

TOTAL = Meaning("bps", None)
MAX_LEGEND = 1_024
BRACES = re.compile(r"\{(.*)\}")
LABEL = re.compile(r'([\w.]+)\s*[=:]\s*(?:"((?:[^"\\]|\\.)*)"|([^,}]*))')
NOT_TRAFFIC = re.compile(
    r"(?<![a-z])(packets|pkts|pps|errors|errs|drops|dropped|discard(s|ed)|percentile|utili[sz]ation|speed"
    r"|(uni|multi|broad)cast)(?![a-z])|%",
    re.IGNORECASE,
)
DOWN, UP = (re.compile(rf"(?i)\s({words})$") for words in ("down|downstream|input", "up|upstream|output"))
"""As headings by themselves, these words more often mean a port's state."""
RATE_OF = re.compile(r"rate\(|derivative|:i?rate")
ZABBIX_PORT = re.compile(r"\bInterface (\S+?)(\(.*\))?:")
UNIT = re.compile(r"[\s(\[]+([^\s(\[]+?(?: per second)?)[)\]]?$")
WORD = re.compile(r"(?:[^\s:,|()\[\]]|:(?=\S))+")
SEPARATOR = re.compile(r"\s[-/]\s|:\s|[,|()\[\]]")
FILLER = re.compile(r"(?<!\S)(network|traffic|interface|bits|bytes|bandwidth|on|-|:)(?!\S)", re.IGNORECASE)
PORT = re.compile(
    r"(eth|ether|en[ops]|wlan|wl[ops]|phy|ath|sfp|vlan|bond|bat|br|wg|tun|gi|te)\d\S*|(br|ge|xe|sfp|pppoe)-\S+"
    r"|[lw]an\d*|lo|mesh0|\w*ethernet\d\S*",
    re.IGNORECASE,
)


class Legend(NamedTuple):
    labels: dict[str, str]
    metric: Meaning
    name: str = ""
    """A name that could be a router's or a port's."""


def read_legend(heading: str) -> Legend | None:
    """None if the series is no traffic. A legend that names no direction is a total."""
    text = unicodedata.normalize("NFKC", heading[:MAX_LEGEND]).strip()
    if braces := BRACES.search(text):
        labels = {key: quoted or bare.strip() for key, quoted, bare in LABEL.findall(braces[1])}
        metric = metric_of(
            f"{labels.pop('__name__', '')} {labels.pop('direction', '')} {BRACES.sub(' ', text)}"
        )
        return metric and Legend(labels, metric)
    if known := metric_named(text):
        return Legend({}, known)
    labels = {"interface": port[1]} if (port := ZABBIX_PORT.search(text)) else {}
    text = ZABBIX_PORT.sub(" ", text)
    if NOT_TRAFFIC.search(text):
        return None
    metric, rest = split_metric(DOWN.sub(" rx", UP.sub(" tx", text)))
    parts = [" ".join(FILLER.sub("", part).split()) for part in SEPARATOR.split(rest)]
    parts = [part.strip(":") for part in parts if part]
    if labels:
        return metric and Legend(labels | {"node_id": " ".join(parts)}, metric)
    words = parts[0].split() if len(parts) == 1 else parts
    at = next((at for at in (-1, 0) if len(words) > 1 and PORT.fullmatch(words[at])), None)
    if at is not None or (metric and len(words) == 2):
        interface = words.pop(-1 if at is None else at)
        return Legend({"node_id": " ".join(words), "interface": interface}, metric or TOTAL)
    return Legend({}, metric, " ".join(words)) if metric else Legend({}, TOTAL, heading.strip())


def metric_of(expression: str) -> Meaning | None:
    """The metric of a query, in which a function may have made a counter a rate of some unit."""
    words = re.findall(r"[A-Za-z][\w.]*", expression)
    if known := next(filter(None, map(metric_named, words)), None):
        return as_rate(known) if RATE_OF.search(expression) else known
    if NOT_TRAFFIC.search(expression):
        return None
    metric = split_metric(" ".join(words))[0]
    if metric and RATE_OF.search(expression):
        return as_rate(metric)
    is_nameless = all(word.lower().endswith(("value", "derivative")) or len(word) == 1 for word in words)
    return metric or (TOTAL if is_nameless else None)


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
                rest = f"{version[:start].rstrip('_.')} {version[end:].lstrip('_.')}".strip().strip("-")
                metric = metric if version is text else as_rate(metric)._replace(scale=scale)
                found.append(((metric.field != "bps", metric.scale is not None), metric, rest))
    return max(found, key=lambda one: one[0])[1:] if found else (None, text)


def phrases(text: str) -> Iterator[tuple[int, int]]:
    """Runs of up to three words, the longest and last first, and then ends of words, as in `eth0_rx`."""
    words = list(WORD.finditer(text))[::-1]
    for length in (3, 2, 1):
        for last, first in zip(words, words[length - 1 :], strict=False):
            yield first.start(), last.end() + (text[last.end() : last.end() + 1] in (")", "]") and length > 1)
    for word in words:
        # A hyphen joins too many names, such as drive-in, to count before every direction.
        for joint in re.finditer(r"[_.]|-(?=[rt]x)", word[0], re.IGNORECASE):
            yield word.start() + joint.end(), word.end()
        if re.match(r"[rt]x[_.-]", word[0], re.IGNORECASE):
            yield word.start(), word.start() + 2
