"""What one batch of an import changes in the registry and in its source. No I/O.

- A tool that has not changed keeps its id and its state, so importing again changes nothing.
- A changed tool gets the next minor version, unless its file gives one.
- No import enables what is disabled, and no older version outlives a change in the rules for calling it.
"""

from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from reach_broker import access, registry
from reach_broker.directory.view import Capability, Change, View
from reach_broker.importers.agent_file import AgentBinding
from reach_broker.importers.mcp_tools import McpBinding
from reach_broker.importers.openapi import SAFE_METHODS, Binding
from reach_broker.importers.tools import Tool, explain
from reach_broker.schemas import contract_differences
from reach_broker.sources import rights
from reach_broker.sources.model import Imported, Kind, PutSource, Source, StoredSource
from reach_contracts import ids
from reach_contracts.capability import UNVERSIONED, CapabilitySpec, Lifecycle, Registration
from reach_contracts.control import Register, Skipped
from reach_contracts.identity import Identity
from reach_contracts.status import Status

_CALL_RULES = {
    "approval",
    "audit_safe",
    "dedupe_on",
    "guards",
    "idempotent",
    "rate_limit",
    "requires_user",
    "sensitive",
}
_BINDINGS: dict[Kind, type[BaseModel]] = {
    "agent": AgentBinding,
    "openapi": Binding,
    "mcp": McpBinding,
    "local": McpBinding,
}


class Offered(NamedTuple):
    spec: CapabilitySpec
    binding: dict[str, Any]


def read_tool(tool: Tool, source: Source) -> Offered | Skipped:
    """Everything that can be checked without the registry."""
    fields = {field: value for field, value in tool.items() if field != "binding"}
    own = {"domain": source.domain, "source": source.identity, "auth": source.options.auth.type}
    spec = registry.read_spec(fields | own)
    if isinstance(spec, Skipped):
        return spec
    try:
        binding = _BINDINGS[source.kind].model_validate(tool.get("binding"))
    except ValidationError as error:
        return Skipped(name=spec.name, status=Status.BAD_REQUEST, reason=f"binding: {explain(error)}")
    if isinstance(binding, Binding) and binding.server not in (None, *source.other_servers):
        return Skipped(name=spec.name, status=Status.DENIED, reason="its server is not one of the source's")
    return Offered(spec, binding.model_dump(mode="json", exclude_defaults=True))


def source_identity(view: View, source: Source, now: int) -> Identity:
    """It has no token, and keeps whatever an operator has allowed it to call."""
    known = view.identities.get(source.identity) or Identity(name=source.identity, created_at=now)
    provide = list(dict.fromkeys([*known.rights.provide, f"{source.domain}/*"]))
    return known.model_copy(update={"rights": known.rights.model_copy(update={"provide": provide})})


