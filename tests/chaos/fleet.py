"""The provider processes of a chaos run, and what can befall them."""

import asyncio
import contextlib
import signal

from tests.chaos.tools import READY
from tests.processes import python

REPLICAS = 2
START_TRIES = 20


class Fleet:
    def __init__(self, url, domain, log, luck):
        self._url = url
        self._domain = domain
        self._log = log
        self._luck = luck
        self._version = "1.0.0"
        self._serving = []
        self._cleanup = contextlib.AsyncExitStack()

    async def close(self):
        await self._cleanup.aclose()

    async def fill(self):
        await asyncio.gather(*(self._add() for _ in range(REPLICAS - len(self._serving))))

    async def _add(self):
        """A provider that starts during an outage exits, and is started again, as a supervisor would."""
        for _ in range(START_TRIES):
            arguments = ("tests.chaos.tools", self._domain, self._version, self._log)
            started = python(*arguments, errors=self._log.with_name("providers.log"), REACH_URL=self._url)
            process = await self._cleanup.enter_async_context(started)
            async for line in process.stdout:
                if line.decode().strip() == READY:
                    return self._serving.append(process)
        raise RuntimeError(f"No provider would start. See {self._log.with_name('providers.log')}.")

    async def kill(self):
        self._serving.pop(self._luck.randrange(len(self._serving))).kill()
        await self.fill()

    async def freeze(self, seconds):
        process = self._luck.choice(self._serving)
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        process.send_signal(signal.SIGCONT)

    async def swap_version(self):
        """A rolling deploy of 2.0.0 or, if that is serving, a rollback."""
        self._version = "2.0.0" if self._version == "1.0.0" else "1.0.0"
        old, self._serving = self._serving, []
        await self.fill()
        for process in old:
            process.terminate()
