"""Traffic forecasts for the routers and links of a wireless mesh.

    import meshcast

    result = meshcast.forecast(traffic, topology)   # paths, or pandas or Arrow tables
    result.routers, result.links                    # DataFrames

Each name is imported when it is first used. So the commands start at once, and pretraining, which lives
in this package too, needs none of the pipeline's dependencies.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meshcast.api import backtest, forecast, graph, plan, windows
    from meshcast.results import Backtest, Forecast
    from models.errors import ModelError
    from streams.client import rounds
    from streams.errors import MeshcastError, MeshcastWarning

__all__ = [
    "Backtest",
    "Forecast",
    "MeshcastError",
    "MeshcastWarning",
    "ModelError",
    "backtest",
    "forecast",
    "graph",
    "plan",
    "rounds",
    "windows",
]
_MODULES = dict.fromkeys(__all__, "meshcast.api") | {
    "Backtest": "meshcast.results",
    "Forecast": "meshcast.results",
    "MeshcastError": "streams.errors",
    "MeshcastWarning": "streams.errors",
    "ModelError": "models.errors",
    "rounds": "streams.client",
}


def _refuse_hidden_packages() -> None:
    """Our other packages have common names, and a user's own module of such a name is found before them."""
    for name in ("models", "schemas", "streams", "topology"):
        found = find_spec(name)
        if found and found.origin and Path(found.origin).parents[1] != Path(__file__).parents[1]:
            raise ImportError(
                f"{found.origin} hides Meshcast's own package {name!r}: rename it, or run from elsewhere.",
                name=__name__,
            )


_refuse_hidden_packages()

# A type checker that saw this function would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__():
        return __all__
