"""How a bridged call fails. A `ToolError` had no effect; these may have had one.

Their messages reach the caller and the log, so they hold no address, secret or value.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from agent_reach import ToolError


class NoAnswer(ConnectionError):
    """The request was sent, and no answer came."""


class ServiceTimeout(TimeoutError):
    """The request was sent, and the answer was too slow."""


class ServiceFailure(Exception):
    """The service failed while it had the request."""


class NotSent(ToolError):
    def __init__(self, message: str) -> None:
        super().__init__(f"{message} Nothing was sent.", retryable=True)


FAILURES = (ToolError, NoAnswer, ServiceTimeout, ServiceFailure)


@contextlib.asynccontextmanager
async def within(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError:
        raise ServiceTimeout(f"The service did not answer within {seconds:g} s.") from None
