"""What a bridge needs of the service behind it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from typing import Any

from agent_reach import CallContext

Params = dict[str, Any]
OnHealth = Callable[[bool], None]


class Service:
    async def call(self, binding: dict[str, Any], params: Params, ctx: CallContext) -> Any:
        raise NotImplementedError

    def stream(self, binding: dict[str, Any], params: Params, ctx: CallContext) -> AsyncGenerator[Any, None]:
        """For a binding that says `stream`."""
        raise NotImplementedError

    async def watch(self, on_health: OnHealth) -> None:
        """Runs for as long as the service is in use."""
        await asyncio.Future()

    async def close(self) -> None:
        raise NotImplementedError
