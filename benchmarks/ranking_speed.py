"""Speed and memory of the search engine: `python -m benchmarks.ranking_speed`."""

import argparse
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.ranking_data import documents, heading, load_cases, load_tools, row
from reach_broker.search.engine import Document, Scope, SearchEngine, SearchSettings
from reach_broker.settings import default_cache


def latency(run: Callable[[str], object], queries: Sequence[str]) -> str:
    times_ms = []
    for query in queries:
        began = time.perf_counter()
        run(query)
        times_ms.append((time.perf_counter() - began) * 1000)
    return f"p50 {statistics.median(times_ms):.2f} ms, p95 {statistics.quantiles(times_ms, n=20)[-1]:.2f} ms"


@contextmanager
def timed(label: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    row(label, f"{time.perf_counter() - began:.2f} s")


def grown(tools: Sequence[Document], size: int) -> list[Document]:
    """Filler up to `size`: each one joins one tool's name, another's description and a third's parameters."""
    chance = random.Random(0)
    return [
        Document(f"filler/{at}", "filler", named.name, described.description, shaped.input_schema)
        for at in range(size - len(tools))
        for named, described, shaped in [chance.sample(tools, 3)]
    ]


def start(folder: Path) -> SearchEngine:
    return SearchEngine(folder, default_cache(), SearchSettings())


def first_index(folder: Path, tools: Sequence[Document]) -> None:
    with closing(start(folder)) as engine, timed(f"index {len(tools):,} tools"):
        engine.sync(tools)


def measure(folder: Path) -> None:
    tools = documents(load_tools("sealtools"))
    queries = [case.query for case in load_cases("sealtools")]

    def searches(engine: SearchEngine, scope: Scope | None = None, texts: Sequence[str] = queries) -> str:
        return latency(lambda query: engine.search(query, scope, 5), texts)

    # In a process of its own, so that the memory figure below is that of one engine.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(first_index, folder, tools).result()
    with timed("start"):
        engine = start(folder)
    with closing(engine), ThreadPoolExecutor(1) as background:
        with timed("index them after a restart"):
            engine.sync(tools)
        row(f"search {len(tools):,} tools", searches(engine, engine.scope(tool.id for tool in tools)))
        row(
            "queries of 8,000 characters",
            searches(engine, texts=[(f"{q} " * 999)[:8000] for q in queries[:50]]),
        )

        filler = grown(tools, 40_000)
        indexing = background.submit(engine.sync, filler)
        row("search while others are indexed", searches(engine, texts=queries[:200]))
        indexing.result()
        ids = [tool.id for tool in (*tools, *filler)]
        for step in (1, 2, 11, 101):
            row(f"search 40,000 tools, {1 / step:.0%} in scope", searches(engine, engine.scope(ids[::step])))
        row("resident memory with 40,000 tools", f"{psutil.Process().memory_info().rss / 1e6:.0f} MB")

        before = time.process_time()
        time.sleep(2)
        row("idle", f"{(time.process_time() - before) / 2:.2%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, help="keep vectors in this folder, for a quicker next run")
    arguments = parser.parse_args()
    heading("work", "cost")
    with TemporaryDirectory() as scratch:
        measure(arguments.state or Path(scratch))


if __name__ == "__main__":
    main()
