"""What a mesh's rounds leave behind for the next ones, as blocks that are saved with the mesh."""

from collections.abc import Mapping

import msgspec

from streams.rounds.accuracy import Accuracy
from streams.rounds.alerts import Alerts
from streams.rounds.snapshot import Block, Changes

PREFIX = "ledger/"


class Ledger:
    def __init__(self) -> None:
        self.alerts, self.accuracy = Alerts(), Accuracy()
        self.unsaved = False

    def changes(self) -> Changes:
        if not self.unsaved:
            return {}
        self.unsaved = False
        changes = self.accuracy.changes() | {"alerts": msgspec.msgpack.encode(self.alerts)}
        return {PREFIX + name: block for name, block in changes.items()}

    def restore(self, blocks: Mapping[str, Block]) -> None:
        """Take its own from among all of a mesh's blocks."""
        if own := {name.removeprefix(PREFIX): blocks[name] for name in blocks if name.startswith(PREFIX)}:
            self.alerts = msgspec.msgpack.decode(own["alerts"], type=Alerts)
            self.accuracy.restore(own)
