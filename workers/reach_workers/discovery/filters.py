"""What one request may find: the caller's grants, its chain's scope, and the request's own filters."""

from dataclasses import dataclass
from typing import Any

from reach_broker.directory.view import Capability
from reach_broker.policy.chain import Origin
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.identity import Identity
from reach_contracts.requests import Discover
from reach_contracts.status import Status

_FROM_CONTEXT = ("locale", "region")


@dataclass(frozen=True)
class Filter:
    """Requests with equal filters see the same capabilities, so they share a prepared scope."""

    allowed: tuple[str, ...]
    owner: str | None
    """An identity whose own capabilities are allowed too."""
    scopes: tuple[tuple[str, ...], ...]
    domains: tuple[str, ...]
    tags: tuple[tuple[str, str], ...]
    context: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, identity: Identity, origin: Origin, request: Discover) -> "Filter":
        context: dict[str, Any] = request.context or {}
        return cls(
            allowed=("*",)
            if identity.role == "operator"
            else tuple(each.glob for each in identity.rights.allow),
            owner=identity.name if identity.role == "dev" else None,
            scopes=tuple(map(tuple, origin.scopes)),
            domains=tuple(request.domain_filter or ()),
            tags=tuple(sorted((request.tags or {}).items())),
            context=tuple(
                (name, context[name]) for name in _FROM_CONTEXT if isinstance(context.get(name), str)
            ),
        )

    def passes(self, capability: Capability, tags: dict[str, str]) -> bool:
        domain = capability.path.partition("/")[0]
        is_own = self.owner is not None and capability.owner == self.owner
        return (
            capability.in_service
            and (is_own or any(ids.glob_covers(glob, capability.id) for glob in self.allowed))
            and all(any(ids.glob_covers(glob, capability.id) for glob in scope) for scope in self.scopes)
            and (not self.domains or any(f"{domain}.".startswith(f"{each}.") for each in self.domains))
            and all(tags.get(name) == value for name, value in self.tags)
            and all(_serves(tags[name], value) for name, value in self.context if name in tags)
        )


def _serves(listed: str, wanted: str) -> bool:
    """A tag lists values with commas between. `zh` and `zh-CN` go together; `zh-CN` and `zh-TW` do not."""
    wanted = wanted.strip().casefold().replace("_", "-") + "-"
    values = (value.strip().casefold().replace("_", "-") + "-" for value in listed.split(","))
    return any(value.startswith(wanted) or wanted.startswith(value) for value in values)


def latency_ceiling(request: Discover) -> float | None:
    ceiling = (request.context or {}).get("max_latency_ms")
    if ceiling is not None and (type(ceiling) not in (int, float) or ceiling <= 0):
        raise Refusal(Status.BAD_REQUEST, "The context's max_latency_ms must be a number above 0.")
    return ceiling
