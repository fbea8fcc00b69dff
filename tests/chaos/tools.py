"""One provider process. Its tools write down what they do, in a log that the broker never sees.

REACH_URL=... python -m tests.chaos.tools DOMAIN VERSION LOG
"""

import asyncio
import json
import os
import sys

from agent_reach import CallContext, Provider, ToolError

READY = "serving"


def build(domain, version, log_path):
    provider = Provider(domain, drain_ms=500)
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def write(event, tool, op, ctx, **fields):
        line = {"event": event, "tool": tool, "op": op, "key": ctx.idempotency_key, "version": version}
        # One write, so that replicas never mix their lines and SIGKILL never tears one.
        os.write(log, json.dumps(line | fields).encode() + b"\n")

    async def work(tool, op, ms, ctx, **fields):
        receipt = os.urandom(8).hex()
        write("effect", tool, op, ctx, receipt=receipt, **fields)
        await asyncio.sleep(ms / 1000)
        return receipt

    @provider.capability(version=version)
    async def pay(op: str, ms: int, ctx: CallContext, busy: bool = False) -> str:
        """Move money. When busy, the bank turns the first attempt away."""
        if busy and ctx.attempt == 1:
            write("declined", "pay", op, ctx)
            raise ToolError("The bank is busy.", retry_after_ms=50)
        return await work("pay", op, ms, ctx)

    @provider.capability(version=version, dedupe_on=["order"])
    async def refund(op: str, ms: int, order: int, ctx: CallContext) -> str:
        """Refund an order."""
        return await work("refund", op, ms, ctx, order=order)

    @provider.capability(version=version, idempotent=True)
    async def lookup(op: str, ms: int, ctx: CallContext) -> str:
        """Read a balance."""
        return await work("lookup", op, ms, ctx)

    @provider.capability(version=version, idempotent=True)
    async def checkout(op: str, ms: int, ctx: CallContext) -> str:
        """Pay through a nested call, which running this again must not repeat."""
        await ctx.call(f"{domain}/pay", {"op": f"{op}/{ctx.idempotency_key}", "ms": 0})
        return await work("checkout", op, ms, ctx)

    return provider


if __name__ == "__main__":
    build(*sys.argv[1:]).run(lambda: print(READY, flush=True))
