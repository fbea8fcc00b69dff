"""What a capability's past says about its next call. No I/O.

Hints are put together from counts, the schema's own words and fixed phrases, so they can hold no value.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

from pydantic import BaseModel

from reach_broker.memory.summaries import shortened
from reach_broker.memory.usage import CALLS, SLOW, UNAVAILABLE, Fact, Hour, Hours, of_kind, total
from reach_broker.memory.week import part_of_week
from reach_broker.schemas.formats import EXAMPLES
from reach_contracts.capability import JsonSchema

ENOUGH = 3
REJECTED_SHARE = 0.1
OFTEN_SHARE = 0.25
USUALLY_SHARE = 0.5
ENOUGH_FOR_RANKING = 5
_TROUBLES: dict[Fact, str] = {
    ("failed", "rate_limited"): "often rate-limited",
    ("failed", "timeout"): "often times out",
    ("failed", "network_error"): "often unreachable",
    ("failed", "circuit_open"): "often held back after failing",
    ("failed", "no_provider"): "often offline",
    ("failed", "invalid_output"): "often returns a malformed result",
    ("failed", "tool_error"): "often fails",
    ("failed", "outcome_unknown"): "often ends with an unknown outcome",
    SLOW: "often slow",
}


class Hint(BaseModel):
    text: str
    parameter: str | None = None
    """The hint is not for callers from whom this is hidden."""
    mentions: str | None = None
    """Nor for those who may not call this."""


class Outlook(BaseModel):
    hints: list[Hint] = []
    bad_hours: list[tuple[int, str | None]] = []
    """Hours of the week in which most calls fail. Where only one identity has seen that, it is named, and
    the hour is bad for it alone: nobody can lower a tool for others by making their own calls fail."""

    def is_bad(self, hour: int, caller: str) -> bool:
        return (hour, None) in self.bad_hours or (hour, caller) in self.bad_hours


def outlook_of(hours: Hours, schema: JsonSchema) -> Outlook:
    facts = total(hours.values())
    hints = [*_parameter_hints(facts, schema), *_trouble_hints(hours, facts), *_replacement_hints(facts)]
    bad_hours = [
        (at, None if len(hour.witnesses) > 1 else min(hour.witnesses))
        for at, hour in sorted(hours.items())
        if sum(hour.facts["failed", status] for status in UNAVAILABLE)
        >= max(ENOUGH_FOR_RANKING, USUALLY_SHARE * hour.facts[CALLS])
    ]
    return Outlook(hints=hints, bad_hours=bad_hours)


def busiest_part(hours: Hours, fact: Fact) -> tuple[str, Counter[Fact]]:
    """The part of the week in which something happened most, and all that happened then."""
    parts: defaultdict[str, list[Hour]] = defaultdict(list)
    for at, hour in sorted(hours.items()):
        parts[part_of_week(at)].append(hour)
    return max(((name, total(part)) for name, part in parts.items()), key=lambda pair: pair[1][fact])


def repair_text(how: Fact) -> str:
    if how[0] == "fixed":
        return f"correcting `{how[1]}`"
    return "calling again later" if how[0] == "retried" else f"calling {how[2]} instead"


def repairs_in(facts: Counter[Fact]) -> Iterator[tuple[str, Fact, int]]:
    """Each repair with the status that it followed, and its count, the commonest first."""
    for how, count in of_kind(facts):
        if how[0] == "fixed":
            yield "tool_error" if how[2] == "tool_error" else "invalid_params", how, count
        elif how[0] in ("retried", "replaced"):
            yield how[1], how, count


def _parameter_hints(facts: Counter[Fact], schema: JsonSchema) -> Iterator[Hint]:
    least, told = max(ENOUGH, REJECTED_SHARE * facts[CALLS]), set()
    # A parameter that the tool itself refuses shows only when changing it alone makes the call succeed.
    for (name, rule), count in (*of_kind(facts, "rejected"), *of_kind(facts, "fixed")):
        if count >= least and name not in told:
            told.add(name)
            text = f"`{name}` is often {'left out; it is required' if rule == 'required' else 'rejected'}"
            if wanted := _wanted(schema, name, rule):
                text += f"; {wanted} succeeds" if facts["fixed", name, rule] else f"; send {wanted}"
            elif rule == "tool_error":
                text += " by the tool itself; another value succeeds"
            yield Hint(text=shortened(text, 200), parameter=name)


def _wanted(schema: JsonSchema, name: str, rule: str) -> str | None:
    declared = schema.get("properties", {}).get(name)
    if not isinstance(declared, dict) or rule in ("required", "tool_error"):
        return None
    # An optional or named type keeps its rules one step away.
    for branch in (*declared.get("anyOf", ()), declared):
        if isinstance(branch, dict) and branch.get("type") != "null":
            named = schema.get("$defs", {}).get(branch.get("$ref", "").removeprefix("#/$defs/"))
            declared = (named if isinstance(named, dict) else {}) | branch | declared
    if declared.get("format") in EXAMPLES:
        return EXAMPLES[declared["format"]]
    if "enum" in declared:
        return f"one of {json.dumps(declared['enum'], ensure_ascii=False)}"
    if rule == "pattern" and rule in declared:
        return f"text matching {declared[rule]}"
    if rule == "type" and isinstance(kind := declared.get(rule), str):
        return f"{'an' if kind[0] in 'aio' else 'a'} {kind}"
    return f"a value within {rule} {declared[rule]}" if isinstance(declared.get(rule), int | float) else None


def _trouble_hints(hours: Hours, facts: Counter[Fact]) -> Iterator[Hint]:
    for fact in sorted((each for each in _TROUBLES if facts[each] >= ENOUGH), key=lambda each: -facts[each]):
        when, then = busiest_part(hours, fact)
        otherwise = facts - then
        text = _TROUBLES[fact]
        if not (_is_often(otherwise, fact) and _is_often(facts, fact)):
            if not _is_often(then, fact):
                continue
            text += f" on {when}"
        if facts["retried", fact[-1]] >= ENOUGH:
            text += "; calling again later succeeds"
        yield Hint(text=text)


def _is_often(facts: Counter[Fact], fact: Fact) -> bool:
    return facts[fact] >= max(ENOUGH, OFTEN_SHARE * facts[CALLS])


def _replacement_hints(facts: Counter[Fact]) -> Iterator[Hint]:
    others: Counter[str] = Counter()
    for (_, other), count in of_kind(facts, "replaced"):
        others[other] += count
    for other, count in others.most_common(2):
        if count >= ENOUGH:
            yield Hint(text=f"when it fails, {other} succeeds", mentions=other)
