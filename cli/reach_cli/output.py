"""Printing. Whatever passes through here stays text: no markup, no terminal control characters."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Control characters but for tab and newline, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_COLUMNS = 400


def plain(value: object) -> str:
    """Unsafe characters become JSON escapes, so JSON text keeps its meaning."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(value))


def as_json_text(data: Any, indent: int | None = None) -> str:
    """Takes pydantic models too, at any depth."""
    from pydantic_core import to_jsonable_python

    return plain(json.dumps(data, ensure_ascii=False, indent=indent, default=to_jsonable_python))


def print_json(data: Any) -> None:
    typer.echo(as_json_text(data, indent=2))


def report(data: Any, as_json: bool, sentence: str) -> None:
    """What a change did: the broker's answer as JSON, or a sentence."""
    if as_json:
        print_json(data)
    else:
        say(sentence)


def say(message: object) -> None:
    """A line on standard output."""
    typer.echo(plain(message))


def note(message: object) -> None:
    """A line on standard error, for what a pipe should not get."""
    typer.echo(plain(message), err=True)


def console() -> "Console":
    from rich.console import Console

    made = Console(markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _PIPE_COLUMNS
    return made


def cell(value: object, style: str = "") -> "Text":
    """One line of rich text. None shows as a dash, and lists and objects as JSON."""
    from rich.text import Text

    if isinstance(value, Text):
        return value
    shown = "-" if value is None else as_json_text(value) if isinstance(value, dict | list) else plain(value)
    return Text(re.sub(r"\s*[\n\t]\s*", " ", shown), style)


def status_cell(code: int, status: object) -> "Text":
    return cell(f"{code} {status}", "green" if code == 200 else "yellow" if code == 202 else "red")


def table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> "Table":
    """Ids are there to be copied, so a column that holds no spaces is the last to wrap, and none is cut."""
    from rich.table import Table

    made = Table(box=None, header_style="dim", pad_edge=False, show_header=any(columns))
    cells = [[cell(value) for value in row] for row in rows]
    for place, name in enumerate(columns):
        words = (word for row in cells for word in row[place].plain.split())
        made.add_column(name, overflow="fold", min_width=min(max(map(len, words), default=0), 48))
    for row in cells:
        made.add_row(*row)
    return made


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]], empty: str = "None.") -> None:
    made = table(columns, rows)
    if made.row_count:
        console().print(made, crop=False)
    else:
        note(empty)


def print_fields(fields: Mapping[str, object]) -> None:
    """One thing, a field a line. Fields that are None are left out."""
    print_table(["", ""], [(cell(name, "dim"), value) for name, value in fields.items() if value is not None])


def when(milliseconds: float | None) -> str | None:
    """A time of the broker's, in local time."""
    return (
        None if milliseconds is None else f"{datetime.fromtimestamp(milliseconds / 1000):%Y-%m-%d %H:%M:%S}"
    )
