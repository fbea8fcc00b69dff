import csv
import io
import math
import re
from collections import Counter
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_broker.directory.view import Mark, Presence, View
from reach_broker.insight import findings
from reach_broker.insight.backlog import Waiting
from reach_broker.insight.latency import bin_of, percentile
from reach_broker.insight.queues import calls_in
from reach_broker.insight.traces import waterfall
from reach_broker.policy.health import HealthBook
from reach_contracts.status import Status
from reach_gateway.dashboard.export import audit_as_csv

quick = settings(max_examples=40, derandomize=True, deadline=None)


@quick
@given(st.lists(st.floats(0, 1e8), min_size=1), st.sampled_from([0.5, 0.95]))
def test_a_percentile_is_close_to_the_exact_one(durations, share):
    exact = sorted(durations)[math.ceil(share * len(durations)) - 1]
    counts = Counter(str(bin_of(each)) for each in durations)
    assert abs(percentile(counts, share) - exact) <= 0.052 * exact + 0.11


def record(name, parent, **more):
    ended = {"at": 100, "elapsed_ms": 10, "status_code": 200, "capability": "a/b"}
    return {"id": name, "span": name, "parent_span": parent, **ended, **more}


@quick
@given(st.lists(st.integers(0, 8), min_size=1, max_size=8))
def test_every_record_shows_once_whatever_parents_callers_claim(parents):
    records = [record(str(place), str(parent)) for place, parent in enumerate(parents)]
    assert sorted(span["id"] for span in waterfall(records)["spans"]) == [each["id"] for each in records]


def test_a_receipt_shows_only_until_its_task_settles():
    receipt = record("receipt", None, task_id="t", status_code=202)
    assert waterfall([receipt])["spans"][0]["notes"] == ["not finished"]
    assert [span["id"] for span in waterfall([receipt, record("end", None, task_id="t")])["spans"]] == ["end"]


@pytest.mark.parametrize(
    ("messages", "size", "calls"), [(2, 30_000, 200), (5, 100, 5), (1, 4_000_000, 1), (3, None, 3)]
)
def test_frames_are_counted_as_calls(messages, size, calls):
    assert calls_in(messages, size, 300) == calls


def test_waiting_tasks_are_explained():
    view, due = View(), {"ops/report@1.0.0": Waiting(214, 0)}

    def said(now):
        return [each["message"] for each in findings.about_tasks(due, view, now)]

    assert said(0) == ["214 tasks waiting, no provider for ops/report"]
    presence = Presence(identity="ops", inbox="q", capabilities=list(due))
    view.apply(1, "provider", "ops:1", presence.model_dump_json(), None, "active")
    assert said(1_000) == []
    assert said(60_000) == ["214 tasks waiting, ops/report is behind"]
    view.pauses["ops/*"] = Mark(by="operator", at=0)
    assert said(0) == ["214 tasks waiting, ops/report is paused"]

    health = HealthBook()
    for _ in range(10):
        assert list(findings.about_breakers(health, view, 0)) == []
        health.observe("ops/report@1.0.0", False, None, 0)
    assert [each["kind"] for each in findings.about_breakers(health, view, 0)] == ["circuit_open"]


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a;=1", "a\n=1", 'a;"=1', "\r=1"]
)
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_exported_cell_is_a_formula(text, delimiter):
    exported = audit_as_csv([{"at": 0, "session_id": text}]).decode("utf-8-sig")
    cells = [cell for row in csv.reader(io.StringIO(exported), delimiter=delimiter) for cell in row]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)


def test_the_page_offers_every_status():
    script = (files("reach_gateway.dashboard") / "static/pages/statuses.js").read_text()
    assert re.findall(r'"([a-z_]+)"', script) == list(Status)
