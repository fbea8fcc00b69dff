from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_broker.importers.documents import DocumentError
from reach_broker.memory.attribution import WINDOW_MS, Asked, Attribution, Called
from reach_broker.memory.cases import read_cases
from reach_broker.memory.evaluation import Case, quality
from reach_broker.memory.lint import wording_gaps
from reach_broker.memory.outlook import outlook_of
from reach_broker.memory.summaries import summary_of
from reach_broker.memory.usage import CALLS, Hour
from reach_broker.memory.week import last_week, part_of_week, week_and_hour
from reach_contracts.capability import CapabilitySpec


def ask(at, query, offered, caller="ann", user=None, trace="asked"):
    return Asked(at, caller, user, None, None, trace, query, list(offered), True)


def call(at, path, status="ok", trace="called", **hashes):
    return Called(at, "ann", None, None, trace, path, status, [], hashes)


def replay(*events):
    attribution, lessons, repairs = Attribution(), [], []
    for event in events:
        if isinstance(event, Asked):
            attribution.asked(event)
        else:
            taught, repaired = attribution.called(event)
            lessons += [f"{each.query}{'+' if each.positive else '-'}{each.path}" for each in taught]
            repairs += [each.how for each in repaired]
    return lessons, repairs


@pytest.mark.parametrize(
    ("events", "lessons"),
    [
        ([ask(1, "q", "ab"), ask(2, "r", "ba"), call(3, "a"), call(4, "b")], ["q+a", "r+b"]),
        ([ask(1, "q", "ab"), ask(2, "r", "ab"), call(3, "b"), call(4, "b")], ["r+b"]),
        ([ask(1, "q", "ab", trace="t"), ask(2, "r", "ba"), call(3, "b", trace="t")], ["q+b"]),
        ([ask(1, "q", "ab"), call(2, "a"), call(3, "b")], ["q+a"]),
        ([ask(1, "q", "ab"), call(2, "a", "tool_error"), call(3, "b")], ["q+b", "q-a"]),
        ([ask(1, "q", "ab"), call(2, "a", "timeout"), call(3, "b")], ["q+b"]),
        ([ask(1, "q", "ab"), call(2, "a", "invalid_params"), call(3, "a")], ["q+a"]),
        ([ask(1, "q", "ab"), call(2, "c"), call(0, "a"), call(WINDOW_MS + 2, "a")], []),
        ([ask(1, "q", "a", caller="bob"), ask(1, "r", "a", user="cat"), call(2, "a")], []),
    ],
)
def test_which_discover_a_call_answers(events, lessons):
    assert replay(*events)[0] == lessons


@pytest.mark.parametrize(
    ("status", "then", "repairs"),
    [
        ("rate_limited", {"x": "1", "y": "1"}, [("retried", "rate_limited")]),
        ("tool_error", {"x": "2", "y": "1"}, [("fixed", "x", "tool_error")]),
        ("tool_error", {"x": "2", "y": "2"}, []),
    ],
)
def test_what_repaired_a_failure(status, then, repairs):
    assert replay(call(1, "a", status, x="1", y="1"), call(2, "a", **then))[1] == repairs


def hour(calls, **failures):
    return Hour(
        Counter({CALLS: calls} | {("failed", kind): n for kind, n in failures.items()}), {"ann", "bob"}
    )


@pytest.mark.parametrize(
    ("hours", "hints", "bad"),
    [
        ({9: hour(10, rate_limited=6), 40: hour(500)}, ["often rate-limited on Monday mornings"], [9]),
        ({9: hour(10, timeout=4), 40: hour(10, timeout=4)}, ["often times out"], []),
        ({9: hour(100, timeout=6), 40: hour(2, tool_error=2)}, [], []),
    ],
)
def test_hints_about_times(hours, hints, bad):
    outlook = outlook_of(hours, {})
    assert [hint.text for hint in outlook.hints] == hints
    assert [at for at in range(168) if outlook.is_bad(at, "cat")] == bad


