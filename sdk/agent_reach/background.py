"""Work that goes on beside a request: supervised tasks, and writes that are grouped."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

from agent_reach.logs import get_logger, where

log = get_logger(__name__)
Item = TypeVar("Item")
Reply = TypeVar("Reply")


def run_loop(main: Coroutine[Any, Any, Reply]) -> Reply:
    """`asyncio.run`, on uvloop where there is one."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


class Background:
    """Holds tasks until they end, and logs those that fail."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, Reply]) -> asyncio.Task[Reply]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await work()
                except Exception as error:
                    log.warning("periodic_work_failed", work=work.__qualname__, **where(error))

        self.spawn(repeat())

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background_task_failed", **where(error))

    async def drain(self, seconds: float) -> None:
        """Wait for every task, those spawned meanwhile too, but no longer than `seconds`."""
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        while self._tasks and loop.time() < end:
            await asyncio.wait(self._tasks, timeout=end - loop.time())

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.cancel()
        await self.drain(2)


class Batcher(Generic[Item, Reply]):
    """Items that arrive while one batch is being written go out together in the next."""

    def __init__(
        self, write: Callable[[list[Item]], Awaitable[Sequence[Reply]]], *, most: int = 500, writers: int = 1
    ) -> None:
        self._write = write
        self._most = most
        self._idle_writers = writers
        self._starting = False
        self._waiting: list[tuple[Item, asyncio.Future[Reply]]] = []
        self._background = Background()

    def submit(self, item: Item) -> asyncio.Future[Reply]:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._idle_writers and not self._starting:
            self._idle_writers -= 1
            self._starting = True
            self._background.spawn(self._work())
        return future

    async def _work(self) -> None:
        self._starting = False
        try:
            while self._waiting:
                batch = [entry for entry in self._waiting[: self._most] if not entry[1].done()]
                del self._waiting[: self._most]
                if batch:
                    await self._write_batch(batch)
        finally:
            self._idle_writers += 1

    async def _write_batch(self, batch: list[tuple[Item, asyncio.Future[Reply]]]) -> None:
        try:
            replies = await self._write([item for item, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), reply in zip(batch, replies, strict=True):
                if not future.done():
                    future.set_result(reply)

    async def close(self) -> None:
        await self._background.close()
