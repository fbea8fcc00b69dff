"""Short-term memory: reading a session's turns."""

import asyncio
import contextlib

import aiormq
from pydantic_core import to_json

from agent_reach.background import Batcher
from reach_broker import access, topology
from reach_broker.memory import summaries
from reach_broker.memory.llm import LanguageModel
from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.turns import PROMPT_CHARS, TurnStore, read_turn, session_key, unfaded
from reach_broker.mongo import Document
from reach_contracts.answers import Refusal
from reach_contracts.control import Nothing
from reach_contracts.memory import Recall, Turn, TurnRef, TurnSummary
from reach_contracts.status import Status
from reach_workers.control.methods import Service, method
from reach_workers.following import listening
from reach_workers.stage import Incoming

BARRIER_SECONDS = 5
REACHABLE_TURNS = 1_000
MOST_RECALLED = 20


class Sessions(Service):
    async def prepare(self) -> None:
        settings = MemorySettings.load(self.pool.settings.home)
        self._store = TurnStore(self.pool.database, settings.keep_session_hours)
        self._model = LanguageModel.if_set(settings)
        self._barriers: Batcher[None, bool] = Batcher(self._pass_barrier, writers=2)

    @method("session.recall")
    async def recall(self, incoming: Incoming, params: Nothing) -> Recall:
        outline, complete = await self._outline(incoming)
        stored = await self._read(incoming, unfaded(outline)[-MOST_RECALLED:])
        await asyncio.gather(*(self._summarise(incoming, each) for each in stored))
        turns = [self._shown(incoming, each, PROMPT_CHARS) for each in stored]
        return Recall(
            latest=turns[-1] if turns else None,
            turns=[TurnSummary(**dict(turn)) for turn in turns],
            complete=complete,
        )

    @method("session.turn")
    async def turn(self, incoming: Incoming, params: TurnRef) -> Turn:
        outline, _ = await self._outline(incoming)
        found = await self._read(incoming, [each for each in outline if each["_id"] == params.turn_id])
        if not found:
            raise Refusal(Status.NOT_FOUND, "This session has no such turn, or it has expired.")
        await self._store.note(params.turn_id, referenced=outline[-1]["_id"])
        return self._shown(incoming, found[0])

    @method("session.history")
    async def history(self, incoming: Incoming, params: Nothing) -> list[Turn]:
        if not (incoming.origin.session_id and incoming.origin.history_window):
            return []
        outline, _ = await self._outline(incoming)
        return [self._shown(incoming, each) for each in await self._read(incoming, outline)]

    async def _outline(self, incoming: Incoming) -> tuple[list[Document], bool]:
        """The turns that are open to this request, and whether the latest calls are sure to be among them."""
        origin, session = incoming.origin, _session(incoming)
        most = (origin.history_window or 0) if origin.chain else REACHABLE_TURNS
        root = self.view.identities.get(origin.root)
        if not (most and root):
            return [], True
        complete = await self._barriers.submit(None)
        # An identity that takes a removed one's name does not inherit its sessions.
        turns = [each for each in await self._store.outline(session, most) if each["at"] >= root.created_at]
        return [each for each in turns if self._may_see(incoming, each)], complete

    def _may_see(self, incoming: Incoming, turn: Document) -> bool:
        identity, capability = incoming.identity, self.view.capabilities.get(turn["capability"])
        if capability is None:
            return False
        if not access.may_call(identity, capability, incoming.origin.scopes):
            return capability.owner == identity.name
        # Another identity's call may have had parameters that this one's grant does not allow.
        grants = access.grants_for(identity, capability.id, capability.owner)
        return turn["caller"] == identity.name or all(grant.params is None for grant in grants)

    async def _read(self, incoming: Incoming, outline: list[Document]) -> list[Document]:
        return (
            await self._store.read(_session(incoming), [each["_id"] for each in outline]) if outline else []
        )

    def _shown(self, incoming: Incoming, stored: Document, most_chars: int | None = None) -> Turn:
        hidden = access.hidden_params(access.grants_for(incoming.identity, stored["capability"]))
        return read_turn(stored, hidden, most_chars)

    async def _summarise(self, incoming: Incoming, stored: Document) -> None:
        """Only turns that someone recalls cost a model's time, and each does once."""
        if self._model and "summary" not in stored:
            turn = self._shown(incoming, stored, PROMPT_CHARS)
            if summary := await summaries.model_summary(self._model, turn):
                stored["summary"] = summary
                await self._store.note(turn.id, summary=summary)

    async def _pass_barrier(self, waiting: list[None]) -> list[bool]:
        """Waits until every call that has been answered is stored.

        A call's ack event is in the ack queue, or with an ack worker, before the call is answered. So once
        a marker has come through that queue, each earlier event is with some worker, and each worker then
        says when it has written all that it holds.
        """
        link, workers = self.pool.link, 0

        async def count_workers(channel: aiormq.Channel) -> None:
            nonlocal workers
            workers = (await channel.queue_declare(topology.ACK, passive=True)).consumer_count or 0

        await link.declare(count_workers)
        with listening(self.pool) as (ticket, replies), contextlib.suppress(TimeoutError):
            if workers:
                link.send("", topology.ACK, to_json({"barrier": ticket}))
                async with asyncio.timeout(BARRIER_SECONDS):
                    for _ in range(workers):
                        await replies.get()
                return [True] * len(waiting)
        return [False] * len(waiting)


def _session(incoming: Incoming) -> str:
    origin = incoming.origin
    if origin.session_id is None:
        raise Refusal(Status.BAD_REQUEST, "The request has no session_id. Use `agent.session(id)`.")
    return session_key(origin.root, origin.user, origin.session_id)
