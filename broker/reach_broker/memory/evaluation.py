"""How well rankings answer labelled queries, and the sets of them that are stored."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, StringConstraints, field_validator

from reach_broker.mongo import Database, Document
from reach_contracts import ids, limits
from reach_contracts.answers import Candidate, Refusal
from reach_contracts.requests import Key
from reach_contracts.status import Status
from reach_contracts.wire import StrictModel

RECALL_DROPPED = "recall_dropped"
MOST_CASES = 10_000
# Smaller drops come and go with a few capabilities' health.
TOLERATED_DROP = 0.02
_CONFUSIONS = 10


class Case(BaseModel):
    query: str = Field(max_length=limits.QUERY_CHARS, pattern=r"\S")
    gold: list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=512)]] = (
        Field(min_length=1, max_length=100, validation_alias=AliasChoices("gold", "expected"))
    )
    """The right answers, each a capability's name or id."""

    @field_validator("gold", mode="before")
    @classmethod
    def _one_or_several(cls, gold: Any) -> Any:
        return [gold] if isinstance(gold, str) else gold


class EvalRef(StrictModel):
    name: Key


class EvalSet(EvalRef):
    cases: list[Case] = Field(min_length=1, max_length=MOST_CASES)
    identity: Key
    """Whose grants and lessons the queries run with."""
    k: int = Field(default=5, ge=1, le=100)
    domain_filter: list[Key] | None = Field(default=None, max_length=100)
    min_recall: float = Field(default=0, ge=0, le=1)


class Confusion(BaseModel):
    expected: str
    got: str
    count: int


class Quality(BaseModel):
    cases: int
    k: int
    top_1: float
    recall: float
    ndcg: float
    confused: list[Confusion]

    def __str__(self) -> str:
        return f"{self.top_1:.3f} / {self.recall:.3f}"


async def measure(
    cases: Sequence[Case], k: int, discover: Callable[[str], Awaitable[Iterable[Candidate]]]
) -> Quality:
    return quality(cases, [labels(case, await discover(case.query)) for case in cases], k)


def labels(case: Case, candidates: Iterable[Candidate]) -> list[str]:
    """Each candidate as the case spells it or, if it is not a right answer, as `domain/name`."""

    def label(candidate: Candidate) -> str:
        path = ids.path_of(candidate.capability_id)
        spellings = candidate.name, path.partition("/")[2], path
        named = (gold for gold in case.gold if gold in spellings or gold.startswith(f"{path}@"))
        return next(named, path)

    return list(map(label, candidates))


def quality(cases: Sequence[Case], rankings: Sequence[Sequence[str]], k: int) -> Quality:
    top_1 = recall = ndcg = 0.0
    confused: Counter[tuple[str, str]] = Counter()
    for case, ranking in zip(cases, rankings, strict=True):
        gold = set(case.gold)
        places = [ranking.index(name) for name in gold if name in ranking[:k]]
        top_1 += 0 in places
        recall += len(places) / len(gold)
        ndcg += _gain(places) / _gain(range(min(k, len(gold))))
        if ranking and 0 not in places:
            confused[case.gold[0], ranking[0]] += 1
    count = len(cases)
    pairs = [Confusion(expected=a, got=b, count=n) for (a, b), n in confused.most_common(_CONFUSIONS)]
    return Quality(
        cases=count, k=k, top_1=top_1 / count, recall=recall / count, ndcg=ndcg / count, confused=pairs
    )


def _gain(places: Iterable[int]) -> float:
    return sum(1 / math.log2(place + 2) for place in places)


class EvalStore:
    def __init__(self, database: Database) -> None:
        self._sets = database["eval_sets"]

    async def save(self, given: EvalSet) -> None:
        outline = {"name": given.name, "identity": given.identity, "cases": len(given.cases)}
        stored = outline | {"text": given.model_dump_json(), "best_recall": None, "last": None}
        await self._sets.replace_one({"_id": given.name}, stored, upsert=True)

    async def outline(self) -> list[Document]:
        return await self._sets.find({}, {"_id": 0, "text": 0}).sort("_id").to_list()

    async def read(self, name: str) -> EvalSet:
        return EvalSet.model_validate_json(_found(name, await self._sets.find_one({"_id": name}))["text"])

    async def remove(self, name: str) -> None:
        _found(name, await self._sets.find_one_and_delete({"_id": name}, {"_id": 1}))

    async def record(self, name: str, run: Quality) -> float:
        """Returns the best recall so far."""
        update = {
            "$set": {"last": run.model_dump() | {"at": ids.now_ms()}},
            "$max": {"best_recall": run.recall},
        }
        stored = await self._sets.find_one_and_update(
            {"_id": name}, update, {"text": 0}, return_document=True
        )
        return float(_found(name, stored)["best_recall"])


def _found(name: str, stored: Document | None) -> Document:
    if stored is None:
        raise Refusal(
            Status.NOT_FOUND, f"There is no evaluation set '{name}'. `reach evals list` shows them."
        )
    return stored
