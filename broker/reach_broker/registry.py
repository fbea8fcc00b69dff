"""The rules of registration. No I/O."""

from typing import Any

from pydantic import ValidationError

from reach_broker import access
from reach_broker.directory.view import Change, View
from reach_broker.memory.lint import wording_gaps
from reach_broker.schemas import Schema, SchemaError, contract_differences
from reach_contracts import ids, limits
from reach_contracts.answers import Refusal
from reach_contracts.capability import CapabilitySpec, Lifecycle, Registration
from reach_contracts.control import Register, Registered, Skipped
from reach_contracts.identity import Identity
from reach_contracts.status import Status
from reach_contracts.wire import NotJson, TooLarge, measure, problems_of

SPEC_BYTES = 2 * limits.MIB


def read_spec(given: dict[str, Any], require_wording: bool = False) -> CapabilitySpec | Skipped:
    """Everything that can be checked without the registry."""
    name = str(given.get("name", "?"))[:512].encode(errors="replace").decode()
    try:
        measure(given, "The capability", SPEC_BYTES)
        spec = CapabilitySpec.model_validate(given)
        _check_schemas(spec)
    except ValidationError as error:
        reason = "; ".join(f"{each.pointer[1:]}: {each.message}" for each in problems_of(error))
        return Skipped(name=name, status=Status.BAD_REQUEST, reason=reason)
    except TooLarge as error:
        return Skipped(name=name, status=Status.TOO_LARGE, reason=str(error))
    except (NotJson, SchemaError) as error:
        return Skipped(name=name, status=Status.BAD_REQUEST, reason=str(error))
    if require_wording and (gaps := wording_gaps(spec)):
        reason = f"It needs {', '.join(gaps)}: REACH_REQUIRE_WORDING is set."
        return Skipped(name=name, status=Status.BAD_REQUEST, reason=reason)
    return spec


def _check_schemas(spec: CapabilitySpec) -> None:
    compiled = {}
    for field in ("input_schema", "output_schema", "approval"):
        try:
            compiled[field] = Schema(document if (document := getattr(spec, field)) is not None else True)
        except SchemaError as error:
            raise SchemaError(f"{field}: {error}") from None
    declared = compiled["input_schema"].property_names
    # A misspelt name would switch the protection off without a word.
    for field, names in (("dedupe_on", spec.dedupe_on), ("guards", [guard.param for guard in spec.guards])):
        if unknown := [name for name in names if name not in declared]:
            raise SchemaError(f"{field}: the input schema has no parameter '{unknown[0]}'")


def register(
    view: View, identity: Identity, request: Register, specs: list[CapabilitySpec | Skipped], now: int
) -> tuple[list[Change], Registered]:
    outcome = Registered()
    accepted: dict[str, Registration] = {}
    for spec in specs:
        if isinstance(spec, Skipped):
            outcome.skipped.append(spec)
            continue
        stored = view.capabilities.get(spec.id)
        before = accepted.get(spec.id) or (stored.parse() if stored else None)
        try:
            after = _revise(view, identity, spec, before, request, now)
        except Refusal as refusal:
            reason = refusal.result.error.message if refusal.result.error else ""
            outcome.skipped.append(Skipped(name=spec.name, status=refusal.result.status, reason=reason))
            continue
        outcome.registered.append(spec.id)
        if after is not before:
            accepted[spec.id] = after
    owned = [each for each in outcome.registered if access.may_provide(view, identity, each)]
    claims = [change for change in claim(view, identity.name, owned, now) if change.key not in accepted]
    return [*claims, *(Change("capability", key, value) for key, value in accepted.items())], outcome


def claim(view: View, owner: str, capability_ids: list[str], now: int) -> list[Change]:
    """Give an identity every version of these capabilities, and drop the providers of their last owner."""
    paths = dict.fromkeys(map(ids.path_of, capability_ids))
    taken = [each for path in paths for each in view.versions.get(path, ()) if each.owner != owner]
    ousted = {instance for each in taken for instance in view.inboxes.get(each.id, ())}
    return [
        *(Change("provider", instance, None) for instance in sorted(ousted)),
        *(Change("capability", each.id, revised(each.parse(), now, owner=owner)) for each in taken),
    ]


def revised(before: Registration, now: int, **changes: Any) -> Registration:
    return before.model_copy(update={"revision": before.revision + 1, "revised_at": now, **changes})


def _revise(
    view: View,
    identity: Identity,
    spec: CapabilitySpec,
    before: Registration | None,
    request: Register,
    now: int,
) -> Registration:
    owner = view.owner_of(ids.path_of(spec.id))
    if access.may_provide(view, identity, spec.id):
        owner = identity.name
    elif identity.role != "operator":
        raise Refusal(Status.DENIED, _not_providable(identity, spec.id))
    if before is None:
        state: Lifecycle = "disabled" if spec.id in request.disabled else "active"
        return Registration(spec=spec, owner=owner, state=state, revised_at=now)
    if owner not in (None, identity.name):
        # An operator's revision must not move calls to a queue that the provider does not read.
        spec = spec.model_copy(update={"source": before.spec.source})
    is_draft = identity.role == "dev" and (request.draft or spec.version is None)
    if not is_draft and (differences := _differences(before.spec, spec)):
        listed = "\n  ".join(differences[:20])
        message = f"{spec.id} is registered with another contract. Give this one a new version.\n  {listed}"
        raise Refusal(Status.CONFLICT, message)
    if before.spec.model_dump() == spec.model_dump() and before.owner == owner:
        return before
    return revised(before, now, spec=spec, owner=owner)


def _not_providable(identity: Identity, capability_id: str) -> str:
    if identity.role == "dev" or access.covered(identity.rights.provide, capability_id):
        return f"{capability_id} belongs to someone else. Choose another name or domain."
    return (
        f"'{identity.name}' may not provide {capability_id}. An operator can allow it with "
        f"`reach agent grant {identity.name} --provide '{capability_id.partition('/')[0]}/*'`."
    )


def _differences(old: CapabilitySpec, new: CapabilitySpec) -> list[str]:
    found = [f"input: {each}" for each in contract_differences(old.input_schema, new.input_schema)]
    found += [
        f"output: {each}" for each in contract_differences(old.output_schema or {}, new.output_schema or {})
    ]
    if old.idempotent != new.idempotent:
        found.append(f"idempotent: was {old.idempotent}, now {new.idempotent}")
    return found
