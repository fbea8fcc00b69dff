"""Handles on calls that have a record in the ledger."""

import asyncio
import contextlib
import random
from typing import TYPE_CHECKING

from reach_contracts import ids, routes
from reach_contracts.answers import Result, TaskInfo
from reach_contracts.requests import Control
from reach_contracts.status import NextAction, Status

if TYPE_CHECKING:
    from agent_reach.agent import ReachAgent

# The result is pushed. Asking again only covers a request or an answer that a dying worker dropped.
REMIND_MS = 30_000
# However many tasks a process waits for, it reminds the broker of about a hundred a second.
REMIND_MS_A_WAIT = 10
# Time for one round trip, so that even the shortest wait finds a task that has ended.
LEAST_WAIT_MS = 750
OUTAGE_PAUSE_SECONDS = 1


class Task:
    """Any process of the identity that submitted a task can get its handle with `agent.task(id)`."""

    def __init__(self, agent: "ReachAgent", task_id: str, receipt: Result | None = None) -> None:
        self._agent = agent
        self.id = task_id
        self.receipt = receipt
        """The broker's answer to `submit`: `accepted`, `awaiting_approval`, or an earlier result."""

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    async def status(self) -> TaskInfo:
        """The task's state and progress now, with its result if it has one."""
        return TaskInfo.model_validate(await self._agent.control("task.get", task_id=self.id))

    async def result(self, timeout_ms: int | None = None) -> Result:
        """Wait for the task to end. Giving up after `timeout_ms` leaves it running."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if timeout_ms is None else max(timeout_ms, LEAST_WAIT_MS) / 1000):
                if result := await self._wait():
                    return result
        message = "The task has not ended yet, or the broker cannot be reached."
        return Result.of(Status.TIMEOUT, message, next_action=NextAction.WAIT, task_id=self.id)

    async def _wait(self) -> Result | None:
        """Waits out an outage, whose `retry_later` would read as the task's own and invite a second run."""
        # With one id for all of a connection's waits, the ledger lists one waiter however often it is asked.
        request_id = f"wait:{ids.digest(self.id, self._agent._bound.get('on_behalf_of', ''))}"
        request = {"id": request_id, "method": "task.wait", "params": {"task_id": self.id}}
        connection = self._agent.connection
        while not connection._closed:
            if twin := connection.awaited_answer(request_id):
                await asyncio.wait([twin])
                if twin.cancelled():
                    await asyncio.sleep(0)
                    continue
                result = twin.result().model_copy(deep=True)
            else:
                remind_ms = max(REMIND_MS, REMIND_MS_A_WAIT * connection.open_count()) * random.uniform(
                    0.75, 1
                )
                result = await self._agent._send(routes.CONTROL, Control, request, round(remind_ms))
            if result.task_id or not result.error or result.error.next_action is not NextAction.RETRY_LATER:
                return result
            if result.status is not Status.TIMEOUT:
                await asyncio.sleep(OUTAGE_PAUSE_SECONDS)
        return None

    async def cancel(self) -> TaskInfo:
        """A queued task then never starts, and a running async function is stopped."""
        return TaskInfo.model_validate(await self._agent.control("task.cancel", task_id=self.id))
