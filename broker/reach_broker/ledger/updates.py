"""Changes to many records as few statements. MongoDB spends more on a statement than on a record. No I/O."""

from typing import Any

from pymongo import UpdateMany

from reach_broker.ledger.record import DEFAULTS
from reach_broker.mongo import Document

# Larger values go singly, which keeps a statement for a whole batch under MongoDB's 16 MiB.
SHARED_CHARS = 4_096
SHARED_ITEMS = 8


def updates_for(changed: dict[str, Document]) -> list[tuple[UpdateMany, list[str]]]:
    """Each statement with the ids that it covers. It matches a record only at the revision before."""
    alike: dict[Any, dict[str, Document]] = {}
    for task_id, values in changed.items():
        stored = {name: value for name, value in values.items() if value != DEFAULTS.get(name)}
        stored.pop("id", None)
        shape = task_id if _goes_singly(stored) else (values["revision"], *values, None, *stored)
        alike.setdefault(shape, {})[task_id] = stored
    return [(_statement(rows, changed[next(iter(rows))]), list(rows)) for rows in alike.values()]


def _goes_singly(stored: Document) -> bool:
    """A business key may be refused, and MongoDB then names only the statement."""
    return (
        "business_key" in stored
        or "params" in stored
        or len(stored.get("result", "")) + len(stored.get("progress", "")) > SHARED_CHARS
        or any(len(value) > SHARED_ITEMS for value in stored.values() if type(value) is list)
    )


def _statement(rows: dict[str, Document], values: Document) -> UpdateMany:
    task_ids, first = list(rows), next(iter(rows.values()))
    which = {"_id": task_ids[0] if len(rows) == 1 else {"$in": task_ids}, "revision": values["revision"] - 1}
    cleared = values.keys() - first.keys() - {"id"}
    columns = {name: [row[name] for row in rows.values()] for name in first}
    varying = {name: column for name, column in columns.items() if column.count(first[name]) < len(rows)}
    if not varying:
        return UpdateMany(which, {"$set": first, "$unset": dict.fromkeys(cleared, "")}, hint="_id_")
    # `$literal`, or a user's text that begins with `$` would be read as an expression.
    place = {"$indexOfArray": [{"$literal": task_ids}, "$_id"]}
    fields: Document = {
        name: {"$arrayElemAt": [{"$literal": varying[name]}, place]}
        if name in varying
        else {"$literal": value}
        for name, value in first.items()
    }
    return UpdateMany(which, [{"$set": fields | dict.fromkeys(cleared, "$$REMOVE")}], hint="_id_")
