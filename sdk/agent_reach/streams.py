"""Reading a generator capability chunk by chunk."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from reach_contracts import limits
from reach_contracts.answers import ReachError, Result, Update
from reach_contracts.status import NextAction, Status

OnUpdate = Callable[[Update], None]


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
                    message = f"Chunk {taken} of the stream was lost on the way."
                    self.result = Result.of(Status.NETWORK_ERROR, message, next_action=NextAction.GIVE_UP)
                    raise ReachError(self.result)
                if taken % (limits.STREAM_WINDOW // 2) == 0:
                    self._give_credit(chunk)
                yield chunk.data
        finally:
            call.cancel()
        self.result = call.result()
        # A plain function, or a record whose work is already done, answers in one piece.
        if (data := self.result.unwrap()) is not None and not taken:
            yield data
