"""Registering capabilities, reading them back, and their versions' lifecycle."""

import asyncio
from collections.abc import Callable
from typing import Any

from reach_broker import access, registry
from reach_broker.directory.view import Capability, Change, Mark, View
from reach_broker.memory.settings import MemorySettings
from reach_broker.sources.model import Imported
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.capability import Registration
from reach_contracts.control import Describe, Register
from reach_contracts.identity import Identity
from reach_contracts.operations import CapabilityRef, SetState
from reach_contracts.status import Status
from reach_workers.candidates import candidate_of
from reach_workers.control.methods import Service, acting_on, method
from reach_workers.stage import Incoming


class Capabilities(Service):
    async def prepare(self) -> None:
        self._require_wording = MemorySettings.load(self.pool.settings.home).require_wording

    async def _registration(
        self, incoming: Incoming, params: Register
    ) -> Callable[[View], tuple[list[Change], Imported]]:
        # Compiling hundreds of schemas must not hold up heartbeats.
        specs = await asyncio.to_thread(
            lambda: [registry.read_spec(given, self._require_wording) for given in params.capabilities]
        )
        name = incoming.identity.name

        def decide(view: View) -> tuple[list[Change], Imported]:
            identity = view.identities.get(name) or Identity(name=name, created_at=0)
            changes, outcome = registry.register(view, identity, params, specs, ids.now_ms())
            touched = [change.key for change in changes if change.kind == "capability"]
            return changes, Imported(
                registered=outcome.registered,
                skipped=outcome.skipped,
                new=[each for each in touched if each not in view.capabilities],
                changed=[each for each in touched if each in view.capabilities],
            )

        return decide

    @method("register.preview")
    async def preview(self, incoming: Incoming, params: Register) -> Imported:
        """What `register` would do."""
        return (await self._registration(incoming, params))(self.view)[1]

    @method("register", audited=True)
    async def register(self, incoming: Incoming, params: Register) -> Imported:
        outcome = await self.pool.commit(await self._registration(incoming, params))
        more = len(outcome.registered) - 3
        acting_on(incoming, ", ".join(outcome.registered[:3]) + (f" and {more} more" if more > 0 else ""))
        if any(skipped.status is Status.DENIED for skipped in outcome.skipped):
            incoming.notes = {**incoming.notes, "status": "denied", "status_code": 403, "severity": "high"}
        return outcome

    @method("capability.list")
    async def list_capabilities(self, incoming: Incoming, params: Describe) -> list[dict[str, Any]]:
        """Every version that the caller may call or owns, in the order of their ids."""
        later = sorted(each for each in self.matching(params.glob) if each > (params.after or ""))
        shown = []
        for capability in map(self.view.capabilities.__getitem__, later):
            if self._is_visible(incoming, capability):
                shown.append(self._describe(incoming, capability))
                if len(shown) == params.limit:
                    break
        return shown

    def _is_visible(self, incoming: Incoming, capability: Capability) -> bool:
        identity = incoming.identity
        return capability.owner == identity.name or access.may_call(
            identity, capability, incoming.origin.scopes
        )

    def _describe(self, incoming: Incoming, capability: Capability) -> dict[str, Any]:
        pin = self.view.pins.get(capability.path)
        candidate = candidate_of(self.pool.admission, incoming.identity, capability, 1, ids.now_ms())
        return candidate.model_dump(exclude={"score"}) | {
            "state": capability.state,
            "owner": capability.owner,
            "pinned": pin is not None and pin.version == capability.version,
            "paused": self.view.is_paused(capability.id),
            "replicas": len(self.view.inboxes.get(capability.id, ())),
        }

    @method("capability.history")
    async def history(self, incoming: Incoming, params: CapabilityRef) -> list[Registration]:
        """Every revision of the matching versions, oldest first."""
        texts = [
            text
            for capability in reversed(self._managed(incoming, self.view, params.capability))
            for text in await self.pool.directory.history("capability", capability.id)
        ]
        return [Registration.model_validate_json(text) for text in texts]

    @method("capability.set_state", audited=True)
    async def set_state(self, incoming: Incoming, params: SetState) -> list[str]:
        acting_on(incoming, f"{params.capability} {params.state}")

        def decide(view: View) -> tuple[list[Change], list[str]]:
            versions = self._managed(incoming, view, params.capability)
            if incoming.identity.role != "operator" and "disabled" in (
                params.state,
                *(v.state for v in versions),
            ):
                raise Refusal(Status.DENIED, "Only an operator may disable a capability, or enable it again.")
            changes = [
                Change(
                    "capability", each.id, registry.revised(each.parse(), ids.now_ms(), state=params.state)
                )
                for each in versions
                if each.state != params.state
            ]
            return changes, [each.id for each in versions]

        return await self.pool.commit(decide)

    @method("capability.pin", audited=True)
    async def pin(self, incoming: Incoming, params: CapabilityRef) -> str | None:
        """Calls without a version prefer the one named. Naming none removes the pin."""
        acting_on(incoming, params.capability)

        def decide(view: View) -> tuple[list[Change], str | None]:
            chosen = self._managed(incoming, view, params.capability)[0]
            if "@" not in params.capability:
                return [Change("pin", chosen.path, None)], None
            pin = Mark(by=incoming.identity.name, at=ids.now_ms(), version=chosen.version)
            return [Change("pin", chosen.path, pin)], chosen.id

        return await self.pool.commit(decide)

    def _managed(self, incoming: Incoming, view: View, target: str) -> list[Capability]:
        """The versions that a target names, highest first, if the caller is their owner or an operator."""
        identity, wanted = incoming.identity, ids.parse_target(target)
        if wanted is None:
            raise Refusal(Status.BAD_REQUEST, "A capability is named domain/name, with an optional @version.")
        versions = [each for each in view.versions.get(wanted.path, ()) if wanted.covers(each.version)]
        if identity.role == "operator" and not versions:
            raise Refusal(Status.NOT_FOUND, f"There is no capability {target}.")
        owns = bool(versions) and all(
            each.owner == identity.name and access.may_provide(view, identity, each.id) for each in versions
        )
        if identity.role != "operator" and not owns:
            raise Refusal(Status.DENIED, f"Only the owner of {target}, or an operator, may do this.")
        return versions
