"""Audit records as traces. No I/O."""

from collections import defaultdict
from collections.abc import Iterable

from reach_broker.mongo import Document

_SHOWN = (
    *("id", "stage", "caller", "capability", "provider", "method", "status", "status_code", "elapsed_ms"),
    *("task_id", "retry_count", "route", "fallback_for", "replayed", "approved_by", "rejected", "user"),
)


def _start(record: Document) -> float:
    return float(record["at"] - record["elapsed_ms"])


def _without_receipts(records: list[Document]) -> list[Document]:
    """A task's 202 says nothing more once the task has settled."""
    settled = {each.get("task_id") for each in records if each["status_code"] != 202}
    return [each for each in records if each["status_code"] != 202 or each.get("task_id") not in settled]


def waterfall(records: list[Document]) -> Document:
    """Spans in reading order, each under its parent. Times are milliseconds since the first began."""
    records = sorted(_without_receipts(records), key=_start)
    began = _start(records[0])
    owners: dict[str | None, Document] = {}
    for record in records:
        if "span" in record:
            owners.setdefault(record["span"], record)
    children, roots = defaultdict(list), []
    for record in records:
        if parent := owners.get(record.get("parent_span")):
            children[parent["id"]].append(record)
        else:
            roots.append(record)
    spans: dict[str, Document] = {}
    # Callers choose `parent_span`, so records may form a ring that no root leads to.
    todo: list[tuple[Document, Document | None]] = [(each, None) for each in reversed(roots + records)]
    while todo:
        record, above = todo.pop()
        if record["id"] not in spans:
            span = spans[record["id"]] = _span(record, above, began)
            todo += [(child, span) for child in reversed(children[record["id"]])]
    return {
        "started_at": round(began),
        "duration_ms": round(max(each["at"] for each in records) - began, 1),
        "spans": list(spans.values()),
    }


def _span(record: Document, above: Document | None, began: float) -> Document:
    start = round(_start(record) - began, 1)
    span = {name: record.get(name) for name in _SHOWN} | {
        "depth": above["depth"] + 1 if above else 0,
        "start_ms": start,
        "handoff": above is not None and record["capability"] in (above["route"] or ()),
        "attempts": [
            {"start_ms": start + offset, "elapsed_ms": duration, "status": status}
            for offset, duration, status in record.get("attempts", ())
        ],
    }
    return span | {"notes": _notes(span)}


def _notes(span: Document) -> list[str]:
    notes = {
        "handoff": span["handoff"],
        f"{(span['retry_count'] or 0) + 1} attempts": span["retry_count"],
        f"fallback for {span['fallback_for']}": span["fallback_for"],
        f"approved by {span['approved_by']}": span["approved_by"],
        f"rejected {', '.join(span['rejected'] or ())}": span["rejected"],
        "replayed": span["replayed"],
        "not finished": span["status_code"] == 202,
    }
    return [note for note, applies in notes.items() if applies]


def summaries(records: Iterable[Document]) -> list[Document]:
    """One line for each trace, in the order of their first records."""
    traces = defaultdict(list)
    for record in records:
        traces[record["trace_id"]].append(record)
    return [_summary(trace_id, _without_receipts(found)) for trace_id, found in traces.items() if trace_id]


def _summary(trace_id: str, records: list[Document]) -> Document:
    first = min(records, key=lambda each: (len(each.get("chain", ())), _start(each)))
    began = min(map(_start, records))
    return {name: first.get(name) for name in ("caller", "capability", "method", "status", "status_code")} | {
        "trace_id": trace_id,
        "started_at": round(began),
        "duration_ms": round(max(each["at"] for each in records) - began, 1),
        "calls": len(records),
        "retries": sum(each.get("retry_count", 0) for each in records),
        "failures": sum(each["status_code"] >= 400 for each in records),
    }
