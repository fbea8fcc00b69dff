"""Memory and CPU of each process: idle, for each call, over a soak, and with a backlog of tasks."""

import asyncio
import os
import sys
import time

import psutil

from agent_reach import ReachAgent
from agent_reach.background import run_loop

SERVERS = ("rabbitmq", "epmd", "mongodb")
IDLE_SECONDS = 20
SOAK_SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
BACKLOG = 100_000


class Meter:
    def __init__(self, bench):
        self._processes = {each.name: psutil.Process(each.pid) for each in bench.stack.status().processes}
        self._processes.pop("epmd", None)
        print("\n| |", " | ".join(self._processes), "|\n" + "|---" * (len(self._processes) + 1) + "|")

    def _families(self):
        return {
            name: [each, *(each.children(True) if name in SERVERS else ())]
            for name, each in self._processes.items()
        }

    def cpu_seconds(self):
        return {
            name: sum(sum(each.cpu_times()[:2]) for each in family)
            for name, family in self._families().items()
        }

    def show_memory(self, label):
        """Without mapped files, which the kernel takes back as it pleases, and which would hide growth."""
        families = [[each.memory_info() for each in family] for family in self._families().values()]
        sizes = (sum(each.rss - getattr(each, "shared", 0) for each in family) for family in families)
        print(f"| MB, {label} |", " | ".join(f"{size / 1e6:.0f}" for size in sizes), "|", flush=True)

    def show_cpu(self, label, before, scale, digits=0):
        used = {name: (seconds - before[name]) * scale for name, seconds in self.cpu_seconds().items()}
        print(f"| {label} |", " | ".join(f"{each:.{digits}f}" for each in used.values()), "|", flush=True)
        return used


async def _submit_backlog(url):
    async with ReachAgent(url) as agent:

        async def submit(count):
            for number in range(count):
                await agent.submit("bench/write", {"text": "waiting", "number": number})

        await asyncio.gather(*(submit(BACKLOG // 250) for _ in range(250)))


def compare(bench):
    meter = Meter(bench)
    time.sleep(3)
    before = meter.cpu_seconds()
    time.sleep(IDLE_SECONDS)
    idle = meter.show_cpu("% of a core, idle", before, 100 / IDLE_SECONDS, 2)
    meter.show_memory("idle")
    caller = (sys.executable, "-m", "benchmarks.caller")
    with bench.running(sys.executable, "-m", "benchmarks.tools", ready=True):
        for label, tool, in_flight in (
            ("fast call", "echo", 64),
            ("recorded call", "write", 64),
            ("task", "task", 256),
        ):
            before = meter.cpu_seconds()
            calls = bench.run(*caller, tool, in_flight, 5 * bench.seconds)["calls"]
            meter.show_cpu(f"µs of CPU for a {label}", before, 1e6 / calls)
        with (
            bench.running(*caller, "nap", 32, SOAK_SECONDS) as calls,
            bench.running(*caller, "task", 16, SOAK_SECONDS) as tasks,
        ):
            for share in (0.1, 0.4, 0.5):
                time.sleep(share * SOAK_SECONDS)
                meter.show_memory(f"after {share * SOAK_SECONDS:.0f} s more of calls and tasks")
            if calls.wait(60) or tasks.wait(60):
                raise AssertionError("a call failed during the soak")
    run_loop(_submit_backlog(bench.url("dev")))
    meter.show_memory(f"with {BACKLOG:,} tasks waiting")
    python = sum(share for name, share in idle.items() if name not in SERVERS)
    print(f"\nIdle, the Python processes together use {python:.2f}% of a core (target: under 2%).")
