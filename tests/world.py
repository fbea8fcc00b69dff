"""What a test needs to act as users do: identities, agents and providers on a running stack."""

import asyncio
import inspect
import itertools
import os
import sys

from agent_reach import Provider, ReachAgent
from agent_reach.home import credential_file

# Short enough to wait out, and long enough for a provider that shares a busy test's event loop.
LEASE_MS = "5000"


class World:
    operator: ReachAgent

    def __init__(self, stack, domain, cleanup):
        self.stack = stack
        self.domain = domain
        self.cleanup = cleanup
        self._numbers = itertools.count(1)

    def built_in_url(self, name):
        return credential_file(name, self.stack.settings().home).read_text()

    def id(self, name):
        return f"{self.domain}/{name}"

    async def identity(self, name=None, **rights):
        """Its credentials: `name`, `url`, `token` and `gateway`."""
        name = f"{self.domain}-{name or next(self._numbers)}"
        return await self.operator.control("identity.add", name=name, rights=rights)

    async def connect(self, url, **options):
        return await self.cleanup.enter_async_context(ReachAgent(url, **options))

    async def agent(self, name=None, **rights):
        """By default it may call everything in the test's domain."""
        credentials = await self.identity(name, **{"allow": [self.id("*")], **rights})
        return await self.connect(credentials["url"])

    async def provider(self, name=None, *, drain_ms=1_000, **rights):
        """Not serving yet: add capabilities, then `serve` it."""
        everything = [self.id("*")]
        credentials = await self.identity(name, **{"provide": everything, "allow": everything, **rights})
        return Provider(self.domain, credentials["url"], drain_ms=drain_ms)

    async def serve(self, provider):
        return await self.cleanup.enter_async_context(provider)

    async def extra_worker(self, pool, **env):
        """One more process of a pool, until the test ends."""
        home = self.stack.settings().home
        ready = home / f"{self.domain}-{next(self._numbers)}.ready"
        env = (
            os.environ
            | {"REACH_HOME": str(home), "REACH_READY_FILE": str(ready), "REACH_LEASE_MS": LEASE_MS}
            | env
        )
        process = await asyncio.create_subprocess_exec(sys.executable, "-m", "reach_workers", pool, env=env)
        self.cleanup.push_async_callback(process.wait)
        self.cleanup.callback(process.terminate)
        await eventually(ready.exists, 60)

    async def replace_pool(self, pool, **env):
        """Until the test ends, the pool's only process is one with these variables."""
        await asyncio.to_thread(self.stack.hold, pool)
        self.cleanup.push_async_callback(asyncio.to_thread, self.stack.release, pool)
        await self.extra_worker(pool, **env)

    async def audit(self, at_least=1, **query):
        """Waits for the ack pool to have written that many matching records."""

        async def enough():
            records = await self.operator.control("audit.find", limit=1_000, **query)
            return len(records) >= at_least and records

        return await eventually(enough)


async def eventually(check, seconds=20):
    """The first true value of `check`, which may be async."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.05)
