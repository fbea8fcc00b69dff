"""`reach dashboard`: a fresh log-in link."""

import os
from typing import Annotated

import typer

from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_json, say
from reach_cli.stack import local_stack, login_link


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Observe")(dashboard)


def dashboard(
    launch: Annotated[bool, typer.Option("--open", help="Open it in the browser too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a short-lived link that logs you in to the dashboard."""
    from reach_broker.insight.login import LINK_SECONDS

    link = login_link(local_stack()) or _link_of_deployment()
    if as_json:
        print_json({"url": link, "valid_seconds": LINK_SECONDS})
    else:
        say(link)
    if launch:
        typer.launch(link)


def _link_of_deployment() -> str:
    from reach_broker.insight.login import Logins
    from reach_gateway.settings import GatewaySettings

    if not os.environ.get("REACH_SECRET"):
        raise CommandError(
            "No gateway is running here. Run `reach up`, or run this where the gateway's settings are set."
        )
    settings = GatewaySettings.load()
    assert isinstance(settings, GatewaySettings)
    return Logins(settings).link(settings.operator_address)
