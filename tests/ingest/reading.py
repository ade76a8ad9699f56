"""Reads made-up files as a command would, and puts the result in a form that is easy to compare."""

import json

from streams.ingest.inputs import read_inputs
from streams.ingest.options import Options
from streams.ingest.polling.encode import topology_messages, traffic_slices
from tests.series.driver import load
from tests.support.graphs import links_of

T0 = 1_717_200_000
"""2024-06-01T00:00:00Z, the start of a window."""


def records_of(batches):
    groups = (group for batch in batches for group in (topology_messages(batch), *traffic_slices(batch)))
    return [json.loads(line) for group in groups for message in group for line in message.value.splitlines()]


class Result:
    def __init__(self, inputs):
        self.inputs, self.records = inputs, records_of(inputs.batches)
        self.meshes = load(inputs.batches, inputs.window_s or 300)
        self.windows = {name: mesh.traffic.whole() for name, mesh in self.meshes.items()}

    def of(self, kind):
        return [record for record in self.records if record.get("kind", "traffic") == kind]

    def rates(self, field="rx_bps", mesh="default"):
        """Each router's windows, in order."""
        traffic, found = self.meshes[mesh].traffic, {}
        windows = self.windows[mesh]
        for owner, rate in zip(windows.owner, getattr(windows, field), strict=True):
            found.setdefault(traffic.index.labels[owner, 0], []).append(round(rate))
        return found

    @property
    def links(self):
        return links_of(self.meshes["default"].links)

    @property
    def text(self):
        """All that a user or a topic could get to see."""
        return repr((self.records, self.inputs.refusals, self.inputs.warnings))


class Reader:
    def __init__(self, folder):
        self.folder, self.written = folder, 0

    def write(self, content):
        """Content is bytes, text or JSON data. The name gives no hint of the format."""
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        self.written += 1
        path = self.folder / f"input-{self.written}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def __call__(self, *contents, inventory=None, **options):
        options = Options(inventory=inventory and self.write(inventory), **options)
        return Result(read_inputs(list(map(self.write, contents)), options))
