"""What every request passes: who sends it, whether there is room for it, and the audit of a refusal."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from agent_reach import ReachAgent, protocol
from agent_reach.link.amqp import LinkDown
from agent_reach.logs import get_logger, where
from reach_broker.policy.chain import Origin
from reach_contracts import ids, limits
from reach_contracts.answers import ReachError, Refusal, Result
from reach_contracts.status import Status
from reach_gateway.callers import Caller, Callers
from reach_gateway.exchange import Exchange
from reach_gateway.settings import GatewaySettings
from reach_workers.pool import Pool

log = get_logger(__name__)
# A large body counts as several requests, which bounds the memory that one identity can hold.
BYTES_PER_REQUEST = 256 * limits.KIB
SCOPE_HEADERS = {
    "reach-session-id": "session_id",
    "reach-user-token": "user_token",
    "reach-subject": "subject",
}


class Visit:
    """An authenticated request."""

    body: bytes

    def __init__(self, door: "Door", exchange: Exchange, caller: Caller) -> None:
        self.door = door
        self.exchange = exchange
        self.caller = caller
        self.name = caller.identity.name
        self.weight = 0

    def agent(self, given: dict[str, Any] | None = None) -> ReachAgent:
        """Acts for the caller. What the message gives overrides what the headers say."""
        headers = self.exchange.headers
        bound: dict[str, Any] = {
            field: headers[name] for name, field in SCOPE_HEADERS.items() if name in headers
        }
        if "traceparent" in headers and not (given and "trace_id" in given):
            bound |= protocol.trace_of(headers["traceparent"])
        return self.door.agent.bind(
            on_behalf_of=self.name, chain_token=self.caller.chain_token, **bound | (given or {})
        )

    def key(self, place: int | None = None) -> str | None:
        """The Idempotency-Key header. Each request of a batch gets its own from it."""
        key = self.exchange.headers.get("idempotency-key")
        return key if key is None or place is None else ids.digest(key, str(place))

    def reserve(self, weight: int) -> None:
        """Each identity has its own share, so a flood is turned away at its own expense."""
        door, limit = self.door, self.door.settings.gateway_open_requests
        others = door.open[self.name] - self.weight
        if others and others + self.weight + weight > limit:
            message = f"'{self.name}' has too many requests open at this gateway. The limit is {limit:,}."
            raise Refusal(Status.RATE_LIMITED, message, retry_after_ms=250)
        self.weight += weight
        door.open[self.name] += weight

    async def failed(self, error: Exception) -> Result:
        return await self.door.failed(self.exchange, self.name, error)


class Door:
    def __init__(self, pool: Pool, agent: ReachAgent, settings: GatewaySettings) -> None:
        self.pool = pool
        self.agent = agent
        self.settings = settings
        self.open: Counter[str] = Counter()
        self._callers = Callers(pool)

    async def admit(
        self,
        exchange: Exchange,
        check: Callable[[Caller], None],
        body_limit: int | None,
        serve: Callable[[Visit], Awaitable[None]],
        shape: Callable[[Result], Any],
    ) -> None:
        """Authenticate, read the body if it has a limit, and serve. `shape` makes the body of a refusal."""
        visit = None
        try:
            caller = await self._callers.authenticate(exchange.headers.get("authorization", ""))
            visit = Visit(self, exchange, caller)
            check(caller)
            if body_limit is None:
                visit.reserve(1)
            else:
                visit.reserve(1 + exchange.size(body_limit) // BYTES_PER_REQUEST)
                visit.body = await exchange.body(body_limit)
            await serve(visit)
        except Exception as error:
            await self.refuse(exchange, visit.name if visit else None, error, shape)
        finally:
            if visit:
                self.open[visit.name] -= visit.weight

    async def refuse(
        self, exchange: Exchange, caller: str | None, error: Exception, shape: Callable[[Result], Any]
    ) -> None:
        result = await self.failed(exchange, caller, error)
        if exchange.streaming:
            return
        headers = []
        if result.status is Status.UNAUTHENTICATED:
            headers.append((b"www-authenticate", b'Bearer realm="agent-reach"'))
        if result.error and result.error.retry_after_ms:
            headers.append((b"retry-after", b"%d" % math.ceil(result.error.retry_after_ms / 1000)))
        await exchange.respond(result.status_code, shape(result), headers)

    async def failed(self, exchange: Exchange, caller: str | None, error: Exception) -> Result:
        """The answer for an exception. The pools audit their own refusals, and this audits the gateway's."""
        if not isinstance(error, ReachError):
            log.error("request_failed", caller=caller, **where(error))
            error = Refusal(Status.INTERNAL_ERROR, "The gateway failed on this request. It may have run.")
        if isinstance(error, Refusal):
            await self.audit(exchange, caller, error.result)
        return error.result

    async def audit(self, exchange: Exchange, caller: str | None, result: Result) -> None:
        trace = protocol.trace_of(exchange.headers.get("traceparent"))
        result.trace_id = trace.get("trace_id") or ids.new_trace_id()
        origin = Origin(caller or "", caller or "", result.trace_id, via="gateway")
        event = self.pool.auditor.event("control", origin, result, ids.now_ms())
        peer = (exchange.scope.get("client") or ["unknown"])[0]
        event["audit"] |= {"caller": caller, "method": "http", "target": f"from {peer}"}
        try:
            await self.pool.audit(event)
        except LinkDown:
            log.warning("refusal_not_audited", caller=caller, status=result.status, trace_id=result.trace_id)
