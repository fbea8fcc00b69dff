"""Discover's time end to end, beside a stock embedding: `python -m benchmarks.ranking_latency`."""

import argparse
import statistics
import time
from collections.abc import Sequence

from agent_reach import ReachAgent
from agent_reach.background import run_loop
from benchmarks.ranking_data import documents, heading, load_cases, load_tools, row
from benchmarks.ranking_speed import grown, print_stock_times
from benchmarks.ranking_stack import identity, operator_url, register


async def median_ms(agent: ReachAgent, queries: Sequence[str]) -> float:
    times_ms = []
    for query in queries:
        began = time.perf_counter()
        await agent.discover(query)
        times_ms.append((time.perf_counter() - began) * 1000)
    return statistics.median(times_ms)


async def run(url: str, size: int, queries: Sequence[str]) -> None:
    tools = load_tools("sealtools")
    few = size // 100
    async with ReachAgent(url) as operator, identity(operator, "wide", "*") as wide:
        await register(operator, "few", tools[:few])
        await register(operator, "rest", tools[few:])
        base_ms = await median_ms(wide, queries)
        row(f"Discover over {len(tools):,} tools", f"p50 {base_ms:.2f} ms")
        filler = [
            {"name": f"{each.name}_{at}", "description": each.description, "input_schema": each.input_schema}
            for at, each in enumerate(grown(documents(tools), size))
        ]
        await register(operator, "filler", filler)
        async with identity(operator, "narrow", "few/*") as narrow:
            for label, agent in (("", wide), (", grants for 1%", narrow)):
                taken_ms = await median_ms(agent, queries)
                row(
                    f"over {size:,} tools{label}",
                    f"p50 {taken_ms:.2f} ms, {taken_ms / base_ms:.2f} times that",
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=40_000, help="the size of the large catalog")
    size = parser.parse_args().tools
    queries = [case.query for case in load_cases("sealtools")]
    heading("work", "cost")
    with operator_url() as url:
        run_loop(run(url, size, queries))
    print_stock_times(queries)


if __name__ == "__main__":
    main()
