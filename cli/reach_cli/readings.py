"""Durations and findings, as `top`, `trace` and `doctor` print them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from reach_cli.output import cell

if TYPE_CHECKING:
    from rich.text import Text

_STYLES = {"critical": "bold red", "warning": "bold yellow", "notice": "bold"}


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    for unit, size in (("h", 3_600_000), ("min", 60_000), ("s", 1_000)):
        if ms >= size:
            return f"{ms / size:.1f} {unit}"
    return f"{ms:.0f} ms"


def findings_text(findings: Iterable[Mapping[str, Any]]) -> list["Text"]:
    return [
        line
        for each in findings
        for line in (
            cell(f"{each['severity']}: {each['message']}", _STYLES[each["severity"]]),
            cell(f"  {each['fix']}"),
        )
    ]
