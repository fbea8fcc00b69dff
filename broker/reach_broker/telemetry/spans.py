"""Audit records as OpenTelemetry spans, sent over OTLP/HTTP.

The protobuf messages are filled directly: the OpenTelemetry SDK's span objects and encoder cost too much for
a worker that sees every call. A span holds no parameter, result, user, subject or session.
"""

import asyncio
import re
from collections import Counter, deque
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from agent_reach.background import Background
from agent_reach.logs import get_logger
from reach_broker.telemetry.calls import ACCEPTED
from reach_broker.telemetry.settings import TelemetrySettings
from reach_contracts.audit import AuditRecord

log = get_logger(__name__)
SPANS_A_REQUEST = 512
MOST_WAITING = 10_000
TRIES = 3
_NS_A_MS = 1_000_000
_RETRYABLE = (429, 502, 503, 504)
_is_span_id = re.compile(r"[0-9a-f]{16}").fullmatch


class SpanExporter:
    """A receiver that is slow or down costs spans, never audit records or memory."""

    def __init__(self, settings: TelemetrySettings) -> None:
        base = (settings.otlp_endpoint or "").rstrip("/").removesuffix("/v1/traces")
        self._url = f"{base}/v1/traces"
        listed = settings.otlp_headers.get_secret_value().split(",") if settings.otlp_headers else []
        headers = {
            name.strip(): unquote(text.strip()) for name, _, text in (h.partition("=") for h in listed)
        }
        self._http = httpx.AsyncClient(headers=headers | {"Content-Type": "application/x-protobuf"})
        # The last 56 bits of a trace id are random, so every worker decides alike.
        self._lowest_sampled = f"{round((1 - settings.otlp_sample) * 2**56):015x}"
        self._waiting: deque[AuditRecord] = deque()
        self._sending = Background()
        self._failing = False
        self.fates = Counter(sent=0, dropped=0)

    def add(self, records: Iterable[AuditRecord]) -> None:
        lowest = self._lowest_sampled
        sampled = [each for each in records if each["trace_id"] and "0" + each["trace_id"][18:] >= lowest]
        room = MOST_WAITING - len(self._waiting)
        self._waiting.extend(sampled[:room])
        self.fates["dropped"] += max(0, len(sampled) - room)
        if self._waiting and not self._sending:
            self._sending.spawn(self._send_waiting())

    async def _send_waiting(self) -> None:
        while self._waiting:
            records = [self._waiting.popleft() for _ in range(min(len(self._waiting), SPANS_A_REQUEST))]
            trouble = await self._post(encode(records))
            self.fates["dropped" if trouble else "sent"] += len(records)
            if trouble and not self._failing:
                log.warning("spans_dropped", why=trouble, fix="Check REACH_OTLP_ENDPOINT and its headers.")
            self._failing = bool(trouble)
            if len(self._waiting) < SPANS_A_REQUEST:
                await asyncio.sleep(0.5)

    async def _post(self, body: bytes) -> str | None:
        for attempt in range(TRIES):
            await asyncio.sleep(attempt)
            try:
                response = await self._http.post(self._url, content=body)
            except httpx.HTTPError as error:
                trouble = type(error).__name__
                continue
            if response.is_success:
                return None
            trouble = f"HTTP {response.status_code}"
            if response.status_code not in _RETRYABLE:
                break
        return trouble

    async def close(self) -> None:
        await self._sending.drain(2)
        await self._sending.close()
        await self._http.aclose()


def encode(records: Iterable[AuditRecord]) -> bytes:
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = "agent-reach"
    scope = resource.scope_spans.add()
    scope.scope.name = "agent-reach"
    for record in records:
        _fill(scope.spans.add(), record)
    return request.SerializeToString()


def _fill(span: Span, record: AuditRecord) -> None:
    target = record.get("method") or record["capability"]
    span.CopyFrom(_alike(record["stage"], target, record["caller"], record["status"], record["status_code"]))
    span.trace_id = bytes.fromhex(record["trace_id"] or "")
    span.span_id = bytes.fromhex(_span_id(record))
    if _is_span_id(parent := record.get("parent_span", "")):
        span.parent_span_id = bytes.fromhex(parent)
    span.end_time_unix_nano = end = record["at"] * _NS_A_MS
    span.start_time_unix_nano = start = end - round(record["elapsed_ms"] * _NS_A_MS)
    if "task_id" in record:
        span.attributes.add(key="reach.task_id").value.string_value = record["task_id"]
    if "retry_count" in record:
        span.attributes.add(key="reach.retry_count").value.int_value = record["retry_count"]
    for after_ms, took_ms, status in record.get("attempts", ()):
        event = span.events.add(name="attempt", time_unix_nano=start + round(after_ms * _NS_A_MS))
        event.attributes.add(key="reach.status").value.string_value = status
        event.attributes.add(key="reach.elapsed_ms").value.double_value = took_ms


def _span_id(record: AuditRecord) -> str:
    """A task's receipt, a timed-out wait and a replayed answer all name the task's span. Only its first
    settlement, whose audit id is made from the task's, may take that id."""
    own, named = record["id"][-16:], record.get("span")
    return named if named and ("task_id" not in record or own == f"{named[:14]}01") else own


@lru_cache(maxsize=2_048)
def _alike(stage: str, target: str | None, caller: str | None, status: str, code: int) -> Span:
    """What many spans share, built once."""
    span = Span(name=f"{stage} {target}" if target else stage, kind=Span.SPAN_KIND_SERVER)
    texts = {"reach.stage": stage, "reach.target": target, "reach.caller": caller, "reach.status": status}
    if code > ACCEPTED:
        span.status.code = Status.STATUS_CODE_ERROR
        texts["error.type"] = status
    for key, text in texts.items():
        if text:
            span.attributes.add(key=key).value.string_value = text
    span.attributes.add(key="reach.status_code").value.int_value = code
    return span
