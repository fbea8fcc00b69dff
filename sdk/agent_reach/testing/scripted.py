"""A `ReachAgent` that needs no broker."""

from typing import Any, Self, cast

from agent_reach.agent import ReachAgent
from agent_reach.connection import Connection
from agent_reach.testing.broker import ScriptedBroker
from reach_contracts import ids
from reach_contracts.answers import Candidate, Discovery, Verdict
from reach_contracts.capability import CapabilitySpec
from reach_contracts.requests import Call, Execute, Gather, Request
from reach_contracts.status import Status


class ScriptedAgent(ReachAgent):
    """Answers as it is told to, and records what it is asked. An unscripted call is an `AssertionError`."""

    def __init__(self, *, default_timeout_ms: int | None = None) -> None:
        super().__init__(default_timeout_ms=default_timeout_ms)
        self._broker = ScriptedBroker()
        self._connections.append(cast(Connection, self._broker))

    async def close(self) -> None:
        """There is nothing to close."""

    def answer(self, capability: str, *answers: Any) -> Self:
        """Calls to a capability, or a glob of them, get these answers in turn. The last one repeats.

        An answer is the data to return, a `Status`, a whole `Result`, or a sync function that takes the
        call's parameters by name and returns one of those.
        """
        self._broker.capabilities.add(capability, answers)
        return self

    def answer_method(self, method: str, *answers: Any) -> Self:
        """The same as `answer`, for a control method such as `session.recall`."""
        self._broker.methods.add(method, answers)
        return self

    def offer(
        self, *found: str | Candidate | CapabilitySpec, verdict: Verdict = "clear", status: Status = Status.OK
    ) -> Self:
        """What Discover finds from now on, best first: ids, candidates, or `*provider.capabilities`."""
        candidates = [_candidate(each) for each in found]
        self._broker.found = Discovery.of(
            status, candidates=candidates, verdict=verdict if found else "no_good_match"
        )
        return self

    @property
    def requests(self) -> list[Request]:
        """Everything that was sent, in order."""
        return self._broker.requests

    @property
    def calls(self) -> list[Call]:
        """The calls and tasks among the requests, with each member of a group."""
        made: list[Call] = []
        for request in self.requests:
            if isinstance(request, Execute | Gather):
                made += request.calls if isinstance(request, Gather) else [request]
        return made


def _candidate(given: str | Candidate | CapabilitySpec) -> Candidate:
    if isinstance(given, Candidate):
        return given
    if isinstance(given, str):
        name = ids.path_of(given).partition("/")[2]
        return Candidate(capability_id=given, name=name, description="", input_schema={"type": "object"})
    return Candidate(capability_id=given.id, **given.model_dump(include=set(Candidate.model_fields)))
