"""For tuning, without a stack: the engine's quality and verdicts. `python -m benchmarks.ranking_engine`."""

import argparse
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.ranking_data import (
    SETS,
    Case,
    Ranker,
    Tool,
    catalogs,
    documents,
    evaluate,
    heading,
    load_cases,
    load_tools,
    row,
)
from reach_broker.search.engine import Lesson, SearchEngine, SearchSettings
from reach_broker.settings import default_cache


@contextmanager
def indexed(folder: Path, tools: Sequence[Tool]) -> Iterator[SearchEngine]:
    with closing(SearchEngine(folder, default_cache(), SearchSettings())) as engine:
        engine.sync(documents(tools))
        yield engine


def engine_ranker(engine: SearchEngine, learner: str | None = None) -> Ranker:
    return lambda query: [hit.id for hit in engine.search(query, None, 5, learner).hits]


def print_quality(folder: Path) -> None:
    heading("top-1 / recall@5", "engine")
    for tools, case_sets in catalogs().values():
        with indexed(folder, tools) as engine:
            for label, cases in case_sets.items():
                row(label, evaluate(engine_ranker(engine), cases))


def _lessons(cases: Sequence[Case]) -> list[Lesson]:
    return [Lesson(case.gold[0], case.query) for case in cases]


def print_learning(folder: Path) -> None:
    heading("top-1 / recall@5", "before", "after")

    def compare(label: str, engine: SearchEngine, learner: str, cases: Sequence[Case]) -> None:
        row(label, evaluate(engine_ranker(engine), cases), evaluate(engine_ranker(engine, learner), cases))

    tools, cases, history = load_tools("metatool"), load_cases("metatool"), load_cases("metatool", "history")
    half = {tool["name"] for tool in tools[::2]}
    with indexed(folder, tools) as engine:
        engine.teach("all", _lessons(history))
        engine.teach("half", _lessons([case for case in history if case.gold[0] in half]))
        compare("metatool, history for every tool", engine, "all", cases)
        compare("history for half: those with it", engine, "half", [c for c in cases if c.gold[0] in half])
        compare(
            "history for half: those without", engine, "half", [c for c in cases if c.gold[0] not in half]
        )
    cases = load_cases("bfcl_live")
    with indexed(folder, load_tools("bfcl_live")) as engine:
        engine.teach("odd", _lessons(cases[::2]))
        compare("bfcl_live, taught every other query: the rest", engine, "odd", cases[1::2])


def print_verdicts(folder: Path) -> None:
    heading(
        "share of queries (top-1 among them)", "clear", "close_call", "no_good_match", "caught when absent"
    )
    chance = random.Random(0)
    for name in SETS:
        tools, cases = load_tools(name), load_cases(name)
        given: Counter[str] = Counter()
        right: Counter[str] = Counter()
        caught = 0
        with indexed(folder, tools) as engine:
            for case in cases:
                ranking = engine.search(case.query, None, 1)
                given[ranking.verdict] += 1
                right[ranking.verdict] += ranking.hits[0].id in case.gold
                others = [tool["name"] for tool in chance.sample(tools, 13) if tool["name"] not in case.gold]
                caught += engine.search(case.query, engine.scope(others[:12]), 1).verdict == "no_good_match"
        cells = (
            f"{given[verdict] / len(cases):.0%} ({right[verdict] / given[verdict]:.2f})"
            if given[verdict]
            else "0%"
            for verdict in ("clear", "close_call", "no_good_match")
        )
        row(name, *cells, f"{caught / len(cases):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, help="keep vectors in this folder, for a quicker next run")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = arguments.state or Path(scratch)
        print_quality(folder)
        print_learning(folder)
        print_verdicts(folder)


if __name__ == "__main__":
    main()
