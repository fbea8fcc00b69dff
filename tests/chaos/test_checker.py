"""Each of the checker's checks can fail, and fails alone."""

import pytest

from reach_contracts.answers import Result
from reach_contracts.status import Status
from tests.chaos.checker import check
from tests.chaos.load import Op


def judge(status="ok", keys=("task",), tool="pay", audited=True, finished=True, accepted=False, attempts=1):
    ending = Result.of(Status(status), task_id="task", trace_id="trace", data="receipt")
    op = Op("op", "call", tool, {}, [("trace", ending)], accepted, endings=[ending], finished=finished)
    log = [{"event": "effect", "op": "op", "tool": tool, "key": key, "receipt": "receipt"} for key in keys]
    audit = [{"trace_id": "trace", "status": status if audited else "accepted"}]
    return check([op], log, audit, {"task": {"state": "settled", "attempts": attempts, "dead_letter": False}})


@pytest.mark.parametrize(
    ("history", "broken"),
    [
        ({}, None),
        ({"keys": ["task", "task"], "tool": "lookup"}, None),
        ({"status": "outcome_unknown", "keys": []}, None),
        ({"keys": ["task", "task"]}, "run twice"),
        ({"status": "not_found", "keys": [], "accepted": True}, "lost"),
        ({"keys": []}, "ok without a run"),
        ({"status": "timeout"}, "ran despite its answer"),
        ({"audited": False}, "not audited"),
        ({"finished": False}, "left waiting"),
        ({"status": "outcome_unknown", "keys": [], "attempts": 0}, "unknown without a start"),
        ({"keys": ["one", "two"], "tool": "lookup", "accepted": True}, "unstable key"),
    ],
)
def test_the_checker_names_the_broken_promise(history, broken):
    assert list(judge(**history)) == ([broken] if broken else [])
