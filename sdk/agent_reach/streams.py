"""What comes before a result: a generator's chunks, and progress."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from agent_reach.background import Background
from reach_contracts import limits
from reach_contracts.answers import Progress, ReachError, Result, Update
from reach_contracts.status import NextAction, Status

OnUpdate = Callable[[Update], None]
_CALLBACKS = Background()


class Stream:
    """Iterate it for the chunks, in order. A call that fails, early or midway, raises `ReachError`.

    The provider stays a few chunks ahead of the reader at most. Leaving the loop early cancels the call.
    """

    def __init__(self, call: Callable[[OnUpdate], Awaitable[Result]], give_credit: OnUpdate) -> None:
        self._call = call
        self._give_credit = give_credit
        self._started = False
        self.result: Result | None = None
        """The call's result, once the chunks have ended."""

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        if self._started:
            raise RuntimeError("A stream can be read once. Call `agent.stream` again for another.")
        self._started = True
        arrived: asyncio.Queue[Update | None] = asyncio.Queue()
        call = asyncio.ensure_future(self._call(arrived.put_nowait))
        call.add_done_callback(lambda _: arrived.put_nowait(None))
        taken = 0
        try:
            while chunk := await arrived.get():
                taken += 1
                if chunk.sequence != taken:
                    raise self._missing(taken)
                if taken % (limits.STREAM_WINDOW // 2) == 0:
                    self._give_credit(chunk)
                yield chunk.data
        finally:
            call.cancel()
        self.result = call.result()
        data = self.result.unwrap()
        if taken < (self.result.chunks or 0):
            raise self._missing(taken + 1)
        # A plain function, or a call that waited for approval, answers in one piece.
        if data is not None and not taken:
            yield data

    def _missing(self, number: int) -> ReachError:
        message = f"Chunk {number} did not arrive. It was lost on the way, or went to an earlier reader."
        self.result = Result.of(Status.NETWORK_ERROR, message, next_action=NextAction.GIVE_UP)
        return ReachError(self.result)


async def _report(on_progress: Callable[[Progress], object], progress: Progress) -> None:
    if inspect.isawaitable(reported := on_progress(progress)):
        await reported


def on_updates(
    on_progress: Callable[[Progress], object] | None, on_chunk: OnUpdate | None = None
) -> OnUpdate | None:
    def take(update: Update) -> None:
        if update.progress and on_progress:
            # Apart from the delivery, so that a callback that raises costs no other call its answer.
            _CALLBACKS.spawn(_report(on_progress, update.progress))
        elif update.sequence and on_chunk:
            on_chunk(update)

    return take if on_progress or on_chunk else None
