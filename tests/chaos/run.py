"""A chaos run against any broker: load, faults in its midst, and then the checker."""

import asyncio
import contextlib
import os
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial

from agent_reach import ReachAgent
from tests.chaos import checker
from tests.chaos.fleet import Fleet
from tests.chaos.load import MIX, Load, plan

CALLERS = 2
SLICE_SECONDS = 1
SETTLE_SECONDS = 60
AUDIT_SECONDS = 30
PAGE = 1_000


@dataclass
class Report:
    violations: dict
    endings: Counter
    faults: Counter
    runs: int

    def __str__(self):
        lines = [f"faults: {dict(self.faults)}", f"endings: {dict(self.endings)}", f"tool runs: {self.runs}"]
        for promise, cases in self.violations.items():
            lines += [f"BROKEN, {promise}: {len(cases)}", *(f"  {case}" for case in cases[:10])]
        return "\n".join(lines if self.violations else [*lines, "Every promise held."])


class Chaos:
    """`async with Chaos(operator_url, folder, seed) as chaos`, then `await chaos.run(calls, faults)`."""

    def __init__(self, operator_url, folder, seed):
        self.domain = f"chaos{os.urandom(3).hex()}"
        self.identities = [f"{self.domain}-{name}" for name in ("tools", *range(CALLERS))]
        self._operator_url = operator_url
        self._log = folder / f"{self.domain}.log"
        self._seed = seed
        self._cleanup = contextlib.AsyncExitStack()

    def _luck(self, purpose):
        """One stream for each purpose, so that timing cannot change which calls and faults a seed means."""
        return random.Random(f"{self._seed} {purpose}")

    async def __aenter__(self):
        async with contextlib.AsyncExitStack() as cleanup:
            self._operator = await cleanup.enter_async_context(ReachAgent(self._operator_url))
            everything = [f"{self.domain}/*"]
            tools_url = await self._add(self.identities[0], allow=everything, provide=everything)
            self.fleet = Fleet(tools_url, self.domain, self._log, self._luck("victims"))
            cleanup.push_async_callback(self.fleet.close)
            await self.fleet.fill()
            urls = [await self._add(name, allow=everything) for name in self.identities[1:]]
            self._agents = [await cleanup.enter_async_context(ReachAgent(url)) for url in urls]
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()

    async def _add(self, name, **rights):
        return (await self._operator.control("identity.add", name=name, rights=rights))["url"]

    def provider_faults(self, lease_ms):
        return {
            "kill a provider": self.fleet.kill,
            "freeze a provider": partial(self.fleet.freeze, 1.5 * lease_ms / 1000),
            "deploy or roll back": self.fleet.swap_version,
        }

    async def run(self, calls, faults, *, rounds=1, mix=MIX, say=lambda _: None):
        """`faults` maps names to async functions, each of which does its harm and returns when that is over.

        Each strikes once a round, in the midst of its share of the calls.
        """
        luck = self._luck("faults")
        order = [name for _ in range(rounds) for name in luck.sample(list(faults), len(faults))]
        ops = plan(self._luck("calls"), calls, mix)
        load = Load(self._agents, self.domain, self._luck("callers"))
        try:
            for turn, name in enumerate(order):
                say(f"{turn + 1}/{len(order)} {name}")
                share = ops[turn * calls // len(order) : (turn + 1) * calls // len(order)]
                releasing = asyncio.create_task(load.release(share, SLICE_SECONDS))
                await asyncio.sleep(luck.uniform(0.3, 0.9) * SLICE_SECONDS)
                await asyncio.gather(faults[name](), releasing)
        except BaseException:
            await load.finish(0)
            raise
        await load.finish(SETTLE_SECONDS)
        endings = Counter(str(ending.status) for op in ops for ending in op.endings[:1])
        return Report(await self._judge(ops), endings, Counter(order), len(checker.read_log(self._log)))

    async def _judge(self, ops):
        """The audit, and calls that nobody awaits, may lag behind the last answer."""
        give_up_at = asyncio.get_running_loop().time() + AUDIT_SECONDS
        while True:
            audit = await self._all("audit.find", "id")
            tasks = {task["task_id"]: task for task in await self._all("task.list", "task_id")}
            violations = checker.check(ops, checker.read_log(self._log), audit, tasks)
            may_pass = violations.keys() & {"not audited", "left waiting"}
            if not may_pass or asyncio.get_running_loop().time() > give_up_at:
                return violations
            await asyncio.sleep(1)

    async def _all(self, method, cursor):
        found = []
        for caller in self.identities:
            after = None
            while page := await self._operator.control(method, caller=caller, limit=PAGE, after=after):
                found += page
                after = page[-1][cursor]
        return found
