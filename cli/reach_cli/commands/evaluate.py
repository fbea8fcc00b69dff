"""`reach eval`, `reach evals` and `reach lint`: how well capabilities can be found."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli.connect import ActAs, caller, control, operator, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, note, print_fields, print_json, print_table, say, when

if TYPE_CHECKING:
    from reach_broker.memory.evaluation import Case, Quality

LONG_WAIT_MS = 900_000
SetName = Annotated[str, typer.Argument(help="The set's name.")]
evals = typer.Typer(help="Evaluation sets that the broker runs on a schedule.", no_args_is_help=True)


def add_to(app: typer.Typer) -> None:
    app.command("eval", rich_help_panel="Registry")(evaluate)
    app.add_typer(evals, name="evals", rich_help_panel="Registry")
    app.command(rich_help_panel="Registry")(lint)


def evaluate(
    cases: Annotated[Path, typer.Argument(help='JSON Lines of {"query": ..., "gold": [names or ids]}.')],
    k: Annotated[int, typer.Option("-k", "--top-k", min=1, max=100, help="The k of recall@k and nDCG.")] = 5,
    domain: Annotated[list[str] | None, typer.Option(help="Search only this domain. Repeatable.")] = None,
    min_top1: Annotated[float, typer.Option(min=0, max=1, help="Exit with 1 under this top-1.")] = 0,
    min_recall: Annotated[float, typer.Option(min=0, max=1, help="Exit with 1 under this recall.")] = 0,
    save: Annotated[str | None, typer.Option(metavar="NAME", help="Also run it on a schedule.")] = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Measure Discover on labelled queries."""
    from reach_broker.importers.documents import DocumentError
    from reach_broker.memory.cases import read_cases

    try:
        read = read_cases(cases.read_bytes())
    except DocumentError as error:
        raise CommandError(f"{cases}: {error}") from None
    if save:
        identity = act_as or run(_own_name())
        control(
            "eval.save",
            name=save,
            cases=read,
            identity=identity,
            k=k,
            domain_filter=domain,
            min_recall=min_recall,
        )
    found = run(_run_stored(save) if save else _measure(read, k, domain, act_as))
    _print_quality(found, as_json)
    for name, value, least in (("Top-1", found.top_1, min_top1), (f"Recall@{k}", found.recall, min_recall)):
        if value < least:
            raise CommandError(f"{name} is {value:.3f}, under the threshold of {least:g}.")


async def _own_name() -> str:
    async with caller() as agent:
        return agent.connection.identity


async def _measure(cases: "list[Case]", k: int, domains: list[str] | None, act_as: str | None) -> "Quality":
    from reach_broker.memory.evaluation import measure

    async with caller(act_as) as agent:
        return await measure(
            cases,
            k,
            lambda query: agent.discover(query, top_k=k, domain_filter=domains, context={"learn": False}),
        )


async def _run_stored(name: str) -> "Quality":
    from reach_broker.memory.evaluation import Quality

    async with operator() as agent:
        return Quality.model_validate((await agent.ask("eval.run", {"name": name}, LONG_WAIT_MS)).unwrap())


def _print_quality(found: "Quality", as_json: bool) -> None:
    if as_json:
        return print_json(found)
    figures = {"top-1": found.top_1, f"recall@{found.k}": found.recall, f"nDCG@{found.k}": found.ndcg}
    print_fields({"cases": found.cases} | {name: f"{value:.3f}" for name, value in figures.items()})
    rows = [(each.expected, each.got, each.count) for each in found.confused]
    return print_table(["expected", "came first instead", "times"], rows, empty="Nothing was confused.")


@evals.command("list")
def list_sets(as_json: AsJson = False) -> None:
    """Show the stored sets, with their last results."""
    sets = control("eval.list")
    if as_json:
        return print_json(sets)

    def row(each: dict[str, Any]) -> list[object]:
        last = each["last"] or {}
        figures = (last.get("top_1"), last.get("recall"), each["best_recall"])
        shown = (None if figure is None else f"{figure:.3f}" for figure in figures)
        return [each["name"], each["identity"], each["cases"], *shown, when(last.get("at"))]

    columns = ["name", "runs as", "cases", "top-1", "recall", "best recall", "last run"]
    return print_table(columns, map(row, sets), empty="None. Store one with `reach eval CASES --save NAME`.")


@evals.command("run")
def run_set(name: SetName, as_json: AsJson = False) -> None:
    """Run a stored set now."""
    _print_quality(run(_run_stored(name)), as_json)


@evals.command("remove")
def remove_set(name: SetName) -> None:
    """Stop running a set, and close its alert."""
    control("eval.remove", name=name)
    say(f"Removed {name}.")


def lint(
    glob: Annotated[str, typer.Argument(help="Which capabilities, such as 'life.info/*'.")] = "*",
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """List capabilities that are hard to find or to tell apart. Exits with 1 if there are any."""

    async def ask() -> Any:
        async with caller(act_as) as agent:
            return (await agent.ask("lint", {"glob": glob}, LONG_WAIT_MS)).unwrap()

    findings = run(ask())
    if as_json:
        print_json(findings)
    else:
        rows = [(f["capability"], "; ".join(f["needs"]), ", ".join(f["collides_with"])) for f in findings]
        print_table(["capability", "needs", "collides with"], rows, empty="Nothing to mend.")
    if findings:
        note(f"Capabilities to mend: {len(findings):,}.")
        raise typer.Exit(1)
