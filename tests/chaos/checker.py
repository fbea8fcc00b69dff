"""Judges a chaos run. It imports nothing of the product.

What ran is taken from the tools' own log alone, and what was promised from the answers that callers got.
"""

import json
from collections import Counter, defaultdict

SIDE_EFFECTS = ("pay", "refund")
NO_EFFECT = ("cancelled", "conflict")


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def check(ops, log, audit, tasks):
    """Each broken promise, with its cases. `audit` has every audit record, and `tasks` every task by id."""
    effects = defaultdict(list)
    for line in log:
        if line["event"] == "effect":
            effects[line["op"]].append(line)
    found = {
        "run twice": _run_twice(ops, effects),
        "lost": _lost(ops, tasks),
        "ok without a run": _ok_without_run(ops, effects),
        "ran despite its answer": _ran_despite_answer(ops, effects),
        "not audited": _not_audited(ops, audit),
        "left waiting": _left_waiting(ops, tasks),
        "unknown without a start": _unknown_without_start(ops, log, tasks),
        "unstable key": _unstable_key(ops, effects),
    }
    return {promise: listed for promise, cases in found.items() if (listed := list(cases))}


def _endings(ops):
    """A group is judged by the member that has the side effect."""
    for op in ops:
        for ending in op.endings:
            yield op, ending.members[0] if ending.members else ending


def _run_twice(ops, effects):
    confirmations = {op.name: op.confirmations for op in ops}
    for name, lines in effects.items():
        if lines[0]["tool"] in SIDE_EFFECTS and len(lines) > 1 + confirmations.get(name, 0):
            yield f"{name} ran {len(lines)} times"
    orders = Counter(line["order"] for lines in effects.values() for line in lines if "order" in line)
    yield from (f"order {order} was refunded {times} times" for order, times in orders.items() if times > 1)


def _lost(ops, tasks):
    for op, ending in _endings(ops):
        task = tasks.get(ending.task_id)
        was_refused = op.how == "gather" and ending.task_id is None and ending.status != "not_found"
        is_accounted_for = (
            ending.status in ("ok", "outcome_unknown")
            or (op.how == "cancel" and ending.status == "cancelled")
            or (task and task["dead_letter"])
            or (op.how == "gather" and task and task["attempts"] == 0 and ending.status == "overloaded")
        )
        if op.accepted and not was_refused and not (task and is_accounted_for):
            yield f"{op.name} was accepted, and ended as {ending.status}"


def _ok_without_run(ops, effects):
    for op, ending in _endings(ops):
        if ending.status == "ok" and ending.data not in [
            line["receipt"] for line in effects.get(op.name, ())
        ]:
            yield f"{op.name} got a receipt that its tool never wrote"


def _ran_despite_answer(ops, effects):
    for op, ending in _endings(ops):
        denies_effect = ending.status in NO_EFFECT or (
            ending.error and ending.error.next_action == "retry_later"
        )
        if op.tool in SIDE_EFFECTS and denies_effect and op.name in effects:
            yield f"{op.name} ran, and was answered {ending.status}"


def _not_audited(ops, audit):
    audited = {(record["trace_id"], record["status"]) for record in audit}
    for op in ops:
        for trace_id, answer in op.answers:
            if not {(trace_id, answer.status), (answer.trace_id, answer.status)} & audited:
                yield f"{op.name} was answered {answer.status} in trace {trace_id}"


def _left_waiting(ops, tasks):
    yield from (f"{op.name} ({op.how} {op.tool}) has no last word" for op in ops if not op.finished)
    yield from (
        f"task {name} is {task['state']}" for name, task in tasks.items() if task["state"] != "settled"
    )


def _unknown_without_start(ops, log, tasks):
    """A provider can die between its leave to start and its first line, so the ledger's count serves too."""
    began = {line["op"] for line in log}
    for op, ending in _endings(ops):
        was_allowed = op.name in began or tasks.get(ending.task_id, {}).get("attempts")
        if ending.status == "outcome_unknown" and not (op.tool in SIDE_EFFECTS and was_allowed):
            yield f"{op.name} ({op.tool}) ended as outcome_unknown"


def _unstable_key(ops, effects):
    for op in ops:
        keys = {line["key"] for line in effects.get(op.name, ())}
        if op.accepted and len(keys) > 1:
            yield f"{op.name} ran under {len(keys)} keys"
