"""A sample of a large mesh, since one training step takes every router of its origin."""

from dataclasses import replace

import numpy as np

from models.panel import Panel

MAX_ROUTERS = 512
PATCH_ROUTERS = 32


def sample_routers(panel: Panel, seed: int = 0, limit: int = MAX_ROUTERS) -> Panel:
    """At most `limit` routers, in connected patches so that most of them keep their neighbours."""
    nodes = len(panel.node_ids)
    if nodes <= limit:
        return panel
    source, target = panel.edges
    chosen = np.zeros(nodes, np.bool_)
    for first in np.random.default_rng(seed).permutation(nodes):
        room = min(PATCH_ROUTERS, limit - int(chosen.sum()))
        if not room:
            break
        frontier = np.array([first])
        while len(frontier := frontier[~chosen[frontier]][:room]):
            chosen[frontier], room = True, room - len(frontier)
            frontier = np.unique(target[np.isin(source, frontier)])
    inside = chosen[source] & chosen[target]
    return replace(
        panel,
        node_ids=[panel.node_ids[node] for node in np.flatnonzero(chosen).tolist()],
        values=panel.values[:, chosen],
        observed=panel.observed[:, chosen],
        edges=(np.cumsum(chosen) - 1)[panel.edges[:, inside]],
        weights=panel.weights[inside],
    )
