"""A closed loop of calls, and its figures. Standard library only, since the peers' environments import it."""

import asyncio
import json
import random
import statistics
import time

WARM_UP_SECONDS = 1


def nap_seconds():
    return random.uniform(0, 0.010)


class Tally:
    """Counts the calls that end inside the measured window."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.starts = time.perf_counter() + WARM_UP_SECONDS
        self.ends = self.starts + seconds
        self.times = []
        self.calls = 0

    def is_open(self):
        return time.perf_counter() < self.ends

    def add(self, began):
        now = time.perf_counter()
        self.calls += 1
        if self.starts <= now < self.ends:
            self.times.append(1000 * (now - began))

    def figures(self):
        times = sorted(self.times)
        return {
            "rate": len(times) / self.seconds,
            "p50_ms": statistics.median(times),
            "p95_ms": times[int(0.95 * len(times))],
            "calls": self.calls,
        }


async def closed_loop(callers, seconds):
    """Each caller makes its next call when its last has ended. A caller checks its own answer."""
    tally = Tally(seconds)

    async def keep_calling(call):
        while tally.is_open():
            began = time.perf_counter()
            await call(tally.calls)
            tally.add(began)

    await asyncio.gather(*map(keep_calling, callers))
    return tally.figures()


def report(figures):
    print(json.dumps(figures), flush=True)
