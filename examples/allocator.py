"""Follows the forecasts, and proposes other next hops for the routers behind a link that will fill.

    python examples/allocator.py [--mesh NAME] [--worker URL] [--rounds N]

It tries each move on the worker's what-if, prints each round's moves as a line of JSON, and changes nothing.
It needs route records with `routes`.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from schemas.outputs import GUESSED_SOURCES, LinkPrediction, Prediction
from streams.client import MeshcastError, rounds

LOOK_AHEAD_STEPS = 3
TOO_FULL = 0.9
# A move disturbs the mesh, so it has to be worth it.
LEAST_GAIN = 0.05
# A worker limits the time that it spends on what-ifs, so only the most promising moves are tried.
TRIES_PER_MOVE, TRIES_PER_ROUND = 2, 30

WhatIf = Callable[[dict[str, str]], list[LinkPrediction]]
"""From new next hops, by router, to the forecasts of the links that they would change."""


class Move(NamedTuple):
    node_id: str
    old_next_hop: str
    new_next_hop: str
    moved_bps: float
    load_before: float
    """Of the link that it relieves."""
    load_after: float
    """Of that link, or of a fuller one to which it adds."""


def is_guess(link: LinkPrediction) -> bool:
    return link.capacity_source in GUESSED_SOURCES


def load(link: LinkPrediction) -> float:
    return max(link.utilisation.p90[:LOOK_AHEAD_STEPS]) if link.utilisation else 0


class Plan:
    """The routing tree and each link's forecast, as they would be after the moves so far."""

    def __init__(self, predictions: Mapping[str, Prediction], links: list[LinkPrediction]) -> None:
        self.forecast, self.moves = links, dict[str, str]()
        self.links: dict[str, dict[str, LinkPrediction]] = defaultdict(dict)
        self.expect([])
        ways = ((name, way.peer) for name, each in predictions.items() for way in each.links if way.uplink)
        self.next_hop = {name: peer for name, peer in ways if peer in self.links[name]}

    def expect(self, changed: list[LinkPrediction]) -> None:
        for link in self.forecast + changed:
            self.links[link.source][link.target] = self.links[link.target][link.source] = link

    def uplink(self, node_id: str) -> LinkPrediction:
        return self.links[node_id][self.next_hop[node_id]]

    def path(self, node_id: str) -> list[str]:
        """From a router to its gateway, or once round a loop."""
        path = [node_id]
        while (hop := self.next_hop.get(path[-1])) and hop not in path:
            path.append(hop)
        return path

    def reliefs(self, full: str) -> Iterator[Move]:
        """The moves that take load off this router's uplink, keep the gateway and make no loop.

        Their `load_after` is rough: quantiles do not add up, and links may share a radio.
        """
        relieved = self.uplink(full)
        for node_id, old_hop in self.next_hop.items():
            if full not in (old := self.path(node_id)) or not (total := self.uplink(node_id).total):
                continue
            bps = max(total.p50[:LOOK_AHEAD_STEPS])
            for peer, link in self.links[node_id].items():
                new = self.path(peer)
                if new[-1] == old[-1] and full not in new and node_id not in new and peer != old_hop:
                    taken = [link, *(self.uplink(hop) for hop in new if hop not in old)]
                    after = [load(each) + bps / each.capacity_bps for each in taken]
                    after.append(load(relieved) - bps / relieved.capacity_bps)
                    # A link whose capacity is a guess has no room to spare.
                    if not any(map(is_guess, taken)):
                        yield Move(node_id, old_hop, peer, bps, load(relieved), max(after))

    def outcome(self, full: str, move: Move, changed: list[LinkPrediction]) -> Move:
        """The move with its true `load_after`, from the what-if's answer."""
        ends = {full, self.next_hop[full]}
        relieved = [link for link in changed if {link.source, link.target} == ends]
        fuller = [link for link in changed if load(link) > load(self.links[link.source][link.target])]
        return move._replace(load_after=max(map(load, relieved + fuller)) if relieved else move.load_before)

    def relieve(self, what_if: WhatIf) -> Iterator[Move]:
        """The fullest link first, each time by the move that leaves the lowest load."""
        tries = 0
        for full in sorted(self.next_hop, key=lambda node_id: -load(self.uplink(node_id))):
            while load(self.uplink(full)) >= TOO_FULL and not is_guess(self.uplink(full)):
                tried = []
                for move in sorted(self.reliefs(full), key=lambda move: move.load_after)[:TRIES_PER_MOVE]:
                    if move.load_after < move.load_before and (tries := tries + 1) <= TRIES_PER_ROUND:
                        changed = what_if(self.moves | {move.node_id: move.new_next_hop})
                        tried.append((self.outcome(full, move, changed), changed))
                good = [each for each in tried if each[0].load_after <= each[0].load_before - LEAST_GAIN]
                if not good:
                    break
                best, changed = min(good, key=lambda each: each[0].load_after)
                self.next_hop[best.node_id] = self.moves[best.node_id] = best.new_next_hop
                self.expect(changed)
                yield best


def ask_worker(url: str, mesh: str, routes: dict[str, str]) -> list[LinkPrediction]:
    pairs = [name for pair in routes.items() for name in pair]
    query = {"mesh": mesh, "route": pairs, "changed": "true", "limit": 5000}
    with urlopen(f"{url.rstrip('/')}/api/what-if?{urlencode(query, doseq=True)}", timeout=60) as answer:
        return [LinkPrediction.model_validate(link) for link in json.load(answer)["links"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--mesh", help="follow only this mesh")
    parser.add_argument(
        "--worker", default="http://127.0.0.1:6066", metavar="URL", help="default: %(default)s"
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="stop after this many rounds")
    args = parser.parse_args()
    for each in islice(rounds(mesh=args.mesh), args.rounds):
        moves = []
        try:
            plan = Plan(each.predictions, list(each.links.values()))
            for move in plan.relieve(partial(ask_worker, args.worker, each.mesh)):
                moves.append(move._asdict())
        except OSError as error:
            # The moves so far have been checked, and the next round tries again.
            cause = error.read().decode(errors="replace") if isinstance(error, HTTPError) else error
            print(f"allocator: {args.worker} gave no what-if ({cause}); see --worker.", file=sys.stderr)
        print(json.dumps({"mesh": each.mesh, "origin": each.origin.isoformat(), "moves": moves}), flush=True)


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            main()
    except MeshcastError as error:
        raise SystemExit(f"allocator: {error}") from None