class Plan:
    def __init__(self, view: View, before: StoredSource, registrant: Identity, put: PutSource, now: int):
        self._view = view
        self._before = before
        self._listed = set(before.listed)
        self._registrant = registrant
        self._put = put
        self._now = now
        self._identity = source_identity(view, put.source, now)
        self._bindings = dict(before.bindings)
        self._revised: dict[str, Registration] = {}
        self._ousted: list[Change] = []
        self.outcome = Imported(source=put.source.identity)

    def decide(self, tools: list[Offered | Skipped]) -> tuple[list[Change], StoredSource]:
        self._register([self._versioned(tool) for tool in tools])
        listed = [*self._put.earlier, *self.outcome.registered, *self.outcome.kept]
        listed = [each for each in dict.fromkeys(listed) if each in self._bindings]
        if self._put.is_last:
            self._phase_out(listed)
        else:
            listed = list(dict.fromkeys([*self._before.listed, *listed]))
        changes = [Change("capability", key, value) for key, value in self._revised.items()]
        if self._identity != self._view.identities.get(self._identity.name):
            changes.insert(0, Change("identity", self._identity.name, self._identity))
        after = StoredSource(
            source=self._put.source,
            registrant=self._registrant.name,
            bindings=self._bindings,
            listed=listed,
            is_founded=self._before.is_founded or self._put.is_last,
            revision=self._before.revision,
        )
        return [*self._ousted, *changes], after

    def _versions(self, spec: CapabilitySpec) -> list[Capability]:
        return self._view.versions.get(ids.path_of(spec.id), [])

    def _versioned(self, tool: Offered | Skipped) -> Offered | Skipped:
        if isinstance(tool, Skipped):
            return tool
        spec, versions = tool.spec, self._versions(tool.spec)
        if spec.version is None:
            version = UNVERSIONED
            if versions:
                current = next((each for each in versions if each.id in self._listed), versions[0])
                same = (each for each in (current, versions[0]) if self._is_same(each, tool))
                major, minor, _ = versions[0].version.split(".", 2)
                version = next((each.version for each in same), f"{major}.{int(minor) + 1}.0")
            # Not `model_copy`, which would keep the cached id.
            fields = {field: getattr(spec, field) for field in spec.model_fields_set}
            spec = CapabilitySpec.model_validate(fields | {"version": version})
        if not rights.may_offer(self._registrant, spec.id):
            reason = (
                f"'{self._registrant.name}' may not provide {spec.id}. An operator can allow it: "
                f"`reach agent grant {self._registrant.name} --provide '{spec.domain}/*'`."
            )
            return Skipped(name=spec.name, status=Status.DENIED, reason=reason)
        return Offered(spec, tool.binding)

    def _is_same(self, known: Capability, tool: Offered) -> bool:
        old, new = known.parse().spec, tool.spec
        return (
            self._bindings.get(known.id, tool.binding) == tool.binding
            and old.idempotent == new.idempotent
            and not contract_differences(old.input_schema, new.input_schema)
            and not contract_differences(old.output_schema or {}, new.output_schema or {})
        )

    def _starts_disabled(self, tool: Offered) -> bool:
        versions = self._versions(tool.spec)
        if any(
            each.state == "disabled" or (each.state == "retired" and each.id in self._listed)
            for each in versions
            if each.id in self._listed or each is versions[0]
        ):
            return True
        return self._is_newly_unsafe(tool, versions[0] if versions else None)

    def _is_newly_unsafe(self, tool: Offered, previous: Capability | None) -> bool:
        """By the HTTP method, since an override may call any operation idempotent."""
        is_later_import = self._put.source.kind == "openapi" and self._before.is_founded
        if not is_later_import or tool.binding["method"] in SAFE_METHODS:
            return False
        if previous is None:
            return True
        if binding := self._before.bindings.get(previous.id):
            return binding["method"] in SAFE_METHODS
        # A retired version's method is forgotten. If it was idempotent, it may have been safe.
        return previous.parse().spec.idempotent

    def _register(self, tools: list[Offered | Skipped]) -> None:
        view, outcome = self._view, self.outcome
        offered = {tool.spec.id: tool for tool in tools if isinstance(tool, Offered)}
        fresh = [each for each in offered if each not in view.capabilities]
        disabled = [each for each in fresh if self._starts_disabled(offered[each])]
        specs = [tool.spec if isinstance(tool, Offered) else tool for tool in tools]
        request = Register(capabilities=[], disabled=disabled)
        changes, registered = registry.register(view, self._identity, request, specs, self._now)
        self._ousted = [change for change in changes if change.kind != "capability"]
        self._revised = {key: value for _, key, value in changes if isinstance(value, Registration)}
        outcome.registered, outcome.skipped = registered.registered, registered.skipped
        for each in outcome.registered:
            known = view.capabilities.get(each)
            self._bindings[each] = offered[each].binding
            if known and each not in self._listed and known.state in ("deprecated", "retired"):
                if self._is_newly_unsafe(offered[each], known):
                    disabled.append(each)
                self._set_state(each, "disabled" if each in disabled else "active")
            if each in self._revised:
                (outcome.changed if self._versions(offered[each].spec) else outcome.new).append(each)
            if each in disabled or (known and known.state == "disabled"):
                outcome.disabled.append(each)
        domain = self._put.source.domain
        skipped = {f"{domain}/{ids.stable_name(each.name)}" for each in outcome.skipped}
        outcome.kept = [each for each in self._before.listed if ids.path_of(each) in skipped]

    def _registration(self, capability_id: str) -> Registration:
        return self._revised.get(capability_id) or self._view.capabilities[capability_id].parse()

    def _set_state(self, capability_id: str, state: Lifecycle) -> None:
        self._revised[capability_id] = registry.revised(
            self._registration(capability_id), self._now, state=state
        )

    def _phase_out(self, listed: list[str]) -> None:
        """What the import no longer names: an older version is deprecated, and anything else retired."""
        successors = {ids.path_of(each): each for each in listed}
        for each in sorted(self._bindings.keys() - set(listed)):
            known, successor = self._view.capabilities.get(each), successors.get(ids.path_of(each))
            if known is None or not access.may_provide(self._view, self._identity, each):
                del self._bindings[each]
            elif successor is None or self._is_way_around(each, successor):
                del self._bindings[each]
                if known.in_service:
                    self._set_state(each, "retired")
                    self.outcome.retired.append(each)
            elif known.state == "active" and each in self._listed:
                self._set_state(each, "deprecated")
                self.outcome.deprecated.append(each)

    def _is_way_around(self, older: str, successor: str) -> bool:
        if self._rules(successor) != self._rules(older):
            return True
        if self._put.source.kind != "openapi":
            return False
        old, new = (Binding.model_validate(self._bindings[each]) for each in (older, successor))
        newly_omitted = set(new.omitted).difference(old.omitted)
        return bool(newly_omitted) or old.sends_any(self._put.source.options.omit_parameters)

    def _rules(self, capability_id: str) -> dict[str, Any]:
        return self._registration(capability_id).spec.model_dump(include=_CALL_RULES)
