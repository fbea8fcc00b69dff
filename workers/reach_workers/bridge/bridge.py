"""One source, served: a provider under the source's identity, in front of the service that does the work."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

from agent_reach import CallContext, Provider
from agent_reach.background import Background
from agent_reach.logs import get_logger, where
from reach_broker.sources.model import Bindings, SourceRef
from reach_contracts import limits
from reach_contracts.capability import CapabilitySpec
from reach_contracts.wire import NotJson, TooLarge
from reach_workers.bridge.failures import FAILURES, ServiceFailure
from reach_workers.bridge.http import CONNECTIONS
from reach_workers.bridge.service import Params, Service

log = get_logger(__name__)
DRAIN_MS = limits.DRAIN_MS - 10_000


class Bridge:
    def __init__(self, source: SourceRef, url: str, service: Service) -> None:
        self._source = source
        # `_using` lets only messages that the bridge wrote get this far.
        self._provider = Provider(source.domain, url, show_errors=True)
        self._service = service
        self._bindings: Bindings = {}
        self._offered: Bindings = {}
        self._is_healthy = True
        self._calls: Counter[Service] = Counter()
        self._background = Background()
        self._watching: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    async def start(self) -> None:
        try:
            await self._provider.__aenter__()
        except BaseException:
            await self._service.close()
            raise
        self._watching = self._background.spawn(self._service.watch(self._note_health))

    async def stop(self, *, drain: bool = True) -> None:
        """Takes no more calls, and with `drain` finishes those in hand."""
        self._provider.drain_ms = DRAIN_MS if drain else 0
        if self._watching:
            self._watching.cancel()
        await self._provider.__aexit__()
        await self._background.close()
        await self._service.close()

    def replace(self, service: Service) -> None:
        """Later calls go to this service. Those in hand finish with the old one."""
        old, self._service = self._service, service
        if self._watching:
            self._watching.cancel()
        self._is_healthy = True
        self._watching = self._background.spawn(service.watch(self._note_health))
        self._background.spawn(self._close_when_idle(old))

    async def _close_when_idle(self, service: Service) -> None:
        try:
            while self._calls[service]:
                await asyncio.sleep(0.5)
        finally:
            del self._calls[service]
            await service.close()

    async def serve(self, bindings: Bindings) -> None:
        self._bindings = bindings
        await self._offer()

    def _note_health(self, is_healthy: bool) -> None:
        if is_healthy != self._is_healthy:
            log.warning("source_back" if is_healthy else "source_offline", source=self._source.identity)
            self._is_healthy = is_healthy
            self._background.spawn(self._offer())

    async def _offer(self) -> None:
        """While the service is down nothing is offered, so calls are refused at once and tasks wait."""
        async with self._changing:
            wanted = self._bindings if self._is_healthy else {}
            for each in self._offered.keys() - wanted.keys():
                self._provider.remove(each)
            for each, binding in wanted.items():
                if self._offered.get(each) != binding:
                    handler = self._handler(binding)
                    self._provider.add(self._spec(each), handler, concurrency=CONNECTIONS, register=False)
            self._offered = wanted
            await self._provider.refresh()

    def _spec(self, capability_id: str) -> CapabilitySpec:
        """All that a provider needs. The schemas stay in the registry."""
        name, _, version = capability_id.partition("/")[2].partition("@")
        return CapabilitySpec(
            domain=self._source.domain, name=name, version=version, source=self._source.identity
        )

    def _handler(self, binding: dict[str, Any]) -> Callable[..., Any]:
        async def call(params: Params, ctx: CallContext) -> Any:
            with self._using() as service:
                return await service.call(binding, params, ctx)

        async def stream(params: Params, ctx: CallContext) -> AsyncGenerator[Any, None]:
            with self._using() as service:
                async with contextlib.aclosing(service.stream(binding, params, ctx)) as chunks:
                    async for chunk in chunks:
                        yield chunk

        return stream if binding.get("stream") else call

    @contextlib.contextmanager
    def _using(self) -> Iterator[Service]:
        service = self._service
        self._calls[service] += 1
        try:
            yield service
        except (*FAILURES, NotJson, TooLarge):
            raise
        except Exception as error:
            log.error("bridge_failed", source=self._source.identity, **where(error))
            raise ServiceFailure(f"The bridge met an unexpected {type(error).__name__}.") from None
        finally:
            self._calls[service] -= 1
