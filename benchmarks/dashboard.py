"""Times each of the dashboard's pages on a large installation, over HTTP, against a budget of 300 ms.

    python benchmarks/dashboard.py [--records 1000000] [--capabilities 10000] [--tasks 100000]

It starts a stack of its own in a temporary folder. Capabilities are registered as users do. Audit records,
tasks and counts are synthetic, and written straight to MongoDB. Exits with 1 if any median is over budget.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
from pydantic_core import to_json

from agent_reach import ReachAgent
from agent_reach.home import credential_file
from reach_broker.audit.records import audit_id
from reach_broker.insight.login import Logins
from reach_broker.insight.traffic import HOUR_MS, Traffic
from reach_broker.mongo import Collection, Database, Document
from reach_contracts import ids
from reach_contracts.status import STATUS_TABLE, Status
from reach_infra.stack import Stack

BUDGET_MS = 300
RUNS = 5
MONTH_MS = 30 * 24 * HOUR_MS
STATUS_WEIGHTS = {Status.OK: 950, Status.INVALID_PARAMS: 30, Status.TIMEOUT: 15, Status.DENIED: 5}
POOLS = {"control": 1, "ack": 1, "gateway": 1}


async def register(stack: Stack, count: int) -> list[str]:
    """The last hundred, in the domain `idle`, are never called: filters that find nothing cost the most."""
    specs = [
        {
            "domain": f"d{n % 20}" if n < count - 100 else "idle",
            "name": f"tool{n}",
            "description": f"Does job {n}.",
        }
        for n in range(count)
    ]
    registered = []
    async with ReachAgent(credential_file("operator", stack.home).read_text()) as operator:
        for start in range(0, count, 1_000):
            answer = await operator.ask("register", {"capabilities": specs[start : start + 1_000]}, 300_000)
            registered += answer.unwrap()["registered"]
    return registered[:-100]


def records(count: int, capabilities: list[str], now: int) -> Iterator[Document]:
    chance = random.Random(7)
    field = {"name": "city", "type": "string", "size": 6, "hash": "0" * 24}
    for n, status in enumerate(chance.choices(list(STATUS_WEIGHTS), list(STATUS_WEIGHTS.values()), k=count)):
        at = now - MONTH_MS + n * MONTH_MS // count
        yield {
            "_id": audit_id(at, f"{n:016x}"),
            "at": at,
            "stage": "execute",
            "caller": f"agent{n // 4 % 50}",
            "capability": chance.choice(capabilities),
            "status": status.value,
            "status_code": STATUS_TABLE[status].code,
            "severity": "info" if status is Status.OK else "warning",
            "trace_id": f"{n // 4:032x}",
            "span": f"{n:016x}",
            "elapsed_ms": chance.expovariate(1 / 40),
            "params": {"type": "object", "size": 15, "fields": [field]},
            **({"session_id": f"s{n // 200}"} if n % 10 == 0 else {}),
        }


def tasks(count: int, capabilities: list[str], now: int) -> Iterator[Document]:
    origin = to_json({"caller": "agent0", "root": "agent0", "trace_id": "0" * 32}).decode()
    for n in range(count):
        yield {
            "_id": f"{n:032x}",
            "caller": f"agent{n % 50}",
            "capability": capabilities[n % len(capabilities)],
            "origin": origin,
            "state": "settled",
            "status": "ok",
            **dict.fromkeys(("created_at", "due_at", "deadline", "stop_at", "settled_at"), now - count + n),
        }


async def insert(collection: Collection, documents: Iterator[Document]) -> None:
    while batch := list(islice(documents, 10_000)):
        await collection.insert_many(batch, ordered=False)


def pages(capability: str, now: int) -> dict[str, tuple[str, dict[str, Any]]]:
    audit = {
        "newest": {},
        "identity": {"caller": "agent7"},
        "capability": {"capability": capability},
        "domain": {"capability": "d3/*"},
        "domain never called": {"capability": "idle/*"},
        "denials": {"status": "denied"},
        "successes": {"status": "ok"},
        "status never seen": {"status": "retired"},
        "session": {"session_id": "s3"},
        "an old hour": {"since": now - MONTH_MS, "until": now - MONTH_MS + HOUR_MS},
        "identity and status": {"caller": "agent7", "status": "denied"},
        "identity and capability": {"caller": "agent7", "capability": capability},
        "identity and domain never called": {"caller": "agent7", "capability": "idle/*"},
    }
    return {
        "queues": ("pipeline", {}),
        "queues, 24 hours": ("pipeline", {"period": "24h"}),
        "capabilities": ("capability.board", {}),
        "capabilities, search": ("capability.board", {"search": "tool12"}),
        "one capability": ("capability.report", {"capability": capability}),
        "traces": ("trace.list", {}),
        "one trace": ("trace.get", {"id": f"{5:032x}"}),
        "tasks": ("task.list", {"limit": 50}),
        "tasks, capability": ("task.list", {"capability": capability, "limit": 50}),
        "tasks, running": ("task.list", {"state": "running", "limit": 50}),
        "tasks, unknown outcome": ("task.list", {"status": "outcome_unknown", "limit": 50}),
        "approvals": ("approval.list", {"limit": 50}),
        "dead tasks": ("task.list", {"dead_letter": True, "limit": 50}),
        "dead messages": ("dead_letter.list", {}),
        **{f"audit, {name}": ("audit.find", query) for name, query in audit.items()},
        "identities": ("identity.list", {}),
        "alerts": ("alert.list", {}),
        "digest": ("digest.get", {}),
    }


async def measure(stack: Stack, sizes: argparse.Namespace) -> bool:
    database, now = Database(stack.settings()), ids.now_ms()
    capabilities = await register(stack, sizes.capabilities)
    await insert(database.hasty("audit"), records(sizes.records, capabilities, now))
    await insert(database.hasty("ledger"), tasks(sizes.tasks, capabilities, now))
    tally = {"calls": 40, "outcomes.ok": 40, **{f"ms.{number}": 1 for number in range(40)}}
    await Traffic(database).add_to_capabilities({(now // HOUR_MS, each): tally for each in capabilities})
    database.close()

    address, medians = stack.status().addresses["operator"], []
    async with httpx.AsyncClient(base_url=f"{address}/api/", trust_env=False, timeout=60) as client:
        token = Logins(stack.settings()).link(address).partition("=")[2]
        client.headers["x-reach-csrf"] = (await client.post("login", json={"token": token})).json()["csrf"]
        print(f"{'page':<42}{'median':>8}{'slowest':>9}  (ms, {RUNS} requests each)")
        for name, (path, params) in pages(capabilities[0], now).items():
            times, failed = [], False
            while len(times) < RUNS and not failed:
                began = time.perf_counter()
                failed = (await client.post(path, json=params)).is_error
                times.append(1000 * (time.perf_counter() - began))
            medians.append(float("inf") if failed else statistics.median(times))
            verdict = "failed" if failed else "over" if medians[-1] > BUDGET_MS else ""
            print(f"{name:<42}{medians[-1]:>8.0f}{max(times):>9.0f}  {verdict}", flush=True)
    return max(medians) <= BUDGET_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (("records", 1_000_000), ("capabilities", 10_000), ("tasks", 100_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Stack(Path(home), pools=POOLS) as stack:
        within_budget = asyncio.run(measure(stack, sizes))
    sys.exit(0 if within_budget else 1)


if __name__ == "__main__":
    main()
