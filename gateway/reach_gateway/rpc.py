"""JSON-RPC at `/gateway`: single requests, batches, notifications and streams."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from agent_reach import protocol
from agent_reach.protocol import Message, RequestId, RpcFault
from reach_contracts.answers import Refusal, Result
from reach_contracts.status import Status
from reach_gateway.door import Visit
from reach_gateway.methods import Methods, read_params
from reach_workers.pool import Pool

KEEP_ALIVE_SECONDS = 15


class RpcEndpoint:
    def __init__(self, pool: Pool) -> None:
        self._methods = Methods(pool)

    async def serve(self, visit: Visit) -> None:
        answer: Message | list[Message] | None
        try:
            message = protocol.parse(visit.body)
            if isinstance(message, list):
                protocol.check_batch(message)
        except RpcFault as fault:
            return await visit.exchange.respond(200, await _failure(visit, None, fault))
        if isinstance(message, list):
            visit.reserve(len(message) - 1)
            responses = (self._respond(visit, each, place) for place, each in enumerate(message))
            answer = list(filter(None, await asyncio.gather(*responses))) or None
        else:
            answer = await self._respond(visit, message, None)
        if visit.exchange.streaming:
            return await visit.exchange.event("result", answer, last=True)
        return await visit.exchange.respond(200 if answer else 204, answer)

    async def _respond(self, visit: Visit, message: Any, place: int | None) -> Message | None:
        """`place` is the request's in its batch."""
        request_id, asked = protocol.id_of(message), None
        result: Result | None
        try:
            asked = protocol.read_request(message)
            params = read_params(visit, asked, place)
            if not params.__dict__.get("stream"):
                result = await self._methods.run(visit, asked.method, params)
            elif place is not None or asked.is_notification:
                raise Refusal(Status.BAD_REQUEST, "A stream needs a request of its own, with an `id`.")
            else:
                result = await _while_heard(visit, self._methods.run(visit, asked.method, params, True))
            response = protocol.response_to(request_id, result) if result else None
        except Exception as error:
            response = await _failure(visit, request_id, error)
        return None if asked and asked.is_notification else response


async def _while_heard(visit: Visit, work: Awaitable[Result]) -> Result | None:
    """A stream is cancelled when its reader leaves."""
    exchange, running = visit.exchange, asyncio.ensure_future(work)
    try:
        while not (running.done() or exchange.departure().done()):
            await exchange.keep_alive()
            await asyncio.wait(
                [running, exchange.departure()],
                timeout=KEEP_ALIVE_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        return running.result() if running.done() else None
    finally:
        running.cancel()


async def _failure(visit: Visit, request_id: RequestId, error: Exception) -> Message:
    if isinstance(error, RpcFault):
        result = await visit.failed(Refusal(Status.BAD_REQUEST, error.message))
        return protocol.response_to(request_id, result, error.code)
    return protocol.response_to(request_id, await visit.failed(error))
