"""Traffic forecasts for the routers and links of a wireless mesh."""
