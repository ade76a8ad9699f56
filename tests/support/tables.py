"""A table without a broker."""


class MemoryTable:
    """What `Store` needs of a table, over a changelog that several workers share."""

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

    async def flush(self):
        pass
