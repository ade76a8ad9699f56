"""Which router a MAC, an IP address or an alias stands for."""

import re

MAC = re.compile(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}", re.IGNORECASE)
MAX_CHAIN = 4


def spelled(name: str) -> str:
    if len(name) != 17 or (name[2] == ":" and name.islower()):
        return name
    return name.lower().replace("-", ":") if MAC.fullmatch(name) else name


class AddressBook:
    """Gathers what every input says of addresses, so that each router ends up with one id.

    Claims may chain: batadv-vis gives an interface's primary MAC, and a map that MAC's node id.
    An address that two different routers claim identifies neither.
    """

    def __init__(self) -> None:
        self.namesakes: dict[tuple[str, str, str | None], set[str]] = {}
        """The labels that tell apart the routers of one mesh and name (port None), or a router's ports."""
        self._claims: dict[str, dict[str, int]] = {}
        """For each address, who claimed it and when last."""
        self._pinned: dict[str, str] = {}
        self._kept: set[str] = set()
        self._preferred: dict[str, str] = {}
        self._owners: dict[str, str | None] = {}
        """The answers so far, which any news empties."""

    def __bool__(self) -> bool:
        return bool(self._claims or self._pinned)

    def claim(self, node_id: str, address: str, now_ms: int) -> None:
        owners = self._claims.setdefault(spelled(address), {})
        if node_id not in owners:
            self._owners.clear()
        owners[node_id] = now_ms

    def pin(self, node_id: str, alias: str) -> None:
        """Call the router that `alias` belongs to `node_id`, whatever collectors call it."""
        self._pinned[spelled(alias)] = node_id
        self._owners.clear()

    def keep(self, node_id: str) -> None:
        """Prefer this id to the router's other addresses, since its traffic is filed under it."""
        if node_id not in self._kept:
            self._kept.add(node_id)
            self._owners.clear()

    def forget(self, before_ms: int) -> None:
        fresh = (
            (address, {owner: seen_ms for owner, seen_ms in owners.items() if seen_ms >= before_ms})
            for address, owners in self._claims.items()
        )
        self._claims = {address: owners for address, owners in fresh if owners}
        self._owners.clear()

    def router(self, name: str) -> str:
        """The id of a router that an input calls `name`."""
        return self.owner(name) or name

    def owner(self, address: str) -> str | None:
        """The router that has this address, if any is known to."""
        if address not in self._owners:
            if not self._owners:
                pins = [*((name, name) for name in sorted(self._kept)), *self._pinned.items()]
                self._preferred = {spelled(self._root(alias) or alias): node_id for alias, node_id in pins}
            key, root = spelled(address), self._root(address)
            self._owners[address] = self._pinned.get(key) or self._preferred.get(spelled(root or key)) or root
        return self._owners[address]

    def _root(self, address: str, trail: tuple[str, ...] = ()) -> str | None:
        key = spelled(address)
        if key in trail:
            return min(trail[trail.index(key) :])
        owners = self._claims.get(key)
        if not owners or len(owners) > MAX_CHAIN or len(trail) > MAX_CHAIN:
            return None
        others = [owner for owner in owners if owner != key and spelled(owner) != key]
        roots = {self._root(owner, (*trail, key)) or owner for owner in others} if others else set(owners)
        return roots.pop() if len(roots) == 1 else None