@pytest.mark.parametrize(
    ("declared", "rule", "ending"),
    [
        ({"anyOf": [{"$ref": "#/$defs/Unit"}, {"type": "null"}]}, "anyOf", 'send one of ["c", "f"]'),
        ({"type": "integer"}, "type", "send an integer"),
        ({"type": "integer", "maximum": 7}, "maximum", "send a value within maximum 7"),
        ({"type": "string"}, "required", "left out; it is required"),
        (True, "type", "is often rejected"),
    ],
)
def test_hints_about_parameters(declared, rule, ending):
    schema = {"properties": {"x": declared}, "$defs": {"Unit": {"enum": ["c", "f"]}}}
    (hint,) = outlook_of({0: Hour(Counter({CALLS: 9, ("rejected", "x", rule): 3}))}, schema).hints
    assert hint.text.endswith(ending)


def test_weeks_follow_the_time_zone():
    at = int(datetime(2027, 1, 3, 23, 30, tzinfo=UTC).timestamp() * 1000)
    assert week_and_hour(at, ZoneInfo("UTC")) == ("2026-W53", 167)
    assert week_and_hour(at, ZoneInfo("Asia/Shanghai")) == ("2027-W01", 7)
    assert last_week(at, ZoneInfo("Asia/Shanghai")) == "2026-W53"
    assert [part_of_week(at) for at in (2, 7, 167)] == ["Sunday nights", "Monday mornings", "Sunday evenings"]


VALUES = st.recursive(
    st.none() | st.integers() | st.text('a 天\n\u2028"', max_size=300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a 天\n\u2028"', max_size=300), inner),
    max_leaves=9,
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(VALUES, VALUES, st.integers(1, 128))
def test_a_summary_is_one_short_line_that_reaches_the_outcome(params, result, name_length):
    summary = summary_of(f"d/{'n' * name_length}@1.0.0", "ok", params, result)
    assert len(summary) <= 200
    assert summary.splitlines() == [summary]
    assert ") -> " in summary


def test_metrics():
    found = quality([Case(query="q", gold=["a", "b"]), Case(query="r", gold="c")], [["x", "a", "b"], []], 2)
    assert (found.top_1, found.recall, round(found.ndcg, 3)) == (0, 0.25, 0.193)


@pytest.mark.parametrize(
    "text",
    [
        '\n{"query": "q", "gold": "a", "args": {}}\r\n\r\n',
        '[{"query": "q", "gold": [" a "]}]',
        "- query: q\n  expected: a",
    ],
)
def test_case_files(text):
    assert read_cases(text.encode("utf-8-sig")) == [Case(query="q", gold=["a"])]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no cases"),
        ('{"query": "q", "gold": "a"}\n{"query": "q"}', "line 2: gold"),
        ("q,a", "neither JSON Lines"),
    ],
)
def test_bad_case_files(text, cause):
    with pytest.raises(DocumentError, match=cause):
        read_cases(text.encode())


@pytest.mark.parametrize(
    ("description", "has_one"),
    [
        ("Use this tool when the user asks about rain.", True),
        ("查询天气。当用户询问是否下雨时使用。", True),
        ("Lists the users for a team.", False),
        ("查询天气。", False),
    ],
)
def test_a_when_to_use_sentence(description, has_one):
    spec = CapabilitySpec(
        domain="d", name="n", description=description, examples=["a", "b"], counter_examples=["c"]
    )
    assert (wording_gaps(spec) == []) == has_one


def test_an_erased_persons_discover_teaches_nothing():
    attribution = Attribution()
    attribution.asked(ask(1, "kept", "ab"))
    attribution.asked(ask(2, "erased", "ab")._replace(subject="cat"))
    attribution.forget("cat")
    assert [each.query for each in attribution.called(call(3, "a"))[0]] == ["kept"]
