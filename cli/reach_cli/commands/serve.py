"""`reach serve`."""

from typing import Annotated

import typer


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(serve)


def serve(
    target: Annotated[str, typer.Argument(help="A module or file, and its Provider: app:provider, app.py.")],
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a Python file changes. `dev` may change contracts.")
    ] = False,
) -> None:
    """Serve a provider's capabilities, as $REACH_URL or else as the local `dev` identity."""
    from reach_cli import serving

    if reload:
        serving.serve_and_reload(target)
    else:
        serving.serve(target)
