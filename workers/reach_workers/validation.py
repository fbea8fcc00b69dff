"""The validation pool answers Propose."""

from reach_broker import access
from reach_broker.admission import CallRefused
from reach_broker.memory.settings import MemorySettings
from reach_broker.settings import Settings
from reach_contracts import ids
from reach_contracts.answers import Proposal
from reach_contracts.requests import Propose
from reach_contracts.status import Status
from reach_workers.long_term import Outlooks
from reach_workers.pool import Pool
from reach_workers.stage import Incoming, Stage


class ValidationPool(Pool):
    name = "validation"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._stage = Stage(self, "propose", {"propose": Propose}, self._propose, prefetch=256)
        self._outlooks = Outlooks(self, MemorySettings.load(settings.home))

    async def connected(self) -> None:
        self.background.spawn(self.until_stored(self._outlooks.load))

    async def _propose(self, incoming: Incoming) -> Proposal:
        request: Propose = incoming.request
        now = ids.now_ms()
        proposal = Proposal(capability=request.capability)
        try:
            admitted = await self.admission.admit(incoming.identity, incoming.origin, request)
            capability = admitted.capability
            proposal.params = {
                name: each for name, each in admitted.params.items() if name not in admitted.hidden
            }
            proposal.needs_approval = admitted.needs_approval
            if not admitted.needs_approval:
                self.admission.check_available(capability, now)
        except CallRefused as refusal:
            capability = refusal.capability
            failed = self._stage.refusal(incoming, refusal)
            proposal.status, proposal.status_code, proposal.error = (
                failed.status,
                failed.status_code,
                failed.error,
            )
            if failed.status is Status.INVALID_PARAMS:
                proposal.suggested_params = self._suggest(incoming, refusal)
        proposal.capability_id, proposal.provider = capability.id, capability.owner
        proposal.health = self.admission.health_of(capability.id, now)
        proposal.estimated_ms = self.admission.estimated_ms(capability.id, capability.spec.timeout_hint_ms)
        proposal.hints = self._outlooks.hints(incoming, capability)
        if capability.state == "deprecated":
            proposal.warnings = [f"{capability.id} is deprecated."]
        return proposal

    def _suggest(self, incoming: Incoming, refusal: CallRefused) -> dict[str, object] | None:
        capability = refusal.capability
        repaired = capability.input.repair(refusal.params or {})
        if repaired is None:
            return None
        hidden = access.hidden_params(
            access.grants_for(incoming.identity, capability.id, capability.owner), capability
        )
        return {name: value for name, value in repaired.items() if name not in hidden}
