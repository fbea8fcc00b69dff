"""`reach agent`: identities and their rights."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from reach_cli import arguments
from reach_cli.connect import control
from reach_cli.errors import CommandError
from reach_cli.groups import add_group
from reach_cli.output import AsJson, as_json_text, note, print_json, print_table, report, say

Name = Annotated[str, typer.Argument(help="The identity's name.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Capabilities that it may call.")]
Provide = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="What it may register and serve.")]
Approve = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Calls that it may approve.")]
Host = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Endpoint hosts that it may register.")]
Secret = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Secret names that it may refer to.")]
Subject = Annotated[
    list[str] | None,
    typer.Option(metavar="SUBJECT", help="An OIDC service token's subject that stands for it."),
]

TERMS = "Terms of each --allow in this command"
LISTS = ("provide", "approve", "hosts", "secrets", "oidc_subjects")
Answer = dict[str, Any]


def add_to(app: typer.Typer) -> None:
    commands: dict[str, Any] = {
        "add": _widening(
            "identity.add", _print_credentials, "Make an identity, and print its credentials once."
        ),
        "grant": _widening(
            "identity.grant", _print_identity, "Add rights. A glob given again gets new terms."
        ),
        "revoke": revoke,
        "rotate": rotate,
        "remove": remove,
        "list": list_identities,
    }
    add_group(app, "agent", "Access", "Add agents and providers, and say what each may do.", commands)


def _widening(method: str, show: Callable[[Answer, bool], None], summary: str) -> Callable[..., None]:
    """`add` and `grant` take the same options."""

    def command(
        name: Name,
        allow: Allow = None,
        provide: Provide = None,
        approve: Approve = None,
        params_schema: Annotated[
            str | None,
            typer.Option(metavar="JSON", rich_help_panel=TERMS, help="Parameters must match this schema."),
        ] = None,
        approval: Annotated[
            bool, typer.Option("--approval", rich_help_panel=TERMS, help="A person must approve every call.")
        ] = False,
        approval_if: Annotated[
            str | None,
            typer.Option(metavar="JSON", rich_help_panel=TERMS, help="...or those that match this schema."),
        ] = None,
        from_user: Annotated[
            list[str] | None,
            typer.Option(
                metavar="PARAM=CLAIM", rich_help_panel=TERMS, help="Fill it from the end user's token."
            ),
        ] = None,
        rate_limit: Annotated[str | None, typer.Option(metavar="RATE", help="Such as 10/s or 600/m.")] = None,
        host: Host = None,
        secret: Secret = None,
        oidc_subject: Subject = None,
        as_json: AsJson = False,
    ) -> None:
        terms = _terms(params_schema, approval, approval_if, from_user)
        if terms and not allow:
            raise CommandError("Terms such as --approval apply to a grant. Name one with --allow GLOB.")
        grants = [{"glob": glob, **terms} for glob in allow or ()]
        rights = _rights(grants, arguments.rate(rate_limit), provide, approve, host, secret, oidc_subject)
        if not rights and method == "identity.grant":
            raise CommandError("Say what to grant, such as --allow GLOB or --provide GLOB.")
        show(control(method, name=name, rights=rights), as_json)

    command.__doc__ = summary
    return command


def _terms(schema: str | None, always: bool, condition: str | None, from_user: list[str] | None) -> Answer:
    if always and condition is not None:
        raise CommandError("Give --approval or --approval-if, not both.")
    terms: Answer = {"approval": True} if always else {}
    if schema is not None:
        terms["params"] = arguments.json_object(schema, "--params-schema")
    if condition is not None:
        terms["approval"] = arguments.json_object(condition, "--approval-if")
    if from_user:
        terms["from_user"] = arguments.text_pairs(from_user, "--from-user")
    return terms


def _rights(allow: list[Any] | None, rate_limit: Answer | None, *lists: list[str] | None) -> Answer:
    rights = {"allow": allow, "rate_limit": rate_limit, **dict(zip(LISTS, lists, strict=True))}
    return {name: given for name, given in rights.items() if given}


def revoke(
    name: Name,
    allow: Allow = None,
    provide: Provide = None,
    approve: Approve = None,
    rate_limit: Annotated[bool, typer.Option("--rate-limit", help="Lift its rate limit.")] = False,
    host: Host = None,
    secret: Secret = None,
    oidc_subject: Subject = None,
    as_json: AsJson = False,
) -> None:
    """Take rights away. Each glob is spelt as it was granted."""
    rights = _rights(
        allow, {"calls": 1} if rate_limit else None, provide, approve, host, secret, oidc_subject
    )
    if not rights:
        raise CommandError(f"Say what to revoke, such as --allow GLOB. For all: reach agent remove {name}")
    _print_identity(control("identity.revoke", name=name, rights=rights), as_json)


def rotate(name: Name, as_json: AsJson = False) -> None:
    """Issue new credentials. The old ones stop working, and their connections close."""
    _print_credentials(control("identity.rotate", name=name), as_json)


def remove(name: Name, as_json: AsJson = False) -> None:
    """Delete an identity, and close its connections."""
    report(control("identity.remove", name=name), as_json, f"Removed {name}.")


def list_identities(as_json: AsJson = False) -> None:
    """List identities and their rights."""
    identities = control("identity.list")
    if as_json:
        print_json(identities)
    else:
        _print_rights(identities)


def _print_credentials(credentials: Answer, as_json: bool) -> None:
    if as_json:
        return print_json(credentials)
    note(f"The credentials of {credentials['name']} are shown only now. Give it the URL as REACH_URL.")
    for field in ("url", "token", "gateway"):
        if credentials.get(field):
            say(f"{field:<8} {credentials[field]}")
    return None


def _print_identity(identity: Answer, as_json: bool) -> None:
    if as_json:
        print_json(identity)
    else:
        _print_rights([identity])


def _print_rights(identities: list[Answer]) -> None:
    rows = []
    for identity in identities:
        held = [("allow", _grant_text(grant)) for grant in identity["allow"]]
        held += [(kind, ", ".join(identity[kind])) for kind in LISTS if identity[kind]]
        if limit := identity.get("rate_limit"):
            held.append(("rate limit", f"{limit['calls']}/{limit['per_ms'] / 1000:g}s"))
        first, *rest = held or [("-", "")]
        rows += [(identity["name"], identity["role"], *first), *(("", "", *right) for right in rest)]
    print_table(["name", "role", "right", "over"], rows)


def _grant_text(grant: Answer) -> str:
    # An empty schema matches everything, so as a condition for approval it is a term.
    terms = {name: term for name, term in grant.items() if term or (name == "approval" and term == {})}
    return f"{terms.pop('glob')} {as_json_text(terms) if terms else ''}".strip()
