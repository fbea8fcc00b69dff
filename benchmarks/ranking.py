"""Discover and Propose on a running stack, beside the stock recipes: `python -m benchmarks.ranking`."""

import argparse
import asyncio
import multiprocessing
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor

from agent_reach import ReachAgent, Status
from benchmarks.ranking_data import catalogs, evaluate, heading, load_cases, load_rows, row
from benchmarks.ranking_stack import identity, own_stack, register
from benchmarks.ranking_stock import stock_rankers
from reach_broker.memory.evaluation import Case, Quality, labels, quality

LEARNED = "metatool, after learning from history"
TARGETS = {
    "metatool": (0.58, 0.81),
    LEARNED: (0.75, 0.92),
    "bfcl_live": (0.74, 0.93),
    "acebench_zh": (0.94, 0.99),
    "sealtools": (0.95, 0.99),
}
STOCK = ("BM25", "MiniLM", "fusion")
_AT_ONCE = 32


async def discovered(agent: ReachAgent, cases: Sequence[Case]) -> Quality:
    queries, found = list({case.query for case in cases}), {}
    for start in range(0, len(queries), _AT_ONCE):
        batch = queries[start : start + _AT_ONCE]
        found |= zip(batch, await asyncio.gather(*map(agent.discover, batch)), strict=True)
    return quality(cases, [labels(case, found[case.query]) for case in cases], 5)


def report(label: str, stock: Sequence[object], ours: Quality) -> None:
    target = ""
    if label in TARGETS:
        top_1, recall = TARGETS[label]
        is_met = ours.top_1 >= top_1 and ours.recall >= recall
        target = f"{top_1} / {recall}, {'met' if is_met else 'missed'}"
    row(label, *stock, ours, target)


async def teach(agent: ReachAgent, history: Sequence[Case], ids: dict[str, str]) -> None:
    for start in range(0, len(history), _AT_ONCE):
        cases = history[start : start + _AT_ONCE]
        await asyncio.gather(*(agent.feedback(case.query, ids[case.gold[0]]) for case in cases))


async def print_half_learned(agent: ReachAgent, ids: dict[str, str]) -> None:
    """Whether tools that have history bury those that have none."""
    half, cases = set(list(ids)[::2]), load_cases("metatool")
    sides = {
        "those with it": [case for case in cases if case.gold[0] in half],
        "those without": [case for case in cases if case.gold[0] not in half],
    }
    before = [await discovered(agent, side) for side in sides.values()]
    await teach(agent, [case for case in load_cases("metatool", "history") if case.gold[0] in half], ids)
    heading("metatool, history for half the tools", "before", "after")
    for (label, side), untaught in zip(sides.items(), before, strict=True):
        row(label, untaught, await discovered(agent, side))


async def print_repairs(agent: ReachAgent, ids: dict[str, str]) -> None:
    counts: Counter[tuple[bool, str]] = Counter()
    for case in (each for each in load_rows("sealtools") if "args" in each):
        capability, valid = ids[case["gold"][0]], case["args_valid"]
        proposal = await agent.propose(capability, case["args"])
        counts[valid, "all"] += 1
        counts[valid, "rejected"] += proposal.status is Status.INVALID_PARAMS
        if proposal.suggested_params is not None:
            again = await agent.propose(capability, proposal.suggested_params)
            counts[valid, "repaired"] += again.status is not Status.INVALID_PARAMS
    heading("sealtools gold args", "all", "rejected by Propose", "repaired")
    for label, valid in (("invalid", False), ("valid", True)):
        row(label, *(counts[valid, column] for column in ("all", "rejected", "repaired")))


def stock_cells(name: str) -> dict[str, list[Quality]]:
    import torch

    # The stack has the other cores.
    torch.set_num_threads(1)
    tools, case_sets = catalogs()[name]
    rankers = stock_rankers(tools, [case.query for cases in case_sets.values() for case in cases]).values()
    return {label: [evaluate(ranker, cases) for ranker in rankers] for label, cases in case_sets.items()}


async def run(url: str, names: Sequence[str], stock: Mapping[str, Future[dict[str, list[Quality]]]]) -> None:
    heading("top-1 / recall@5", *(STOCK if stock else ()), "Agent-Reach", "target")
    # A domain's name is searched too, so these say nothing.
    domains, ids = {name: f"d{at}" for at, name in enumerate(catalogs())}, {}
    async with ReachAgent(url, default_timeout_ms=60_000) as operator:
        for name in names:
            tools, case_sets = catalogs()[name]
            ids[name] = await register(operator, domains[name], tools)
            async with identity(operator, name, f"{domains[name]}/*") as agent:
                for label, cases in case_sets.items():
                    ours = await discovered(agent, cases)
                    report(label, (await asyncio.wrap_future(stock[name]))[label] if stock else (), ours)
                if name == "metatool":
                    await teach(agent, load_cases(name, "history"), ids[name])
                    report(LEARNED, [""] * len(stock and STOCK), await discovered(agent, case_sets[name]))
        if "sealtools" in ids:
            await print_repairs(operator, ids["sealtools"])
        if "metatool" in ids:
            async with identity(operator, "half", f"{domains['metatool']}/*") as agent:
                await print_half_learned(agent, ids["metatool"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-stock", action="store_true", help="skip the stock recipes, which are slow")
    parser.add_argument("--only", nargs="+", choices=catalogs(), default=list(catalogs()), help="catalogs")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        stock = {name: other.submit(stock_cells, name) for name in arguments.only if not arguments.no_stock}
        with own_stack() as (_, url):
            asyncio.run(run(url, arguments.only, stock))


if __name__ == "__main__":
    main()
