"""True traffic, and the ways in which routers get its measurement wrong."""

import numpy as np

from tests.series.driver import T0, WINDOW_S

FAULTS = ("reboot", "reset", "dip", "zeros", "spike", "missed", "misdated", "duplicate", "cached", "empty")


class Interface:
    """Carries a smoothly varying rate, known to the second."""

    def __init__(self, rng, seconds, node_id, name=None, bits=None, every_s=60):
        self.rng, self.every_s, self.bits = rng, every_s, bits
        self.labels = {"node_id": node_id, "interface": name, "counter_bits": bits}
        level = 10 ** rng.uniform(4, 7.3)
        phase = np.arange(seconds + 1) / rng.uniform(1500, 6000) + rng.uniform(0, 7)
        self.bps = level * (1 + 0.4 * np.sin(phase)) * np.array([[1], [rng.uniform(0.05, 1)]])
        self.bytes = np.pad(np.cumsum(self.bps / 8, axis=1), ((0, 0), (1, 0)))
        self.bytes += level * rng.uniform(2e4, 2e5, (2, 1))

    def true_rx_bps(self, window):
        return self.bps[0, window * WINDOW_S : (window + 1) * WINDOW_S].mean()

    def polls(self, with_uptime=False):
        seconds = self.bps.shape[1] - 1
        times = np.arange(0, seconds + 1, self.every_s)
        times[1:-1] += self.rng.integers(0, self.every_s // 5 + 1, len(times) - 2)
        return [[int(at), *self.bytes[:, at], 9e5 + at if with_uptime else None] for at in times]

    def records(self, polls):
        modulus = 2 ** (self.bits or 64)
        return [
            {
                **self.labels,
                "timestamp": T0 + at,
                "rx_bytes": rx if rx is None else int(rx) % modulus,
                "tx_bytes": int(tx) % modulus,
                "uptime_s": uptime_s,
            }
            for at, rx, tx, uptime_s in polls
        ]

    def corrupt(self, polls, at, fault):
        """Spoil poll number `at`, and at most the two after it."""
        rng, (time_s, _, _, uptime_s) = self.rng, polls[at]
        if fault in ("reboot", "reset"):
            zero_s = int(rng.integers(polls[at - 1][0] + 1, time_s))
            shift = np.array(polls[at][1:3]) - (self.bytes[:, time_s] - self.bytes[:, zero_s])
            for poll in polls[at:]:
                poll[1:3] = np.array(poll[1:3]) - shift
                if fault == "reboot" and uptime_s:
                    poll[3] = poll[0] - zero_s
        elif fault == "dip":
            polls[at][1] = polls[at - 1][1] - rng.uniform(1, 5000)
        elif fault == "zeros":
            for poll in polls[at : at + rng.integers(1, 4)]:
                poll[1:3] = 0, 0
        elif fault == "spike":
            polls[at][1] += 1e13 if self.bits is None else 0
        elif fault == "missed":
            del polls[at : at + rng.integers(1, 3)]
        elif fault == "misdated":
            polls[at][0] += int(rng.choice([-1, 1]) * rng.uniform(1.5, 2.5) * self.every_s)
        elif fault == "duplicate":
            polls.insert(at, list(polls[at]))
        elif fault == "cached" and uptime_s:
            polls[at][1:] = polls[at - 1][1:]
        elif fault == "empty":
            polls[at][1] = None


def dirty_mesh(rng, hours=5, routers=3, faults=FAULTS):
    """Return each router's counted interfaces, and all records in the order in which they were read."""
    counted, timed = {}, []
    for router in range(routers):
        every_s, with_uptime = int(rng.choice([10, 30, 60, 150, 300])), rng.random() < 0.5
        names = [[None], ["eth0"], ["eth0", "wlan0", "br-lan"], ["eth0", "eth1", "wlan0"]][rng.integers(4)]
        for name in names:
            interface = Interface(rng, hours * 3600, f"r{router}", name, rng.choice([None, 32]), every_s)
            polls = interface.polls(with_uptime)
            places = np.arange(8, len(polls) - 10, 12)
            for at in sorted(rng.choice(places, min(3, len(places)), replace=False)):
                interface.corrupt(polls, at, rng.choice(faults))
            timed += interface.records(polls)
            if name != "br-lan":
                counted.setdefault(f"r{router}", []).append(interface)
    return counted, sorted(timed, key=lambda record: record["timestamp"])
