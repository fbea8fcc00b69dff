"""A pool's metrics and health checks. The ack pool sees every call's record, so it counts and traces them."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TYPE_CHECKING, cast

import httpx
from pymongo.errors import PyMongoError

from reach_broker.telemetry.calls import CallCounts
from reach_broker.telemetry.metrics import Sample
from reach_broker.telemetry.settings import TelemetrySettings
from reach_contracts import ids
from reach_contracts.audit import AckEvent
from reach_workers.extensions import Extension

if TYPE_CHECKING:
    from reach_broker.telemetry.spans import SpanExporter
    from reach_workers.control.pool import ControlPool
    from reach_workers.pool import Pool

SERVER_SECONDS = 5


class Telemetry(Extension):
    def __init__(self, pool: "Pool") -> None:
        super().__init__(pool)
        settings = TelemetrySettings.load(pool.settings.home)
        self._most = settings.metrics_capabilities
        self._counts: CallCounts | None = None
        self._spans: SpanExporter | None = None
        if settings.metrics_port:
            from reach_broker.telemetry.endpoint import serve_telemetry

            # Without MongoDB the fast lane still serves, so that is a metric and no part of readiness.
            serve_telemetry(pool.name, lambda: pool.ready and pool.link.connected, self._collect)
            if pool.name == "ack":
                self._counts = CallCounts(pool.view.capabilities, self._most)
        if settings.otlp_endpoint and pool.name == "ack":
            from reach_broker.telemetry import spans

            self._spans = spans.SpanExporter(settings)

    async def stored(self, events: list[AckEvent], repeats: set[int]) -> None:
        if self._counts or self._spans:
            records = [event["audit"] for position, event in enumerate(events) if position not in repeats]
            if self._counts:
                self._counts.add(records, ids.now_ms())
            if self._spans:
                self._spans.add(records)

    async def stopped(self) -> None:
        if self._spans:
            await self._spans.close()

    async def _collect(self) -> list[Sample]:
        pool = self.pool
        samples = [
            Sample("reach_rabbitmq_connected", pool.link.connected),
            Sample("reach_mongodb_reachable", pool.directory.reachable),
            Sample("reach_requests_in_flight", len(pool.requests)),
            Sample("reach_directory_version", pool.view.version),
        ]
        if self._counts:
            samples += self._counts.samples(ids.now_ms())
        if self._spans:
            samples += [Sample("reach_spans_total", n, (fate,)) for fate, n in self._spans.fates.items()]
        if pool.name == "control":
            from reach_broker.telemetry.backlog import queue_samples, stored_samples

            queues, stored = await asyncio.gather(
                _if_answered(queue_samples(cast("ControlPool", pool).management)),
                _if_answered(stored_samples(pool.database, pool.view, pool.health, self._most)),
            )
            samples += queues + stored
        return samples


async def _if_answered(samples: Awaitable[list[Sample]]) -> list[Sample]:
    """The scrape matters most when a server is down, so it goes on without that server's figures."""
    with contextlib.suppress(PyMongoError, httpx.HTTPError, TimeoutError):
        return await asyncio.wait_for(samples, SERVER_SECONDS)
    return []
