"""Discover and Propose on a running stack, beside the stock recipes: `python -m benchmarks.ranking`."""

import argparse
import asyncio
from collections import Counter
from collections.abc import Sequence
from itertools import count

from agent_reach import ReachAgent, Status
from benchmarks.ranking_data import Tool, catalogs, evaluate, heading, load_cases, load_rows, row
from benchmarks.ranking_stack import identity, operator_url, register
from benchmarks.ranking_stock import stock_rankers
from reach_broker.memory.evaluation import Case, Quality, measure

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
    return await measure(cases, 5, agent.discover)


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


def stock_cells(tools: Sequence[Tool], case_sets: dict[str, list[Case]]) -> dict[str, list[Quality]]:
    rankers = stock_rankers(tools).values()
    return {label: [evaluate(ranker, cases) for ranker in rankers] for label, cases in case_sets.items()}


async def run(url: str, with_stock: bool) -> None:
    heading("top-1 / recall@5", *(STOCK if with_stock else ()), "Agent-Reach", "target")
    async with ReachAgent(url) as operator:
        # A domain's name is searched too, so these say nothing.
        domains, ids = dict(zip(catalogs(), map("d{}".format, count()), strict=False)), {}
        for name, (tools, case_sets) in catalogs().items():
            ids[name] = await register(operator, domains[name], tools)
            stock = await asyncio.to_thread(stock_cells, tools, case_sets) if with_stock else {}
            async with identity(operator, name, f"{domains[name]}/*") as agent:
                for label, cases in case_sets.items():
                    report(label, stock.get(label, ()), await discovered(agent, cases))
                if name == "metatool":
                    await teach(agent, load_cases(name, "history"), ids[name])
                    report(LEARNED, [""] * len(stock.get(name, ())), await discovered(agent, case_sets[name]))
        async with identity(operator, "half", f"{domains['metatool']}/*") as agent:
            await print_half_learned(agent, ids["metatool"])
        await print_repairs(operator, ids["sealtools"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-stock", action="store_true", help="skip the stock recipes, which are slow")
    arguments = parser.parse_args()
    with operator_url() as url:
        asyncio.run(run(url, not arguments.no_stock))


if __name__ == "__main__":
    main()
