"""Groups of commands whose bare name lists things: `reach tasks` is `reach tasks list`."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperGroup


class _ListsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] != "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def add_group(
    app: typer.Typer, name: str, panel: str, summary: str, commands: dict[str, Callable[..., None]]
) -> None:
    group = typer.Typer(cls=_ListsByDefault, help=summary)
    for command, function in commands.items():
        group.command(command)(function)
    app.add_typer(group, name=name, rich_help_panel=panel)
