"""Storing and removing the sources that bridges serve."""

import asyncio
import contextlib
from typing import Any

import aiormq
from pydantic_core import to_json

from reach_broker import credentials, registry, topology
from reach_broker.directory.view import Change, View
from reach_broker.sources import rights, versions
from reach_broker.sources.model import (
    LISTING_QUEUE,
    Imported,
    ListTools,
    PutSource,
    Source,
    SourceRef,
    StoredSource,
)
from reach_broker.sources.store import SourceStore
from reach_contracts import ids, limits, routes
from reach_contracts.answers import Refusal
from reach_contracts.control import Nothing, Skipped
from reach_contracts.identity import Identity
from reach_contracts.operations import IdentityRef
from reach_contracts.status import Status
from reach_contracts.wire import measure
from reach_workers.control.methods import ANSWERED_LATER, Service, acting_on, method
from reach_workers.pool import Event
from reach_workers.stage import Incoming

SERVED_WAIT_SECONDS = 20
STORED_BYTES = 14 * limits.MIB
NO_BRIDGE = "No bridge worker is running. Start one with `reach worker bridge`."


class Sources(Service):
    async def prepare(self) -> None:
        self._store = SourceStore(self.pool.database)
        self._writing = asyncio.Lock()
        self._awaited: dict[str, asyncio.Future[list[str]]] = {}
        self.pool.on_event["source_served"] = self._served

    @method("source.put", audited=True)
    async def put(self, incoming: Incoming, params: PutSource) -> Imported:
        source = params.source
        acting_on(incoming, source.identity + (" (dry run)" if params.dry_run else ""))
        self._registrant(incoming, source, await self._store.get(source.identity))
        tools = await asyncio.to_thread(lambda: [versions.read_tool(tool, source) for tool in params.tools])
        async with self._writing:
            while (outcome := await self._try_put(incoming, params, tools)) is None:
                pass
        if any(skipped.status is Status.DENIED for skipped in outcome.skipped):
            incoming.notes = {**incoming.notes, "status": "denied", "status_code": 403, "severity": "high"}
        if params.is_last and not params.dry_run and outcome.source and source.kind != "local":
            outcome.warnings += await self._until_served(source.identity)
        return outcome

    async def _try_put(
        self, incoming: Incoming, params: PutSource, tools: list[versions.Offered | Skipped]
    ) -> Imported | None:
        """None if another control worker changed the source meanwhile."""
        source, now = params.source, ids.now_ms()
        stored = await self._store.get(source.identity)
        await self.pool.directory.refresh()
        registrant = self._registrant(incoming, source, stored)
        self._check_same_service(params, stored)
        before = stored or StoredSource(source=source, registrant=registrant.name)

        def decide(view: View) -> tuple[list[Change], tuple[StoredSource, Imported]]:
            plan = versions.Plan(view, before, registrant, params, now)
            changes, after = plan.decide(tools)
            plan.outcome.source_changed = stored is None or stored.source.model_dump() != source.model_dump()
            return changes, (after, plan.outcome)

        after, outcome = decide(self.view)[1]
        measure(after, "The source's bindings", STORED_BYTES)
        # Otherwise anyone could take a name, or have an identity made, without a grant.
        if stored is None and not outcome.registered and registrant.role != "operator":
            return Imported(skipped=outcome.skipped)
        if params.dry_run:
            return outcome
        if stored is None:
            # The name is taken first, so that two registrants cannot both found the source.
            if (founded := await self._store.replace(before, now)) is None:
                return None
            before = founded
        after, outcome = await self.pool.commit(decide)
        if after.model_dump() != before.model_dump() and not await self._store.replace(after, now):
            return None
        return outcome

    def _registrant(self, incoming: Incoming, source: Source, stored: StoredSource | None) -> Identity:
        """Whose rights the source runs under, if the caller may store it."""
        caller, name = incoming.identity, source.identity
        if incoming.origin.chain:
            raise Refusal(Status.DENIED, "A chain token is for calls. It cannot register anything.")
        if stored and caller.name == name and not incoming.origin.via:
            # Its bridge reports a changed tool list, and may change nothing else.
            reason = rights.halt_reason(self.view, stored)
            if reason or source.model_dump() != stored.source.model_dump():
                raise Refusal(Status.DENIED, reason or "The source has been imported again meanwhile.")
            return self.view.identities[stored.registrant]
        if stored and not rights.may_manage(caller, stored):
            raise Refusal(Status.DENIED, f"The source {name} belongs to someone else. Choose another name.")
        if reason := rights.objection(caller, source):
            raise Refusal(Status.DENIED, reason)
        if stored is None and name in self.view.identities:
            raise Refusal(Status.CONFLICT, f"The identity '{name}' exists. Give the source another name.")
        return caller

    def _check_same_service(self, params: PutSource, stored: StoredSource | None) -> None:
        """Importing a second service over the first would retire all of the first one's tools."""
        if stored is None or not stored.listed:
            return
        old, new = stored.source, params.source
        paths = {f"{new.domain}/{ids.stable_name(name)}" for name in params.names}
        is_unrelated = old.url != new.url and paths.isdisjoint(map(ids.path_of, stored.listed))
        if old.kind != new.kind or is_unrelated:
            raise Refusal(
                Status.CONFLICT,
                f"The source {old.identity} is another service. Give this one another domain or --name, "
                f"or first run `reach bridge remove {old.identity}`.",
            )

    async def _has_bridge(self) -> bool:
        consumers = 0

        async def count(channel: aiormq.Channel) -> None:
            nonlocal consumers
            await topology.declare_queue(channel, LISTING_QUEUE, self.pool.settings)
            consumers = (await channel.queue_declare(LISTING_QUEUE, passive=True)).consumer_count or 0

        await self.pool.link.declare(count)
        return consumers > 0

    async def _until_served(self, name: str) -> list[str]:
        """Tell the bridges, and wait for the first to have caught up. Returns its warnings."""
        if not await self._has_bridge():
            return [NO_BRIDGE]
        ticket = ids.new_id()
        self._awaited[ticket] = asyncio.get_running_loop().create_future()
        self.pool.broadcast("source", name=name, ticket=ticket)
        try:
            return await asyncio.wait_for(self._awaited[ticket], SERVED_WAIT_SECONDS)
        except TimeoutError:
            return ["No bridge serves the source yet. See `reach bridge list` and the bridge pool's log."]
        finally:
            del self._awaited[ticket]
            # The answer then carries a version of the directory that has the provider in it.
            await self.pool.directory.catch_up(self.view.version + 1)

    def _served(self, event: Event) -> None:
        with contextlib.suppress(KeyError, asyncio.InvalidStateError):
            self._awaited[event["ticket"]].set_result(event["warnings"])

    @method("source.tools")
    async def list_tools(self, incoming: Incoming, params: ListTools) -> object:
        """Answered by a bridge worker, with the tools of an MCP server that need not be stored yet."""
        source = params.source
        acting_on(incoming, source.identity)
        registrant = self._registrant(incoming, source, await self._store.get(source.identity))
        if source.kind != "mcp" or not incoming.reply_to:
            raise Refusal(Status.BAD_REQUEST, "This takes an MCP source, and needs a `reply_to`.")
        if not await self._has_bridge():
            raise Refusal(Status.NO_PROVIDER, NO_BRIDGE)
        asked = {"id": incoming.request.id, "reply_to": incoming.reply_to, "hosts": registrant.rights.hosts}
        self.pool.link.send("", LISTING_QUEUE, to_json(asked | {"source": source}))
        return ANSWERED_LATER

    @method("source.get")
    async def get(self, incoming: Incoming, params: SourceRef) -> StoredSource | None:
        """None unless the caller manages it."""
        stored = await self._store.get(params.identity)
        return stored if stored and rights.may_manage(incoming.identity, stored) else None

    @method("source.list")
    async def list_sources(self, incoming: Incoming, params: Nothing) -> list[dict[str, Any]]:
        found = [await self._store.get(name) for name in sorted(await self._store.revisions())]
        return [self._shown(each) for each in found if each and rights.may_manage(incoming.identity, each)]

    def _shown(self, stored: StoredSource) -> dict[str, Any]:
        source, halted = stored.source, rights.halt_reason(self.view, stored)
        is_served = any(each in self.view.inboxes for each in stored.listed)
        return {
            "source": source.identity,
            **source.model_dump(mode="json", include={"domain", "name", "kind", "url", "options"}),
            "registrant": stored.registrant,
            "tools": len(stored.listed),
            "state": "halted" if halted else "serving" if is_served else "offline",
            "reason": halted,
        }

    @method("source.login", operator_only=True, audited=True)
    async def login(self, incoming: Incoming, params: SourceRef) -> str:
        """The URL under which `reach bridge mcp` serves a local source."""
        name, management = params.identity, self.pool.management
        acting_on(incoming, name)
        stored = await self._store.get(name)
        if stored is None or stored.source.kind != "local":
            raise Refusal(Status.NOT_FOUND, f"There is no local source {name}.")
        password = credentials.built_in_password(self.pool.settings, name)
        await management.put_user(name, password)
        return management.url_for(name, password)

    @method("source.remove", audited=True)
    async def remove(self, incoming: Incoming, params: IdentityRef) -> Imported:
        """Its capabilities are retired, and its identity goes, with whatever it was granted."""
        name, management = params.name, self.pool.management
        acting_on(incoming, name)

        def decide(view: View) -> tuple[list[Change], list[str]]:
            owned = [each for each in view.capabilities.values() if each.owner == name and each.in_service]
            now = ids.now_ms()
            changes = [
                *(
                    Change("capability", c.id, registry.revised(c.parse(), now, state="retired"))
                    for c in owned
                ),
                *(Change("provider", key, None) for key, p in view.providers.items() if p.identity == name),
                Change("identity", name, None),
            ]
            return changes, [each.id for each in owned]

        async with self._writing:
            stored = await self._store.get(name)
            if stored is None or not rights.may_manage(incoming.identity, stored) or incoming.origin.chain:
                raise Refusal(Status.NOT_FOUND, f"You have no source {name}. See `reach bridge list`.")
            await management.delete_user(name)
            retired = await self.pool.commit(decide)
            for nested in (False, True):
                await management.delete_queue(routes.work_queue(name, name, nested=nested))
            await self._store.delete(name)
        self.pool.broadcast("source", name=name, ticket=None)
        return Imported(source=name, retired=retired)
