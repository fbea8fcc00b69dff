"""Handles on calls that have a record in the ledger."""

from typing import TYPE_CHECKING

from reach_contracts.answers import Result, TaskInfo
from reach_contracts.status import NextAction, Status

if TYPE_CHECKING:
    from agent_reach.agent import ReachAgent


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
        result = await self._agent.ask("task.wait", {"task_id": self.id}, timeout_ms)
        if result.status is Status.TIMEOUT and result.task_id is None:
            message = "The task has not ended yet."
            return Result.of(Status.TIMEOUT, message, next_action=NextAction.WAIT, task_id=self.id)
        return result

    async def cancel(self) -> TaskInfo:
        """A queued task then never starts, and a running async function is stopped."""
        return TaskInfo.model_validate(await self._agent.control("task.cancel", task_id=self.id))
