"""A provider to be killed. It prints each run, and a run with `poison` kills it.

REACH_URL=... python -m tests.tasks.mortal DOMAIN
"""

import asyncio
import os
import signal
import sys

from agent_reach import CallContext, Provider
from reach_contracts.policies import RetryPolicy


async def work(name: str, seconds: float = 0, poison: bool = False) -> str:
    print(name, flush=True)
    await asyncio.sleep(seconds)
    if poison:
        os.kill(os.getpid(), signal.SIGKILL)
    return name


def build(domain, url=None):
    provider = Provider(domain, url, drain_ms=1_500)
    for name, attempts in (("read", 2), ("read_once", 1)):
        retry = RetryPolicy(max_attempts=attempts, base_delay_ms=0)
        provider.capability(name=name, idempotent=True, retry=retry)(work)
    provider.capability(name="pay")(work)

    @provider.capability(idempotent=True, retry=RetryPolicy(max_attempts=2, base_delay_ms=0))
    async def order(ctx: CallContext, capability: str) -> str:
        try:
            return (await ctx.call(capability, {"order": 1, "hold": True})).unwrap()
        finally:
            print(f"order {ctx.attempt} ended", flush=True)

    return provider


if __name__ == "__main__":
    build(sys.argv[1]).run(lambda: print("serving", flush=True))
