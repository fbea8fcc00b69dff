"""`reach bridge mcp`: the servers of an `mcpServers` file, run and served by the operator's own process."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from agent_reach import ReachAgent
from reach_broker.importers.auth import NoAuth
from reach_broker.importers.documents import DocumentError
from reach_broker.importers.mcp_config import McpServer
from reach_broker.sources.imports import Options, put_mcp_tools, recall
from reach_broker.sources.model import Imported, Source, StoredSource
from reach_contracts import ids
from reach_contracts.answers import ReachError
from reach_contracts.control import Skipped
from reach_contracts.status import Status
from reach_workers.bridge.bridge import Bridge
from reach_workers.bridge.failures import FAILURES
from reach_workers.bridge.http import Http
from reach_workers.bridge.mcp.client import McpClient
from reach_workers.bridge.mcp.over_http import OverHttp
from reach_workers.bridge.mcp.over_stdio import OverStdio
from reach_workers.bridge.mcp.service import McpService
from reach_workers.bridge.secrets import Secrets

OnOutcome = Callable[[str, Imported], object]


class LocalServer:
    """`on_outcome` hears, with the server's name, of its first tool list and of each later one."""

    def __init__(
        self,
        operator: ReachAgent,
        name: str,
        server: McpServer,
        domain: str | None,
        options: Options,
        on_outcome: OnOutcome,
        *,
        reset: bool = False,
    ) -> None:
        self._operator = operator
        self._name = name
        self._label = name if ids.DOMAIN.fullmatch(name) else ids.stable_name(f"{name[:40]} ").lstrip("-.")
        self._domain = domain or self._label
        self._options = options
        self._reset = reset
        self._on_outcome = on_outcome
        self._bridge: Bridge | None = None
        if server.url:
            http = Http([server.url], [], NoAuth(), Secrets(Path()))
            self._client = McpClient(OverHttp(server.url, http, server.headers, server.secrets))
        else:
            self._client = McpClient(OverStdio(server))

    async def start(self) -> bool:
        """Whether it is being served. A server that fails harms only itself."""
        try:
            await self._start()
        except (*FAILURES, OSError, ReachError, DocumentError) as error:
            status = error.result.status if isinstance(error, ReachError) else Status.NETWORK_ERROR
            reason = str(error).removesuffix(" Nothing was sent.")
            self._on_outcome(
                self._name, Imported(skipped=[Skipped(name=self._name, status=status, reason=reason)])
            )
            await self.stop()
            return False
        return True

    async def _start(self) -> None:
        tools, warnings = await self._client.list_tools()
        _, options = await recall(self._operator, self._domain, self._label, self._options, reset=self._reset)
        source = Source(kind="local", domain=self._domain, name=self._label, options=options)
        where = {"domain": source.domain, "name": source.name}

        async def serve(outcome: Imported) -> None:
            assert self._bridge
            stored = StoredSource.model_validate(await self._operator.control("source.get", **where))
            await self._bridge.serve(stored.bindings)
            self._on_outcome(self._name, outcome)

        async def report(entries: list[Any]) -> None:
            await serve(await put_mcp_tools(self._operator, source, entries, {}))

        outcome = await put_mcp_tools(self._operator, source, tools, {})
        outcome.warnings += warnings
        url = await self._operator.control("source.login", **where)
        self._bridge = Bridge(source, url, McpService(source, self._client, report, tools))
        await self._bridge.start()
        await serve(outcome)

    async def stop(self) -> None:
        bridge, self._bridge = self._bridge, None
        await (bridge.stop() if bridge else self._client.aclose())


@contextlib.asynccontextmanager
async def serving(servers: list[LocalServer]) -> AsyncIterator[int]:
    """Yields how many of them started."""
    try:
        yield sum(await asyncio.gather(*(server.start() for server in servers)))
    finally:
        await asyncio.gather(*(server.stop() for server in servers))
