"""Which capabilities an `invoke` means, and what each gets of its payload.

Only what the caller may call is looked at, so no answer here tells anyone what else exists.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from reach_broker import access
from reach_broker.directory.view import Capability, Kind, View
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.status import Status
from reach_gateway.callers import Caller

MOST_TOOLS = 32
Payload = dict[str, Any]


class Run(NamedTuple):
    target: str
    params: Payload

    @property
    def tool(self) -> str:
        return ids.path_of(self.target).partition("/")[2]


class UnknownName(Refusal):
    """Worth another look, once the view has caught up."""


class Router:
    def __init__(self, view: View) -> None:
        self._view = view
        self._by_domain: defaultdict[str, set[str]] = defaultdict(set)
        self._by_tag: defaultdict[str, set[str]] = defaultdict(set)
        self._by_name: defaultdict[str, set[str]] = defaultdict(set)
        view.listeners.append(self._changed)

    def _changed(self, kind: Kind, key: str) -> None:
        if kind == "capability" and (capability := self._view.capabilities.get(key)):
            domain, _, name = capability.path.partition("/")
            self._by_domain[domain].add(capability.path)
            self._by_name[name].add(capability.path)
            # Parsing every capability would slow each start.
            if '"agent":"' in capability.text and (tag := capability.parse().spec.tags.get("agent")):
                self._by_tag[tag].add(capability.path)

    def runs(self, caller: Caller, agent: str | None, payload: Payload) -> list[Run]:
        if agent and "/" in agent:
            return [self._by_id(caller, agent, payload)]
        tools, payload = _split(payload)
        if tools is not None:
            targets = list(dict.fromkeys(self._target(caller, agent, tool) for tool in tools))
        elif not agent:
            raise Refusal(Status.BAD_REQUEST, "Name an `agent`, or list tools in `payload.tools`.")
        elif offered := self._tools_of(caller, agent):
            targets = _chosen(agent, offered, payload)
        else:
            targets = [self._named(caller, agent)]
        return [Run(targets[0], payload)] if len(targets) == 1 else self._shared(caller, targets, payload)

    def _by_id(self, caller: Caller, target: str, payload: Payload) -> Run:
        if "tools" not in payload or "tools" in self._declared(caller, target):
            return Run(target, payload)
        tools, payload = _split(payload)
        run = Run(target, payload)
        if tools is not None and {target, ids.path_of(target), run.tool}.isdisjoint(tools):
            raise Refusal(Status.BAD_REQUEST, "`payload.tools` leaves out the capability that was named.")
        return run

    def _target(self, caller: Caller, agent: str | None, tool: str) -> str:
        if not agent:
            return tool if "/" in tool else self._named(caller, tool)
        name, pinned, version = tool.partition("@")
        path = f"{agent}/{ids.stable_name(name.removeprefix(f'{agent}/'))}"
        if not self._visible(caller, [path]):
            own = self._tools_of(caller, agent) or self._visible(caller, self._by_name.get(agent, ()))
            matches = [each.path for each in own if name in (each.path, each.path.partition("/")[2])]
            path = matches[0] if len(matches) == 1 else path
        return path + pinned + version

    def _named(self, caller: Caller, wanted: str) -> str:
        """A capability by its name alone."""
        name, pinned, version = wanted.partition("@")
        found = self._visible(caller, self._by_name.get(ids.stable_name(name), ()))
        if len(found) > 1:
            raise Refusal(
                Status.BAD_REQUEST, f"Several capabilities have that name. Use one id: {_list(found)}."
            )
        if not found:
            status = Status.NOT_FOUND if access.grants_for(caller.identity, f"{name}/*") else Status.DENIED
            message = f"'{caller.identity.name}' may call no agent or tool named {wanted}. Try `discover`."
            raise UnknownName(status, message)
        return found[0].path + pinned + version

    def _tools_of(self, caller: Caller, agent: str) -> list[Capability]:
        if in_domain := self._visible(caller, self._by_domain.get(agent, ())):
            return in_domain
        tagged = self._visible(caller, self._by_tag.get(agent, ()))
        return [each for each in tagged if each.spec.tags.get("agent") == agent]

    def _visible(self, caller: Caller, paths: Iterable[str]) -> list[Capability]:
        """Of each, the highest version in service that the caller may call."""
        found = []
        for path in sorted(paths):
            for each in self._view.versions.get(path, ()):
                if each.in_service and access.may_call(caller.identity, each, caller.scopes):
                    found.append(each)
                    break
        return found

    def _declared(self, caller: Caller, target: str) -> set[str]:
        return {n for each in self._visible(caller, [ids.path_of(target)]) for n in each.input.property_names}

    def _shared(self, caller: Caller, targets: list[str], payload: Payload) -> list[Run]:
        declared = [self._declared(caller, target) for target in targets]
        known = set().union(*declared)
        runs = [Run(each, _share(payload, own, known)) for each, own in zip(targets, declared, strict=True)]
        if len({run.tool for run in runs}) < len(runs):
            raise Refusal(Status.BAD_REQUEST, "Results are keyed by tool name, so list each name once.")
        return runs


def _split(payload: Payload) -> tuple[list[str] | None, Payload]:
    if "tools" not in payload:
        return None, payload
    rest = dict(payload)
    tools = rest.pop("tools")
    is_list = isinstance(tools, list) and 0 < len(tools) <= MOST_TOOLS
    if tools is not None and not (is_list and all(isinstance(t, str) and 0 < len(t) <= 300 for t in tools)):
        raise Refusal(Status.BAD_REQUEST, f"`payload.tools` is a list of 1 to {MOST_TOOLS} tool names.")
    return tools, rest


def _share(payload: Payload, own: Iterable[str], known: set[str]) -> Payload:
    """A tool is spared the fields that are only other tools'. One that none declares goes to all."""
    others = known.difference(own)
    return {name: value for name, value in payload.items() if name not in others}


def _chosen(agent: str, offered: list[Capability], payload: Payload) -> list[str]:
    """With no list, the tools that the payload fits. A side effect is never chosen among several."""
    if len(offered) == 1:
        return [offered[0].path]
    if len(offered) <= MOST_TOOLS:
        known = {name for each in offered for name in each.input.property_names}
        shares = {each: _share(payload, each.input.property_names, known) for each in offered}
        fitting = [
            each for each in offered if not each.input.problems(each.input.with_defaults(shares[each]))
        ]
        harmless = all(each.spec.idempotent for each in fitting)
        # A tool that needs nothing fits any payload, also one that was meant for another and is wrong.
        all_used = known.intersection(payload) <= {name for each in fitting for name in shares[each]}
        if fitting and all_used and (harmless or (len(fitting) == 1 and known.intersection(payload))):
            return [each.path for each in fitting]
    raise Refusal(
        Status.BAD_REQUEST, f"Say which tools of {agent} to run in `payload.tools`. It has: {_list(offered)}."
    )


def _list(capabilities: list[Capability]) -> str:
    more = f" and {len(capabilities) - 20:,} more" if len(capabilities) > 20 else ""
    return ", ".join(each.path for each in capabilities[:20]) + more
