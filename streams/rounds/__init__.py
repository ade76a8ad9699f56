"""From a forecast to a decision: capacity, overload, alerts and live accuracy. Pure, like the core."""
