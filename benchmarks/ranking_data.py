"""The public discovery sets, and the tables that results go into."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from reach_broker.memory.evaluation import Case, Quality, quality
from reach_broker.search.document import Document

DATA = Path(os.environ.get("REACH_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data") / "discovery"
SETS = ("metatool", "bfcl_live", "acebench_zh", "sealtools")

Tool = dict[str, Any]
Ranker = Callable[[str], Sequence[str]]
"""From a query to tool names, best first."""


def _lines(path: Path) -> list[Any]:
    if not path.exists():
        raise SystemExit(f"There is no {path}. Set REACH_TEST_DATA to the folder that holds `discovery/`.")
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def load_tools(name: str, data: Path = DATA) -> list[Tool]:
    return _lines(data / name / "tools.jsonl")


def load_rows(name: str, file: str = "queries", data: Path = DATA) -> list[Any]:
    return _lines(data / name / f"{file}.jsonl")


def load_cases(name: str, file: str = "queries", data: Path = DATA) -> list[Case]:
    return list(map(Case.model_validate, load_rows(name, file, data)))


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


def evaluate(ranker: Ranker, cases: Sequence[Case]) -> Quality:
    return quality(cases, [ranker(case.query) for case in cases], 5)


def catalogs() -> dict[str, tuple[list[Tool], dict[str, list[Case]]]]:
    """Each catalog's tools, and its cases by the label of their row."""
    found = {name: (load_tools(name), {name: load_cases(name)}) for name in SETS}
    found["metatool"][1]["metatool, two intents"] = load_cases("metatool", "queries_multi")
    names_only = [identifiers_only(tool) for tool in load_tools("acebench_zh")]
    return found | {"names": (names_only, {"acebench_zh, English names only": load_cases("acebench_zh")})}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
