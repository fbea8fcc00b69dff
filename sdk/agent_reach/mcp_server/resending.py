"""MCP clients send a broken call again, with no key. Such a repeat must not run twice.

The broker notes each call that is unsafe to repeat, and gives the same call the same key until it is told
that the answer went out. The note outlives this process, so it holds across a crash and across replicas.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from agent_reach.agent import ReachAgent
from agent_reach.tools import LOOK_MS, Call, Reply, Toolbox
from reach_contracts import ids
from reach_contracts.answers import Result
from reach_contracts.status import Status
from reach_contracts.wire import canonical


class ResendingToolbox(Toolbox):
    """Serves one request. `departure()` gives a future that is done once its client has stopped listening."""

    def __init__(self, agent: ReachAgent, wait_ms: int, departure: Callable[[], asyncio.Future[Any]]) -> None:
        super().__init__(agent, wait_ms=wait_ms)
        self._departure = departure
        self._gone: asyncio.Future[Any] | None = None
        self._note: dict[str, str] | None = None
        self._task_id: str | None = None
        self._is_first = False

    async def _key_for(self, asked: Call) -> str:
        self._gone = self._departure()
        call = ids.digest(ids.path_of(asked.capability), canonical(asked.params).decode())
        fresh = ids.new_id()
        key: str = await self.agent.control("delivery.expect", call=call, key=fresh)
        self._is_first = key == fresh
        self._note, self._task_id = {"call": call, "key": key}, ids.task_id_for(self._caller, "", key)
        return key

    async def _follow(self, task_id: str) -> Result:
        self._gone, self._task_id = self._departure(), task_id
        return await super()._follow(task_id)

    async def delivering(self, reply: Reply) -> None:
        """Call it just before the reply goes out, so that a deliberate second call finds the note gone."""
        is_final = not reply.is_pending and reply.result.status is not Status.OUTCOME_UNKNOWN
        # The refusal of a repeat says nothing of the call that it repeats.
        is_its_answer = self._is_first or reply.result.task_id == self._task_id
        if is_final and is_its_answer and self._gone and self._task_id and not self._gone.done():
            cleared = await self.agent.ask("delivery.done", {"task_id": self._task_id}, LOOK_MS)
            if cleared.data and self._note and self._gone.done():
                await self.agent.ask("delivery.expect", self._note, LOOK_MS)
