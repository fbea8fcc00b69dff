"""Serves every stored source. Each worker serves them all, so workers share the calls."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from agent_reach import ReachAgent, ToolError
from agent_reach.link.amqp import Delivery, node_urls
from agent_reach.logs import get_logger, where
from reach_broker import credentials, topology
from reach_broker.directory.view import Kind
from reach_broker.management import Management
from reach_broker.settings import Settings
from reach_broker.sources import rights
from reach_broker.sources.imports import put_mcp_tools
from reach_broker.sources.model import LISTING_QUEUE, Bindings, Source, StoredSource
from reach_broker.sources.store import SourceStore
from reach_contracts.answers import Result
from reach_contracts.status import Status
from reach_contracts.wire import decode_frame
from reach_workers.bridge.bridge import Bridge
from reach_workers.bridge.failures import FAILURES
from reach_workers.bridge.http import Http
from reach_workers.bridge.http_agent import HttpAgent
from reach_workers.bridge.mcp.client import McpClient
from reach_workers.bridge.mcp.over_http import OverHttp
from reach_workers.bridge.mcp.service import McpService
from reach_workers.bridge.openapi import OpenApi
from reach_workers.bridge.secrets import BridgeSettings, Secrets
from reach_workers.bridge.service import Service
from reach_workers.pool import Event, Pool

log = get_logger(__name__)
POLL_SECONDS = 3


class Post:
    """A source as this worker has it."""

    def __init__(self) -> None:
        self.stored: StoredSource | None = None
        self.bridge: Bridge | None = None
        self.reaching: object = None
        """What the bridge's service was made from."""
        self.serving: Bindings | None = None
        self.is_behind = False
        self.changing = asyncio.Lock()


