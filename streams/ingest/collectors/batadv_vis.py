"""The output of `batadv-vis -f jsondoc`."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import inverse, listed, objects, text


def recognises(sample: dict[str, Any]) -> bool:
    return isinstance(sample.get("vis"), list)


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        for router in objects(document.get("vis")):
            primary, entries = text(router.get("primary")).lower(), objects(router.get("neighbors"))
            own = [entry.get("router") for entry in entries]
            harvest.addresses(primary, primary, *listed(router.get("secondary")), *own)
            harvest.router(primary, None)
            harvest.neighbors(primary, None)
            for entry in entries:
                harvest.station(primary, entry.get("neighbor"), None, inverse(entry.get("metric")))
