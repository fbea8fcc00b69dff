"""The directory as one process sees it. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import BaseModel

from reach_broker.schemas import Schema
from reach_contracts import ids
from reach_contracts.capability import CapabilitySpec, Lifecycle, Registration
from reach_contracts.identity import Identity

Kind = Literal["capability", "identity", "provider", "pause", "pin"]


class Presence(BaseModel):
    """One live provider process."""

    identity: str
    inbox: str
    capabilities: list[str]


class Mark(BaseModel):
    """A pause or a pin: who set it, and when."""

    by: str
    at: int
    version: str | None = None


class Change(NamedTuple):
    kind: Kind
    key: str
    value: BaseModel | None
    """None removes the key."""


@dataclass(eq=False)
class Capability:
    """One version. Its description is parsed, and its schemas compiled, only when first used."""

    id: str
    owner: str | None
    state: Lifecycle
    text: str

    def __post_init__(self) -> None:
        self.path, _, self.version = self.id.partition("@")

    def parse(self) -> Registration:
        """For a pass over the whole registry, which should keep nothing in memory."""
        return Registration.model_validate_json(self.text)

    @cached_property
    def registration(self) -> Registration:
        return self.parse()

    @cached_property
    def spec(self) -> CapabilitySpec:
        return self.registration.spec

    @cached_property
    def input(self) -> Schema:
        return Schema(self.spec.input_schema)

    @cached_property
    def output(self) -> Schema | None:
        return None if self.spec.output_schema is None else Schema(self.spec.output_schema)

    @cached_property
    def sensitive(self) -> frozenset[str]:
        paths = (*self.input.sensitive_paths, *(self.output.sensitive_paths if self.output else ()))
        marked = [names[-1] for path in paths if (names := [name for name in path if name != "*"])]
        return frozenset((*self.spec.sensitive, *marked))

    @property
    def in_service(self) -> bool:
        return self.state in ("active", "deprecated")


class View:
    def __init__(self) -> None:
        self.version = 0
        self.capabilities: dict[str, Capability] = {}
        self.versions: dict[str, list[Capability]] = {}
        """By `domain/name`, highest first."""
        self.identities: dict[str, Identity] = {}
        self.providers: dict[str, Presence] = {}
        self.inboxes: dict[str, dict[str, str]] = {}
        """By capability id, then by provider instance."""
        self.pauses: dict[str, Mark] = {}
        self.pins: dict[str, Mark] = {}
        self.user_claims: frozenset[str] = frozenset()
        """The claims of an end user's token that some grant fills a parameter from."""
        self.listeners: list[Callable[[Kind, str], None]] = []

    def apply(
        self, version: int, kind: Kind, key: str, text: str | None, owner: str | None, state: Lifecycle
    ) -> None:
        self.version = version
        if kind == "capability" and text:
            self._put_capability(Capability(key, owner, state, text))
        elif kind == "provider":
            self._put_provider(key, Presence.model_validate_json(text) if text else None)
        elif kind == "identity":
            self._put_identity(key, Identity.model_validate_json(text) if text else None)
        else:
            marks = self.pauses if kind == "pause" else self.pins
            marks.pop(key, None)
            if text:
                marks[key] = Mark.model_validate_json(text)
        for listener in self.listeners:
            listener(kind, key)

    def _put_capability(self, capability: Capability) -> None:
        self.capabilities[capability.id] = capability
        others = [other for other in self.versions.get(capability.path, ()) if other.id != capability.id]
        self.versions[capability.path] = sorted(
            [*others, capability], key=lambda each: ids.version_order(each.version), reverse=True
        )

    def _put_provider(self, instance: str, presence: Presence | None) -> None:
        before = self.providers.pop(instance, None)
        for capability_id in set(before.capabilities) if before else ():
            del self.inboxes[capability_id][instance]
            if not self.inboxes[capability_id]:
                del self.inboxes[capability_id]
        if presence:
            self.providers[instance] = presence
            for capability_id in presence.capabilities:
                self.inboxes.setdefault(capability_id, {})[instance] = presence.inbox

    def _put_identity(self, name: str, identity: Identity | None) -> None:
        self.identities.pop(name, None)
        if identity:
            self.identities[name] = identity
            # It only grows until a restart. A stale name costs a chain token one claim.
            self.user_claims |= {
                claim for grant in identity.rights.allow for claim in grant.from_user.values()
            }

    def owner_of(self, path: str) -> str | None:
        return next((version.owner for version in self.versions.get(path, ()) if version.owner), None)

    def is_paused(self, capability_id: str) -> bool:
        return bool(self.pauses) and any(ids.glob_covers(glob, capability_id) for glob in self.pauses)