class BridgePool(Pool):
    name = "bridge"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._store = SourceStore(self.database)
        self._management = Management(settings)
        self._secrets = Secrets(BridgeSettings().secrets_folder(settings.home))
        self._posts: dict[str, Post] = {}
        self._stopping_bridges: set[asyncio.Task[None]] = set()
        self.on_event["source"] = self._spawn_update
        self.view.listeners.append(self._directory_changed)
        self.intake(LISTING_QUEUE, self._take_listings, 64)

    async def connected(self) -> None:
        await topology.declare_queue(self.link.channel, LISTING_QUEUE, self.settings)

    async def started(self) -> None:
        await self.until_stored(self._poll_sources)
        self.background.every(POLL_SECONDS, self._poll_sources)

    async def stopped(self) -> None:
        for post in self._posts.values():
            self._halt(post)
        await asyncio.gather(*self._stopping_bridges, return_exceptions=True)
        await self._management.close()

    async def _poll_sources(self) -> None:
        """Events can be lost, and a bridge can fail to start."""
        revisions = await self._store.revisions()
        for name in revisions.keys() | self._posts.keys():
            post = self._posts.setdefault(name, Post())
            if post.changing.locked():
                continue
            if post.stored is None and name not in revisions:
                del self._posts[name]
            elif post.is_behind or post.stored is None or post.stored.revision != revisions.get(name):
                self.background.spawn(self._update(name, reload=True))

    def _directory_changed(self, kind: Kind, key: str) -> None:
        """A revocation needs no read of the source, so it holds at once."""
        if kind == "identity":
            for name, post in self._posts.items():
                if key == name or (post.stored and key == post.stored.registrant):
                    self._halt_if_due(post)
                    self.background.spawn(self._update(name, reload=False))

    def _spawn_update(self, event: Event) -> None:
        async def update() -> None:
            warnings = await self._update(event["name"], reload=True, readmit=True)
            self.broadcast("source_served", ticket=event["ticket"], warnings=warnings)

        self.background.spawn(update())

    async def _update(self, name: str, *, reload: bool, readmit: bool = False) -> list[str]:
        """Bring one bridge in line with its source and the rights behind it. Returns warnings."""
        post = self._posts.setdefault(name, Post())
        async with post.changing:
            try:
                if reload:
                    post.stored = await self._store.get(name)
                    await self.directory.refresh()
                warnings = await self._apply(post, readmit)
            except Exception as error:
                post.is_behind = True
                log.warning("source_not_served", source=name, **where(error))
                return [f"The bridge could not serve it yet ({type(error).__name__}), and will try again."]
            post.is_behind = False
            return warnings

    async def _apply(self, post: Post, readmit: bool) -> list[str]:
        stored = post.stored
        if stored is None or stored.source.kind == "local" or not stored.is_founded:
            self._halt(post)
            return []
        if reason := self._halt_if_due(post):
            return [reason]
        source, hosts = stored.source, self.view.identities[stored.registrant].rights.hosts
        reaching = (source.model_dump(), hosts)
        if post.bridge is None or readmit:
            await self._management.put_user(source.identity, self._password(source))
        if post.bridge is None:
            bridge = Bridge(source, self._url(source), self._service(source, hosts))
            await bridge.start()
            post.bridge = bridge
        elif reaching != post.reaching:
            post.bridge.replace(self._service(source, hosts))
            post.serving = None
        post.reaching = reaching
        # Rights can be lost while the bridge connects.
        if reason := self._halt_if_due(post):
            return [reason]
        if (bindings := rights.servable(self.view, stored)) != post.serving or readmit:
            await post.bridge.serve(bindings)
            post.serving = bindings if post.bridge else None
        return self._missing_secrets(source)

    def _halt_if_due(self, post: Post) -> str | None:
        reason = rights.halt_reason(self.view, post.stored) if post.stored else None
        if reason and post.stored and post.bridge:
            log.warning("source_halted", source=post.stored.source.identity, reason=reason)
            self._halt(post)
        return reason

    def _halt(self, post: Post) -> None:
        if post.bridge:
            # An identity that is gone could never report an outcome.
            drain = post.stored is not None and post.stored.source.identity in self.view.identities
            stopping = asyncio.create_task(post.bridge.stop(drain=drain))
            self._stopping_bridges.add(stopping)
            stopping.add_done_callback(self._stopping_bridges.discard)
        post.bridge = post.serving = None

    def _missing_secrets(self, source: Source) -> list[str]:
        try:
            for name in source.options.auth.secret_names:
                self._secrets.read(name)
        except ToolError as error:
            return [error.message]
        return []

    def _password(self, source: Source) -> str:
        return credentials.built_in_password(self.settings, source.identity)

    def _url(self, source: Source) -> str:
        nodes = node_urls(self.settings.amqp_url)
        return ",".join(
            str(node.with_user(source.identity).with_password(self._password(source))) for node in nodes
        )

    def _http(self, source: Source, hosts: Sequence[str]) -> Http:
        return Http(source.urls, hosts, source.options.auth, self._secrets)

    def _service(self, source: Source, hosts: Sequence[str]) -> Service:
        if source.kind != "mcp":
            return (HttpAgent if source.kind == "agent" else OpenApi)(source, self._http(source, hosts))

        async def report(entries: list[Any]) -> None:
            async with ReachAgent(self._url(source)) as agent:
                outcome = await put_mcp_tools(agent, source, entries, {})
            for skipped in outcome.skipped:
                log.warning("tool_skipped", source=source.identity, tool=skipped.name, reason=skipped.reason)

        return McpService(source, self._mcp_client(source, hosts), report)

    def _mcp_client(self, source: Source, hosts: Sequence[str]) -> McpClient:
        return McpClient(OverHttp(source.url or "", self._http(source, hosts)))

    def _take_listings(self, delivery: Delivery) -> None:
        # Acked first: if a server's answer kills this worker, it must not kill the next one too.
        delivery.ack()
        for asked in decode_frame(delivery.body):
            self.requests.spawn(self._list_tools(asked))

    async def _list_tools(self, asked: dict[str, Any]) -> None:
        client = self._mcp_client(Source.model_validate(asked["source"]), asked["hosts"])
        try:
            async with contextlib.aclosing(client):
                tools, warnings = await client.list_tools()
            result = Result(data={"tools": tools, "warnings": warnings})
        except FAILURES as error:
            result = Result.of(Status.NETWORK_ERROR, f"The MCP server's tools could not be listed. {error}")
        result.id = asked["id"]
        self.send(asked["reply_to"], result)
