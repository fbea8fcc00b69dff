"""The tools that the benchmarks call: `python -m benchmarks.tools`, with $REACH_URL."""

import asyncio
from collections.abc import AsyncIterator

from agent_reach import Provider
from benchmarks.load import nap_seconds

provider = Provider("bench")


@provider.capability(idempotent=True)
async def echo(text: str, number: int) -> dict:
    """Return the parameters."""
    return {"text": text, "number": number}


@provider.capability(idempotent=True)
async def nap(text: str, number: int) -> dict:
    """Sleep for up to 10 ms, then return the parameters."""
    await asyncio.sleep(nap_seconds())
    return {"text": text, "number": number}


@provider.capability(concurrency=512)
async def write(text: str, number: int) -> dict:
    """Return the parameters. It is not idempotent, so every call is recorded."""
    return {"text": text, "number": number}


@provider.capability(idempotent=True)
async def slow(text: str, number: int) -> dict:
    """Sleep for two seconds, then return the parameters."""
    await asyncio.sleep(2)
    return {"text": text, "number": number}


@provider.capability(idempotent=True)
async def count(to: int) -> AsyncIterator[int]:
    """Stream the numbers below `to`."""
    for number in range(to):
        yield number


if __name__ == "__main__":
    provider.run(lambda: print("ready", flush=True))
