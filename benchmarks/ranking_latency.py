"""Discover's time end to end, beside a stock embedding: `python -m benchmarks.ranking_latency`."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Sequence

import psutil

from agent_reach import ReachAgent
from agent_reach.background import run_loop
from benchmarks.ranking_data import documents, heading, load_cases, load_tools, row
from benchmarks.ranking_speed import grown
from benchmarks.ranking_stack import identity, own_stack, register
from benchmarks.ranking_stock import STOCK_MODEL, stock_model
from reach_broker.search.settings import SearchSettings
from reach_infra.stack import Stack

QUERIES_A_TURN = 20
# Time for torch's threads to stop spinning.
PAUSE_SECONDS = 0.2


async def compare(label: str, agent: ReachAgent, stock: Sequence, queries: Sequence[str]) -> None:
    """In turns, so that a slow spell of the machine hits all."""
    times: list[list[float]] = [[] for _ in range(1 + len(stock))]
    for start in range(0, len(queries), QUERIES_A_TURN):
        await asyncio.sleep(PAUSE_SECONDS)
        for model, taken in zip((None, *stock), times, strict=True):
            for query in queries[start : start + QUERIES_A_TURN]:
                began = time.perf_counter()
                model.encode(query) if model else await agent.discover(query)
                taken.append(1000 * (time.perf_counter() - began))
    row(label, *(f"{statistics.median(taken):.2f} ms" for taken in times))


async def run(stack: Stack, url: str, size: int) -> None:
    tools, queries = load_tools("sealtools"), [case.query for case in load_cases("sealtools")]
    models = (SearchSettings().embedding_model, STOCK_MODEL)
    stock, few = list(map(stock_model, models)), size // 100
    heading("p50", "Discover", *(f"stock {model}" for model in models))
    async with ReachAgent(url) as operator, identity(operator, "wide", "*") as wide:
        await register(operator, "few", tools[:few])
        await register(operator, "rest", tools[few:])
        await compare(f"{len(tools):,} tools", wide, stock, queries)
        filler = [
            {"name": f"{each.name}_{at}", "description": each.description, "input_schema": each.input_schema}
            for at, each in enumerate(grown(documents(tools), size))
        ]
        began = time.perf_counter()
        await register(operator, "filler", filler)
        seconds = time.perf_counter() - began
        await compare(f"{size:,} tools", wide, stock, queries)
        async with identity(operator, "narrow", "few/*") as narrow:
            await compare(f"{size:,} tools, grants for 1%", narrow, stock, queries)
    print(f"\nRegistering {len(filler):,} tools took {seconds:.0f} s. Resident MB:")
    print(
        {each.name: psutil.Process(each.pid).memory_info().rss // 10**6 for each in stack.status().processes}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=40_000, help="the size of the large catalog")
    size = parser.parse_args().tools
    with own_stack() as (stack, url):
        run_loop(run(stack, url, size))


if __name__ == "__main__":
    main()
