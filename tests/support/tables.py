"""A table without a broker."""

from streams.runtime.kafka.outbox import MAX_VALUE_BYTES


class MemoryTable:
    """What `Store` needs of a table, over a changelog that several workers share."""

    name = "state"

    def __init__(self, changelog):
        self.changelog, self.outbox = changelog, self
        self.data = {key: value for key, value in dict(changelog).items() if value is not None}
        self.get = self.data.get

    def __setitem__(self, key, value):
        self.data[key] = value
        self.changelog.append((key, value))

    def __delitem__(self, key):
        del self.data[key]
        self.changelog.append((key, None))

    def limit(self, topic):
        return MAX_VALUE_BYTES

    async def flush(self):
        pass
