"""`reach capabilities`: what is registered, and each version's lifecycle."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from reach_cli.arguments import Limit
from reach_cli.connect import ActAs, caller, control_as, listed
from reach_cli.errors import CommandError
from reach_cli.groups import add_group
from reach_cli.output import AsJson, print_json, print_table, report, when

Target = Annotated[str, typer.Argument(help="domain/name for every version, or with @2, @2.1 or @2.1.0.")]


def add_to(app: typer.Typer) -> None:
    commands: dict[str, Any] = {
        "list": list_capabilities,
        "history": history,
        "pin": pin,
        "unpin": unpin,
        "deprecate": _setting("deprecated", "Keep versions working, but prefer others."),
        "retire": _setting("retired", "Take versions out of service. Calls get 410."),
        "disable": _setting("disabled", "Take versions out of service until an operator enables them."),
        "enable": _setting("active", "Put deprecated, retired or disabled versions back into service."),
    }
    add_group(
        app, "capabilities", "Registry", "List capabilities; pin, deprecate or retire versions.", commands
    )


def list_capabilities(
    glob: Annotated[str, typer.Argument(help="Such as 'life.info/*'.")] = "*",
    limit: Limit = 10_000,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """List the versions that you may call or own. With --json, their schemas too."""
    found = listed(caller(act_as), "capability.list", "capability_id", limit, glob=glob)
    if as_json:
        return print_json(found)
    rows = [
        (
            each["capability_id"],
            ", ".join([each["state"], *(mark for mark in ("pinned", "paused") if each[mark])]),
            each["health"],
            each["replicas"],
            each.get("owner"),
        )
        for each in found
    ]
    return print_table(["capability", "state", "health", "replicas", "owner"], rows, "No capabilities.")


def history(capability: Target, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Show every revision, oldest first."""
    revisions = control_as(act_as, "capability.history", capability=capability)
    if as_json:
        return print_json(revisions)
    rows = []
    latest: dict[str, dict[str, Any]] = {}
    for each in revisions:
        now = each["spec"] | {"state": each["state"], "owner": each.get("owner")}
        version = now.get("version") or "1.0.0"
        before = latest.get(version, now)
        changed = sorted(name for name in now | before if now.get(name) != before.get(name))
        rows.append(
            (version, each["revision"], when(each["revised_at"]), each["state"], ", ".join(changed) or None)
        )
        latest[version] = now
    return print_table(["version", "revision", "time", "state", "changed"], rows)


def pin(
    capability: Annotated[str, typer.Argument(help="domain/name@version.")],
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Send calls that name no version to this one, while it has a provider."""
    if "@" not in capability:
        raise CommandError(f"Name the version to pin, such as {capability}@1.0.0.")
    pinned = control_as(act_as, "capability.pin", capability=capability)
    report({"pinned": pinned}, as_json, f"Pinned {pinned}.")


def unpin(capability: Target, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Send calls that name no version to the highest one again."""
    path = capability.partition("@")[0]
    control_as(act_as, "capability.pin", capability=path)
    report({"pinned": None}, as_json, f"{path} is not pinned.")


def _setting(state: str, summary: str) -> Callable[..., None]:
    def command(capability: Target, act_as: ActAs = None, as_json: AsJson = False) -> None:
        changed = control_as(act_as, "capability.set_state", capability=capability, state=state)
        report({"state": state, "capabilities": changed}, as_json, f"Now {state}: {', '.join(changed)}")

    command.__doc__ = summary
    return command
