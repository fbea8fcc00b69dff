"""MCP's Streamable HTTP transport at `/mcp`. Any replica can answer any request."""

import asyncio
from typing import Any

from agent_reach import protocol
from agent_reach.mcp_server import messages
from agent_reach.mcp_server.resending import ResendingToolbox
from agent_reach.protocol import Message, RequestId, RpcFault
from agent_reach.tools import Call, OnProgress, Pace, Reply
from reach_contracts import ids
from reach_contracts.answers import Refusal, Result
from reach_contracts.status import Status
from reach_gateway.door import Visit
from reach_gateway.methods import default_timeout_ms

Awaited = tuple[str, str, RequestId]
"""An identity, its MCP session, and a request in that."""


class _Toolbox(ResendingToolbox):
    def __init__(self, line: "_Line", bound: dict[str, Any]) -> None:
        self._visit = visit = line.visit
        super().__init__(visit.agent(bound), visit.door.settings.mcp_wait_ms, line.departure)

    async def _pace(self, capability: str) -> Pace:
        """From the view, which saves the hot path a round trip."""
        pool, wanted = self._visit.door.pool, ids.parse_target(capability)
        versions = pool.view.versions.get(wanted.path, ()) if wanted else ()
        return self._pace_of(
            [
                (each.spec.idempotent, pool.admission.estimated_ms(each.id, each.spec.timeout_hint_ms))
                for each in versions
                if each.in_service and wanted and wanted.covers(each.version)
            ]
        )

    async def _malformed(self, message: str, problems: Any = None, **more: Any) -> Reply:
        reply = await super()._malformed(message, problems, **more)
        await self._visit.door.audit(self._visit.exchange, self._visit.name, reply.result)
        return reply


class _ChainToolbox(_Toolbox):
    """A chain token cannot read tasks, so its calls are awaited to their end."""

    async def _call(self, asked: Call, on_progress: OnProgress | None) -> Result:
        key = asked.idempotency_key
        if key is None and await self._pace(asked.capability) == "unsafe":
            key = await self._key_for(asked)
        timeout_ms = default_timeout_ms(self._visit.door.pool, asked.capability)
        return await self.agent.call(
            asked.capability,
            asked.params,
            on_progress=on_progress,
            idempotency_key=key,
            timeout_ms=timeout_ms,
        )

    async def _follow(self, task_id: str) -> Result:
        return await self._visit.failed(Refusal(Status.DENIED, "A chain token cannot read tasks."))


class _Line:
    def __init__(self, visit: Visit, streams: bool) -> None:
        self.visit = visit
        self._streams = streams
        self._gone: asyncio.Future[None] | None = None

    def toolbox(self, bound: dict[str, Any]) -> ResendingToolbox:
        return (_ChainToolbox if self.visit.caller.chain_token else _Toolbox)(self, bound)

    def notify(self, message: Message) -> None:
        if self._streams:
            self.visit.exchange.post("message", message)

    def departure(self) -> asyncio.Future[None]:
        """Done when the client disconnects, or cancels the request."""
        if self._gone is None:
            self._gone = gone = asyncio.get_running_loop().create_future()
            self.visit.exchange.departure().add_done_callback(lambda _: gone.cancel())
        return self._gone


class McpEndpoint:
    def __init__(self) -> None:
        self._awaited: dict[Awaited, _Line] = {}

    async def serve(self, visit: Visit) -> None:
        exchange = visit.exchange
        try:
            message = protocol.parse(visit.body)
            if isinstance(message, list):
                protocol.check_batch(message)
                return await self._serve_batch(visit, message)
        except RpcFault as fault:
            return await exchange.respond(400, await _failure(visit, None, fault))
        streams = "text/event-stream" in exchange.headers.get("accept", "")
        status, response = await self._respond(visit, message, streams, visit.key())
        if exchange.has_events:
            return await exchange.event("message", response, last=True)
        # The session only tells one client's request ids from another's, for cancellation.
        opens_session = status == 200 and message["method"] == "initialize"
        headers = [(b"mcp-session-id", ids.new_id().encode())] if opens_session else []
        return await exchange.respond(status, response, headers)

    async def _serve_batch(self, visit: Visit, batch: list[Any]) -> None:
        if visit.exchange.headers.get("mcp-protocol-version", "2025-03-26") > "2025-03-26":
            raise RpcFault(protocol.INVALID_REQUEST, "This revision of MCP has no batches.")
        visit.reserve(len(batch) - 1)
        answers = (self._respond(visit, each, False, visit.key(place)) for place, each in enumerate(batch))
        responses = [response for _, response in await asyncio.gather(*answers) if response]
        await visit.exchange.respond(200 if responses else 202, responses or None)

    async def _respond(
        self, visit: Visit, message: Any, streams: bool, key: str | None
    ) -> tuple[int, Message | None]:
        headers, request_id = visit.exchange.headers, protocol.id_of(message)
        session = headers.get("mcp-session-id")
        try:
            asked = protocol.read_request(message)
            if asked.is_notification:
                if session and (
                    line := self._awaited.get((visit.name, session, messages.cancelled_by(asked)))
                ):
                    line.departure().cancel()
                return 202, None
            stateless = messages.is_stateless(asked, headers)
        except RpcFault as fault:
            return 400, await _failure(visit, request_id, fault)
        line = _Line(visit, streams)
        if session:
            self._awaited[visit.name, session, request_id] = line
        try:
            return 200, protocol.success(request_id, await messages.answer(asked, stateless, line, key))
        except RpcFault as fault:
            if fault.code == protocol.METHOD_NOT_FOUND:
                # Clients probe for what a server offers. That is no refusal.
                return 404 if stateless else 200, protocol.failure(request_id, fault.code, fault.message)
            return 200, await _failure(visit, request_id, fault)
        finally:
            if session:
                self._awaited.pop((visit.name, session, request_id), None)


async def _failure(visit: Visit, request_id: RequestId, fault: RpcFault) -> Message:
    await visit.failed(Refusal(Status.BAD_REQUEST, fault.message))
    return protocol.failure(request_id, fault.code, fault.message, fault.data)
