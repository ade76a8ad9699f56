"""From forecasts of load to the chance that a link overflows."""

import numpy as np

from models.context import QUANTILES
from schemas.columns import Singles

LOG_ODDS = np.array([np.log(level / (1 - level)) for level in QUANTILES.values()], np.float32)
# Traffic that is high in one step tends to be high in the next, so steps count as fewer independent tries.
INDEPENDENT_SHARE = 0.35


def overload_probability(utilisation: Singles) -> Singles:
    """The probability [link, step] of passing 1, from quantiles [link, quantile, step].

    Its log-odds run straight between the quantiles and on beyond them, which gives exponential tails.
    """
    lower = (utilisation[:, 1:-1] <= 1).sum(axis=1, keepdims=True)
    low, high = (np.take_along_axis(utilisation, at, axis=1) for at in (lower, lower + 1))
    log_odds = LOG_ODDS[lower] + (1 - low) / np.maximum(high - low, 1e-6) * np.diff(LOG_ODDS)[lower]
    probability: Singles = 1 / (1 + np.exp(log_odds[:, 0].clip(-20, 20)))
    return probability


def overload_chance(probability: Singles) -> Singles:
    """The probability [link] of an overload at any step. It lies between the likeliest step's and that of
    independent steps.
    """
    hazard = -np.log1p(-probability.clip(max=1 - 1e-6))
    worst = hazard.max(axis=1)
    chance: Singles = -np.expm1(-worst - INDEPENDENT_SHARE * (hazard.sum(axis=1) - worst))
    return chance
