"""Grants. Nothing is allowed unless a rule here says so."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from reach_broker.directory.view import Capability, View
from reach_broker.schemas import Schema
from reach_contracts import ids
from reach_contracts.capability import JsonSchema
from reach_contracts.identity import Grant, Identity

_OWN = [Grant(glob="*")]


def covered(globs: Iterable[str], capability_id: str) -> bool:
    return any(ids.glob_covers(glob, capability_id) for glob in globs)


def grants_for(identity: Identity, capability_id: str, owner: str | None = None) -> list[Grant]:
    """The grants that let an identity call a capability. Empty if it may not."""
    grants = [grant for grant in identity.rights.allow if ids.glob_covers(grant.glob, capability_id)]
    if not grants and (identity.role == "operator" or (identity.role == "dev" and owner == identity.name)):
        return _OWN
    return grants


def may_call(identity: Identity, capability: Capability, scopes: Iterable[Iterable[str]] = ()) -> bool:
    granted = bool(grants_for(identity, capability.id, capability.owner))
    return granted and all(covered(scope, capability.id) for scope in scopes)


def may_provide(view: View, identity: Identity, capability_id: str) -> bool:
    """Whether it may register and serve this id. Every version of a capability has the same owner."""
    path = ids.path_of(capability_id)
    owner = view.owner_of(path)
    if covered(identity.rights.provide, capability_id):
        holder = view.identities.get(owner or "")
        # Ownership lasts as long as the owner's grant. `dev` has none, so a real provider can take over.
        versions = (each.id for each in view.versions.get(path, ()))
        return (
            not holder
            or owner == identity.name
            or not any(covered(holder.rights.provide, v) for v in versions)
        )
    return identity.role == "dev" and (owner == identity.name or path not in view.versions)


def may_approve(identity: Identity, capability_id: str) -> bool:
    return identity.role == "operator" or covered(identity.rights.approve, capability_id)


def matches(condition: bool | JsonSchema, params: dict[str, Any]) -> bool:
    return condition if isinstance(condition, bool) else not compiled(condition).problems(params)


def compiled(schema: JsonSchema) -> Schema:
    return _compiled(to_json(schema))


@lru_cache(maxsize=1024)
def _compiled(text: bytes) -> Schema:
    return Schema(from_json(text))


def hidden_params(grants: Iterable[Grant], capability: Capability | None = None) -> dict[str, str]:
    """Parameters that come from the end user's token, each with its claim.

    A grant for many capabilities passes over one whose schema has no room for the parameter.
    """
    return {
        name: claim
        for grant in grants
        for name, claim in grant.from_user.items()
        if not (capability and "*" in grant.glob and _has_no_room(capability, name))
    }


def _has_no_room(capability: Capability, name: str) -> bool:
    schema = capability.spec.input_schema
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return is_closed and name not in capability.input.property_names


def visible_schema(schema: JsonSchema, hidden: Iterable[str]) -> JsonSchema:
    """An input schema as a model should see it."""
    hidden = set(hidden)
    if not hidden:
        return schema
    shown = dict(schema)
    if "properties" in shown:
        shown["properties"] = {name: each for name, each in shown["properties"].items() if name not in hidden}
    if "required" in shown:
        shown["required"] = [name for name in shown["required"] if name not in hidden]
    return shown
