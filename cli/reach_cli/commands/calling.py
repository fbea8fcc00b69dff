"""`reach discover`, `propose`, `call`, `submit` and `stream`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli import arguments
from reach_cli.connect import ActAs, caller, run
from reach_cli.output import (
    AsJson,
    as_json_text,
    note,
    print_fields,
    print_json,
    print_table,
    say,
    status_cell,
)
from reach_cli.results import note_outcome, print_result, progress_text

if TYPE_CHECKING:
    from agent_reach import Candidates, Progress, Proposal, Result
    from agent_reach.agent import CallOptions

Capability = Annotated[str, typer.Argument(help="domain/name, with an optional @version.")]
Params = Annotated[
    list[str] | None,
    typer.Argument(
        help="name=value pairs, a JSON object, @FILE, or - for standard input.", show_default=False
    ),
]
Context = Annotated[str | None, typer.Option(metavar="JSON", help="Free-form context: an object, or @FILE.")]
Timeout = Annotated[str | None, typer.Option(metavar="TIME", help="The deadline, such as 30s or 2h.")]
Key = Annotated[
    str | None,
    typer.Option("--key", "--idempotency-key", help="Calls with one key share one run and result."),
]
Session = Annotated[str | None, typer.Option(metavar="ID", help="The session that this belongs to.")]
UserToken = Annotated[
    str | None, typer.Option(envvar="REACH_USER_TOKEN", metavar="JWT", help="An end user's OIDC token.")
]

DESCRIPTION_CHARS = 100
VERDICTS = {
    "no_good_match": "Nothing fits this request well.",
    "close_call": "The first two are a close call.",
}


def add_to(app: typer.Typer) -> None:
    for command in (discover, propose, call, submit, stream):
        app.command(rich_help_panel="Call")(command)


def discover(
    query: Annotated[list[str], typer.Argument(help="A request in plain language, or a name.")],
    domain: Annotated[list[str] | None, typer.Option(help="Search only this domain. Repeatable.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Require this tag.")] = None,
    top_k: Annotated[int, typer.Option("--top-k", "-k", min=1, max=100, help="The most to show.")] = 5,
    context: Context = None,
    timeout: Timeout = "30s",
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Find the capabilities that best fit a request."""
    options: dict[str, Any] = {
        "domain_filter": domain or None,
        "tags": arguments.text_pairs(tag, "--tag") or None,
        "context": _context(context),
        "timeout_ms": arguments.duration_ms(timeout, "--timeout"),
    }

    async def ask() -> "Candidates":
        async with caller(act_as) as agent:
            return await agent.discover(" ".join(query), top_k=top_k, **options)

    found = run(ask())
    if as_json:
        return print_json({"candidates": found, "verdict": found.verdict, "trace_id": found.trace_id})
    rows = [
        (f"{each.score:.2f}", each.capability_id, each.health, _brief(each.description)) for each in found
    ]
    print_table(
        ["score", "capability", "health", "description"], rows, "No capability that you may call fits."
    )
    if found and found.verdict in VERDICTS:
        note(VERDICTS[found.verdict])
    return None


def propose(
    capability: Capability,
    params: Params = None,
    context: Context = None,
    user_token: UserToken = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Have a call checked without running it. Exits with 1 if it would be refused."""
    values, extra = arguments.parameters(params), _context(context)

    async def ask() -> "Proposal":
        async with caller(act_as) as agent:
            return await agent.bind(user_token=user_token).propose(capability, values, extra)

    proposal = run(ask())
    if as_json:
        print_json(proposal)
    else:
        print_fields(
            {
                "status": status_cell(proposal.status_code, proposal.status),
                "capability": proposal.capability_id,
                "problem": proposal.error and proposal.error.message,
                "parameters": proposal.params,
                "suggested": proposal.suggested_params,
                "health": proposal.health,
                "estimated ms": proposal.estimated_ms,
                "approval": "needed" if proposal.needs_approval else None,
                "hints": " ".join([*proposal.hints, *(proposal.warnings or ())]) or None,
            }
        )
    if proposal.error:
        raise typer.Exit(1)


def call(
    capability: Capability,
    params: Params = None,
    timeout: Timeout = None,
    key: Key = None,
    context: Context = None,
    session: Session = None,
    user_token: UserToken = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Run a call and print its result. Exits with 1 if it fails."""
    values, options = arguments.parameters(params), _options(timeout, key, context)

    async def ask() -> "Result":
        async with caller(act_as) as agent:
            bound = agent.bind(session_id=session, user_token=user_token)
            return await bound.call(capability, values, on_progress=_note_progress, **options)

    print_result(run(ask()), as_json)


def submit(
    capability: Capability,
    params: Params = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start then: 2030-01-31T09:00, or 10m from now.")
    ] = None,
    timeout: Timeout = None,
    key: Key = None,
    context: Context = None,
    session: Session = None,
    user_token: UserToken = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Hand a call over as a task, and print the task's id."""
    values, options = arguments.parameters(params), _options(timeout, key, context)
    due = arguments.moment_ms(at, "--at", ahead=True)

    async def ask() -> "Result":
        from agent_reach import ReachError

        async with caller(act_as) as agent:
            bound = agent.bind(session_id=session, user_token=user_token)
            try:
                task = await bound.submit(capability, values, run_at=due and due / 1000, **options)
            except ReachError as refusal:
                return refusal.result
            assert task.receipt
            return task.receipt

    receipt = run(ask())
    if as_json or receipt.error:
        print_result(receipt, as_json)
    else:
        say(receipt.task_id)
        note_outcome(receipt)


def stream(
    capability: Capability,
    params: Params = None,
    timeout: Timeout = None,
    key: Key = None,
    context: Context = None,
    session: Session = None,
    user_token: UserToken = None,
    act_as: ActAs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each chunk as a line of JSON.")] = False,
) -> None:
    """Run a call and print each chunk on a line as it arrives."""
    values, options = arguments.parameters(params), _options(timeout, key, context)

    async def read() -> None:
        async with caller(act_as) as agent:
            bound = agent.bind(session_id=session, user_token=user_token)
            chunks = bound.stream(capability, values, on_progress=_note_progress, **options)
            async for chunk in chunks:
                say(chunk if isinstance(chunk, str) and not as_json else as_json_text(chunk))
            if chunks.result and not as_json:
                note_outcome(chunks.result)

    run(read())


def _context(given: str | None) -> dict[str, Any] | None:
    return None if given is None else arguments.json_object(given, "--context")


def _options(timeout: str | None, key: str | None, context: str | None) -> "CallOptions":
    timeout_ms = arguments.duration_ms(timeout, "--timeout")
    return {"timeout_ms": timeout_ms, "idempotency_key": key, "context": _context(context)}


def _note_progress(progress: "Progress") -> None:
    note(progress_text(progress))


def _brief(description: str) -> str:
    return description if len(description) <= DESCRIPTION_CHARS else f"{description[:DESCRIPTION_CHARS]}…"
