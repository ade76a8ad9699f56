"""The most that Meshcast accepts. Past a limit a record becomes a dead letter."""

MAX_MESSAGE_BYTES = 8 << 20
MAX_BATCH_BYTES = 128 << 20
"""Of the messages that a producer has compressed together."""
MAX_MESSAGE_RECORDS = 250_000
"""More good records than that do not fit in a message."""
MAX_ID_LENGTH = 256
MAX_NEIGHBORS = 2_000
MAX_ROUTES = 10_000
MAX_RATE_BPS = 1e14
MAX_COUNT = 2.0**64

MAX_MESHES = 1_000
"""On one partition of the workers' internal topic."""
MAX_ROUTERS = 250_000
"""In one mesh, as are the limits below."""
MAX_INTERFACES = 1_000_000
MAX_ROUTER_INTERFACES = 1_024
MAX_LINKS = 1_000_000
MAX_NAMES = 2_000_000
"""All the ids, names, ports and next hops of the link table, whose keys have 21 bits for each."""
MAX_ROUTE_CHANGES = 4_000_000
"""Past this, nothing is refused: the oldest changes of next hop are dropped."""
MAX_WINDOW_SAMPLES = 3_000
"""For one interface in one window: ten a second at the default window length."""
