"""Which provider processes are alive, and what they serve."""

import asyncio

import aiormq

from reach_broker import access, registry, topology
from reach_broker.directory.view import Change, Presence, View
from reach_contracts import ids, routes
from reach_contracts.answers import Refusal
from reach_contracts.control import Serve
from reach_contracts.status import Status
from reach_workers.control.methods import Service, method
from reach_workers.stage import Incoming

DECLARING_CHANNELS = 8


def inbox_of(incoming: Incoming) -> str:
    if not (incoming.reply_to or "").startswith(routes.reply_prefix(incoming.identity.name)):
        raise Refusal(Status.BAD_REQUEST, "A provider sets `reply_to` to the queue that `hello` gave it.")
    return incoming.reply_to or ""


def instance_key(incoming: Incoming, instance: str) -> str:
    return f"{incoming.identity.name}:{instance}"


class Providers(Service):
    @method("serve")
    async def serve(self, incoming: Incoming, params: Serve) -> list[str]:
        """Answers with those of the capabilities that this identity may serve."""
        identity, key, inbox = incoming.identity, instance_key(incoming, params.instance), inbox_of(incoming)

        def permitted(view: View) -> list[str]:
            current = view.identities.get(identity.name)
            known = (each for each in dict.fromkeys(params.capabilities) if each in view.capabilities)
            return [each for each in known if current and access.may_provide(view, current, each)]

        def decide(view: View) -> tuple[list[Change], list[str]]:
            served = permitted(view)
            presence = Presence(identity=identity.name, inbox=inbox, capabilities=served) if served else None
            changes = registry.claim(view, identity.name, served, ids.now_ms())
            if presence != view.providers.get(key):
                changes.append(Change("provider", key, presence))
            return changes, served

        # The queues come first, so that a provider can go on while MongoDB is down.
        await self._declare_queues(identity.name, permitted(self.view))
        await self.pool.database.hasty("heartbeats").replace_one(
            {"_id": key}, {"at": ids.now_ms()}, upsert=True
        )
        return await self.pool.commit(decide)

    async def _declare_queues(self, owner: str, capability_ids: list[str]) -> None:
        keys = {self.view.capabilities[each].parse().spec.source or each for each in capability_ids}
        queues = [routes.work_queue(owner, key, nested=nested) for key in keys for nested in (False, True)]

        async def declare(channel: aiormq.Channel) -> None:
            while queues:
                await topology.declare_queue(channel, queues.pop(), self.pool.settings)

        await asyncio.gather(
            *(self.pool.link.declare(declare) for _ in range(min(len(queues), DECLARING_CHANNELS)))
        )
