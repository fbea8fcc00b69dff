"""Callers that behave as the manual tells them to, and write down every answer that they get."""

import asyncio
import os
import time
from dataclasses import dataclass, field

from agent_reach import ReachError

CALL_TIMEOUT_MS = 6_000
MIX = {
    "call lookup": 20,
    "call pay": 20,
    "twice pay": 6,
    "call refund": 6,
    "call checkout": 4,
    "submit pay": 18,
    "submit lookup": 10,
    "submit refund": 3,
    "submit checkout": 4,
    "cancel pay": 3,
    "confirm pay": 3,
    "gather pay": 3,
}
"""How a call is made, its tool, and its weight."""


@dataclass
class Op:
    """One thing that a caller wants done once."""

    name: str
    how: str
    tool: str
    params: dict
    answers: list = field(default_factory=list)
    """Each `(trace id, result)` that came from the broker."""
    accepted: bool = False
    confirmations: int = 0
    endings: list = field(default_factory=list)
    """The last word, for each caller that waited for one."""
    finished: bool = False


def plan(luck, calls, mix=MIX):
    ops = []
    for number, kind in enumerate(luck.choices(list(mix), list(mix.values()), k=calls)):
        how, tool = kind.split()
        name = f"op{number}"
        params = {
            "op": name,
            "ms": luck.choices([0, luck.randrange(50), luck.randrange(1_500)], [5, 3, 2])[0],
        }
        if tool == "refund":
            params["order"] = number // 30
        if tool == "pay" and luck.random() < 0.05:
            params["busy"] = True
        ops.append(Op(name, how, tool, params))
    return ops


class Load:
    def __init__(self, agents, domain, luck):
        self._agents = agents
        self._domain = domain
        self._luck = luck
        self._running = []

    async def release(self, ops, seconds):
        """Start these, evenly over that time."""
        steps = 20
        for step in range(steps):
            self._running += [asyncio.create_task(self._see_through(op)) for op in ops[step::steps]]
            await asyncio.sleep(seconds / steps)

    async def finish(self, seconds):
        """Once nothing has ended for that long, the ops that still wait stay unfinished."""
        waiting, ended = set(self._running), True
        try:
            while waiting and ended:
                ended, waiting = await asyncio.wait(waiting, timeout=seconds)
                for task in ended:
                    task.result()
        finally:
            for task in waiting:
                task.cancel()

    async def _see_through(self, op):
        agent = self._luck.choice(self._agents)
        await asyncio.gather(*(self._until_ended(op, agent) for _ in range(2 if op.how == "twice" else 1)))
        op.finished = True

    async def _until_ended(self, op, agent):
        """`retry_later` is taken at its word: the call is made afresh, and must not run twice for that."""
        pause = 0.2
        while (result := await self._once(op, agent)) is None or (
            _next_action(result) == "retry_later" and not op.accepted
        ):
            await asyncio.sleep(pause * self._luck.uniform(0.5, 1.5))
            pause = min(2 * pause, 3)
        if op.how == "confirm" and _next_action(result) == "confirm_retry":
            op.confirmations += 1
            while (await agent.retry(result, timeout_ms=1)).task_id is None:
                await asyncio.sleep(pause)
            result = await self._await_task(op, agent, result.task_id)
        op.endings.append(result)

    async def _once(self, op, agent):
        """None if the request is known to have come to nothing."""
        trace_id, began = os.urandom(16).hex(), time.monotonic()
        result = await self._request(op, agent.bind(trace_id=trace_id))
        # The SDK answers for itself when the broker has not, and nothing can have audited that.
        if result.elapsed_ms or time.monotonic() - began < CALL_TIMEOUT_MS / 1000:
            op.answers.append((trace_id, result))
        if result.status_code == 202:
            op.accepted = True
            if op.how == "cancel":
                await agent.ask("task.cancel", {"task_id": result.task_id})
        elif _next_action(result) != "wait":
            return result
        result = await self._await_task(op, agent, result.task_id)
        return None if result.status == "not_found" and not op.accepted else result

    async def _request(self, op, agent):
        capability = f"{self._domain}/{op.tool}"
        try:
            if op.how in ("submit", "cancel"):
                return (await agent.submit(capability, op.params)).receipt
            if op.how == "gather":
                beside = (f"{self._domain}/lookup", {"op": f"{op.name}/lookup", "ms": 0})
                return (await agent.gather([(capability, op.params), beside], wait=False)).receipt
        except ReachError as error:
            return error.result
        key = op.name if op.how == "twice" else None
        return await agent.call(capability, op.params, timeout_ms=CALL_TIMEOUT_MS, idempotency_key=key)

    async def _await_task(self, op, agent, task_id):
        result = await agent.task(task_id).result()
        if result.task_id:
            op.answers.append((result.trace_id, result))
        return result


def _next_action(result):
    return result.error and result.error.next_action
