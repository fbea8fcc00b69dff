"""What the broker remembers: a session's calls, and the weekly digest of failures."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from reach_contracts.memory import DIGEST_WAIT_MS, Recall, Turn, WeeklyDigest
from reach_contracts.status import NextAction

if TYPE_CHECKING:
    from agent_reach.agent import ReachAgent


class Session:
    """The calls made with one `session_id`, by this identity, for the end user that the agent is bound to."""

    def __init__(self, agent: "ReachAgent", session_id: str) -> None:
        self.id = session_id
        self.agent = agent.bind(session_id=session_id)
        """Calls made through this agent belong to the session."""

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    async def recall(self) -> Recall:
        """The latest result, and a line for each recent turn."""
        return Recall.model_validate(await self.agent.control("session.recall"))

    async def details(self, turn_id: str) -> Turn:
        """A turn's parameters and result. Asking keeps it in `recall` for five more turns."""
        return Turn.model_validate(await self.agent.control("session.turn", turn_id=turn_id))


async def history(agent: "ReachAgent") -> list[Turn]:
    """For an agent that continues a chain: the turns that the caller's `history_window` opens to it."""
    return [Turn.model_validate(turn) for turn in await agent.control("session.history")]


async def digests(agent: "ReachAgent", after: int) -> AsyncIterator[WeeklyDigest]:
    """Each digest published later than `after`, in milliseconds since 1970."""
    while True:
        answer = await agent.ask("digest.wait", {"after": after}, DIGEST_WAIT_MS)
        if answer.error and answer.error.next_action is NextAction.RETRY_LATER:
            await asyncio.sleep(1)
            continue
        digest = WeeklyDigest.model_validate(answer.unwrap())
        after = digest.at
        yield digest
