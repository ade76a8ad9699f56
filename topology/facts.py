"""Facts that each keep their newest value, so that neither the order of reports nor repeats leave a trace."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from schemas.columns import Columns, Floats, Ints, Mask

# A key has three parts of 21 bits. The first is a name's number, and in some tables the second is too.
FIRST, SECOND = 42, 21
PART = (1 << 21) - 1


@dataclass
class Statements(Columns):
    key: Ints
    time_ms: Ints
    value: Floats


@dataclass
class Facts(Statements):
    """The statement that holds for each key, sorted by key."""

    unsaved: Mask

    @classmethod
    def empty(cls) -> Facts:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, bool))

    def merge(self, said: Statements) -> Ints:
        """Keep the newest value of each key, or of two with one time the greater. Return what changed."""
        at = self.key.searchsorted(said.key)
        is_new = self.key.take(at, mode="clip") != said.key if len(self) else np.ones(len(said), bool)
        if is_new.any():
            keys = np.unique(said.key[is_new])
            places = self.key.searchsorted(keys)
            for name, blank in (("key", keys), ("time_ms", -1), ("value", 0.0), ("unsaved", True)):
                setattr(self, name, np.insert(getattr(self, name), places, blank))
            at += keys.searchsorted(said.key)
        old_ms, old = self.time_ms[at], self.value[at]
        np.maximum.at(self.time_ms, at, said.time_ms)
        newest_ms = self.time_ms[at]
        self.value[at[newest_ms > old_ms]] = -np.inf
        is_newest = said.time_ms == newest_ms
        np.maximum.at(self.value, at[is_newest], said.value[is_newest])
        changed = at[(newest_ms > old_ms) | (self.value[at] > old)]
        self.unsaved[changed] = True
        return self.key[changed]

    def drop(self, rows: Ints | Mask) -> None:
        for name, array in self.arrays().items():
            setattr(self, name, np.delete(array, rows))


@dataclass(frozen=True)
class Layout:
    """Where a table of facts holds the numbers of names."""

    parts: tuple[int, ...]
    is_name: Callable[[Statements], Mask] = lambda facts: np.zeros(len(facts), bool)
    """Which values are names."""

    def mark(self, facts: Statements, used: Mask) -> None:
        """Set `used` for each name that occurs."""
        for shift in self.parts:
            used[facts.key >> shift & PART] = True
        used[facts.value[self.is_name(facts)].astype(np.int64)] = True

    def renumber(self, facts: Statements, numbers: Ints) -> None:
        """The facts stay sorted, provided that `numbers` rises."""
        key, value, named = facts.key.copy(), facts.value.copy(), self.is_name(facts)
        for shift in self.parts:
            old = facts.key >> shift & PART
            key += numbers[old] - old << shift
        value[named] = numbers[value[named].astype(np.int64)]
        facts.key, facts.value = key, value
