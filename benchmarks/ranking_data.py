"""The public discovery sets, and the metrics that rankings are judged by."""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reach_broker.search.document import Document

DATA = Path(os.environ.get("REACH_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data") / "discovery"
SETS = ("metatool", "bfcl_live", "acebench_zh", "sealtools")

Tool = dict[str, Any]
Ranker = Callable[[str], Sequence[str]]
"""From a query to tool names, best first."""


@dataclass(frozen=True)
class Case:
    query: str
    gold: tuple[str, ...]


@dataclass(frozen=True)
class Quality:
    top_1: float
    recall_at_5: float
    ndcg_at_5: float

    def __str__(self) -> str:
        return f"{self.top_1:.3f} / {self.recall_at_5:.3f}"


def _lines(path: Path) -> list[Any]:
    if not path.exists():
        raise SystemExit(f"There is no {path}. Set REACH_TEST_DATA to the folder that holds `discovery/`.")
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def load_tools(name: str, data: Path = DATA) -> list[Tool]:
    return _lines(data / name / "tools.jsonl")


def load_cases(name: str, file: str = "queries", data: Path = DATA) -> list[Case]:
    return [Case(row["query"], tuple(row["gold"])) for row in _lines(data / name / f"{file}.jsonl")]


def documents(tools: Sequence[Tool]) -> list[Document]:
    """A tool's name serves as its id, so that hits compare directly with gold labels."""
    return [Document(t["name"], "bench", t["name"], t["description"], t["input_schema"]) for t in tools]


def identifiers_only(tool: Tool) -> Tool:
    """The tool without its prose. What is left of a Chinese tool is its English names."""

    def strip(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        prose = [key for key in ("description", "enum") if not isinstance(schema.get(key), dict)]
        return {key: strip(value) for key, value in schema.items() if key not in prose}

    return {"name": tool["name"], "description": "", "input_schema": strip(tool["input_schema"])}


def quality(cases: Sequence[Case], rankings: Sequence[Sequence[str]]) -> Quality:
    top_1 = recall = ndcg = 0.0
    for case, ranking in zip(cases, rankings, strict=True):
        places = [place for place, name in enumerate(ranking[:5]) if name in case.gold]
        top_1 += 0 in places
        recall += len(places) / len(case.gold)
        ndcg += _gain(places) / _gain(range(min(5, len(case.gold))))
    return Quality(top_1 / len(cases), recall / len(cases), ndcg / len(cases))


def evaluate(ranker: Ranker, cases: Sequence[Case]) -> Quality:
    return quality(cases, [ranker(case.query) for case in cases])


def _gain(places: Sequence[int]) -> float:
    return sum(1 / math.log2(place + 2) for place in places)
