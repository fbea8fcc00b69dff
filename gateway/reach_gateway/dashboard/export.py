"""Audit records as a spreadsheet in which every cell is text or a plain number."""

import csv
import io
import re
from datetime import UTC, datetime
from typing import Any

COLUMNS = (
    *("stage", "caller", "capability", "method", "target", "status", "status_code", "severity"),
    *("elapsed_ms", "retry_count", "provider", "user", "subject", "session_id", "trace_id", "task_id"),
)
# Where a spreadsheet would begin a formula: at the start of the cell, or, in a locale that splits on
# semicolons or tabs and so ignores our quotes, at the start of any piece.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def as_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _FORMULA.sub(r"\1'", _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", value))


def audit_as_csv(records: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["time", *COLUMNS])
    for record in records:
        time = datetime.fromtimestamp(record["at"] / 1000, UTC).isoformat(timespec="milliseconds")
        writer.writerow([time, *(as_cell(record.get(name)) for name in COLUMNS)])
    # Without the byte order mark, Excel does not read it as UTF-8.
    return text.getvalue().encode("utf-8-sig")
