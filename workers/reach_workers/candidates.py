"""A capability as one caller may see it."""

from functools import lru_cache

from reach_broker import access
from reach_broker.admission import Admission
from reach_broker.directory.view import Capability
from reach_contracts.answers import Candidate
from reach_contracts.capability import CapabilitySpec
from reach_contracts.identity import Identity


@lru_cache(maxsize=2_048)
def spec_of(capability: Capability) -> CapabilitySpec:
    """Unlike `capability.spec`, this does not keep every capability that was ever shown in memory."""
    return capability.parse().spec


def candidate_of(
    admission: Admission, identity: Identity, capability: Capability, score: float, now: int
) -> Candidate:
    spec = spec_of(capability)
    hidden = access.hidden_params(access.grants_for(identity, capability.id, capability.owner), capability)
    return Candidate(
        capability_id=capability.id,
        name=spec.name,
        description=spec.description,
        score=round(score, 4),
        input_schema=access.visible_schema(spec.input_schema, hidden),
        output_schema=spec.output_schema,
        auth=spec.auth,
        idempotent=spec.idempotent,
        health=admission.health_of(capability.id, now),
        estimated_ms=admission.estimated_ms(capability.id, spec.timeout_hint_ms),
        deprecated=capability.state == "deprecated",
        tags=spec.tags,
    )
