"""Which Discover a call answers, and which call repaired a failure. No I/O.

A call does not name the Discover that led to it. It is put down to the likeliest recent one of the same
identity and end user that offered the capability: the higher it ranked there, and the fewer Discovers came
between, the likelier. A shared trace settles it. Each Discover teaches once.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

WINDOW_MS = 10 * 60_000
_ASKED_BY_ONE = 32
_MOST_REMEMBERED = 5_000
# How much less likely a call is to repeat one that already answered its Discover.
_REPEAT = 8
# An outage says nothing about whether a tool suits a request. These may.
_UNSUITED = ("tool_error", "invalid_params", "invalid_output", "outcome_unknown")


class Asked(NamedTuple):
    at: int
    caller: str
    user: str | None
    subject: str | None
    session_id: str | None
    trace_id: str
    query: str
    offered: list[str]
    fits: bool
    """Whether the first candidate was a good match."""


class Called(NamedTuple):
    at: int
    """When it began."""
    caller: str
    user: str | None
    session_id: str | None
    trace_id: str | None
    path: str
    status: str
    rejected: list[str]
    hashes: dict[str, str]
    """Of the parameters, by name."""


class Taught(NamedTuple):
    learner: str
    path: str
    query: str
    positive: bool
    missed: bool
    """Whether Discover had failed to put it clearly first."""
    user: str | None
    subject: str | None


class Repair(NamedTuple):
    path: str
    how: tuple[str, ...]
    """`("fixed", parameter, rule)`, `("retried", status)` or `("replaced", status, other path)`."""


@dataclass(slots=True)
class _Open:
    asked: Asked
    failures: dict[str, str] = field(default_factory=dict)
    answer: str | None = None


class Attribution:
    def __init__(self) -> None:
        self._asked: dict[tuple[str, str | None], deque[_Open]] = {}
        self._failed: dict[tuple[str, str | None, str], Called] = {}

    def asked(self, asked: Asked) -> None:
        asker = asked.caller, asked.user
        self._asked[asker] = recent = self._asked.pop(asker, None) or deque(maxlen=_ASKED_BY_ONE)
        recent.append(_Open(asked))
        if len(self._asked) > _MOST_REMEMBERED:
            del self._asked[next(iter(self._asked))]

    def expire(self, now: int) -> None:
        oldest = now - 2 * WINDOW_MS
        self._asked = {key: each for key, each in self._asked.items() if each[-1].asked.at > oldest}
        self._failed = {key: call for key, call in self._failed.items() if call.at > oldest}

    def forget(self, person: str) -> None:
        for recent in self._asked.values():
            for each in [each for each in recent if person in (each.asked.user, each.asked.subject)]:
                recent.remove(each)
        self._asked = {key: recent for key, recent in self._asked.items() if recent}
        self._failed = {key: call for key, call in self._failed.items() if call.user != person}

    def called(self, call: Called) -> tuple[list[Taught], list[Repair]]:
        found, key = self._likeliest(call), (call.caller, call.user, call.path)
        failed = self._failed.pop(key, None)
        if call.status != "ok":
            self._failed[key] = call
            if len(self._failed) > _MOST_REMEMBERED:
                del self._failed[next(iter(self._failed))]
            if found:
                found.failures[call.path] = call.status
            return [], []
        repairs = _repairs(failed, call) if failed and 0 <= call.at - failed.at <= WINDOW_MS else []
        if found is None or found.answer:
            return [], repairs
        found.answer, asked = call.path, found.asked
        missed = not asked.fits or asked.offered[0] != call.path
        taught = [Taught(call.caller, call.path, asked.query, True, missed, asked.user, asked.subject)]
        for path, status in found.failures.items():
            if path != call.path:
                repairs.append(Repair(path, ("replaced", status, call.path)))
                if status in _UNSUITED:
                    taught.append(taught[0]._replace(path=path, positive=False, missed=False))
        return taught, repairs

    def _likeliest(self, call: Called) -> _Open | None:
        before = [
            each
            for each in reversed(self._asked.get((call.caller, call.user), ()))
            if 0 <= call.at - each.asked.at <= WINDOW_MS
            and (each.asked.session_id == call.session_id or None in (each.asked.session_id, call.session_id))
        ]

        def doubt(age: int) -> tuple[bool, float]:
            each = before[age]
            rank = _REPEAT if each.answer else (1 + each.asked.offered.index(call.path)) ** 2
            return each.asked.trace_id != call.trace_id, rank * (1 + age) / (1 + 3 * bool(each.failures))

        ages = [
            age
            for age, each in enumerate(before)
            if call.path in each.asked.offered and each.answer in (None, call.path)
        ]
        return before[min(ages, key=doubt)] if ages else None


def _repairs(failed: Called, call: Called) -> list[Repair]:
    if failed.rejected:
        return [Repair(call.path, ("fixed", *each.rsplit(":", 1))) for each in failed.rejected]
    changed = [
        name for name in failed.hashes | call.hashes if failed.hashes.get(name) != call.hashes.get(name)
    ]
    if not changed and failed.status != "invalid_params":
        return [Repair(call.path, ("retried", failed.status))]
    if len(changed) == 1 and failed.status in ("tool_error", "invalid_params"):
        return [Repair(call.path, ("fixed", changed[0], failed.status))]
    return []
