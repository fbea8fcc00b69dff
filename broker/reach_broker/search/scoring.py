"""From similarities and keyword scores to hits and a verdict. `benchmarks.ranking_engine` measures them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reach_broker.search.embedder import Floats
from reach_broker.search.meaning import maturity

Verdict = Literal["clear", "close_call", "no_good_match"]

# A fit is a similarity plus this much of the keyword score. The thresholds below are fits too.
KEYWORD_WEIGHT = 0.17
# The share of it that lessons can take over.
KEYWORD_FADE = 0.35
# The English model's share of the similarity, and the lead that makes asking it needless.
ENGLISH_WEIGHT = 0.55
SAFE_LEAD = 0.15
CLOSE_LEAD = 0.05
# Documents this similar are one tool registered twice.
TWINS = 0.95
# What it costs a document to fit only one half of a request.
HALF_PENALTY = 0.08
# The fit that scores 0.5. Among a dozen documents the best has to reach it. Among more, something always
# resembles the query by chance, so the bar rises with the logarithm of their number.
GOOD_FIT = 0.25
CHANCE = 0.022
_SPREAD = 0.18


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    fit: float

    @property
    def score(self) -> float:
        return score(self.fit)


@dataclass(frozen=True, slots=True)
class Ranking:
    hits: tuple[Hit, ...]
    verdict: Verdict
    searched: int = 0
    """How many documents were in scope."""


def fit(similarities: Floats, keywords: Floats, lessons: Sequence[int] | None) -> Floats:
    if lessons:
        # The more that is known of how a tool is asked for, the less its author's words matter.
        keywords = keywords * (1 - KEYWORD_FADE * maturity(np.array(lessons, np.float32)))
    return similarities + np.float32(KEYWORD_WEIGHT) * keywords


def is_settled(fits: Floats, direction: Callable[[int], Floats]) -> bool:
    """Whether the best candidate fits well, and has no rival that a second model could tell from it."""
    best = int(fits.argmax())
    if fits[best] < GOOD_FIT + SAFE_LEAD:
        return False
    rivals = np.flatnonzero(fits > fits[best] - SAFE_LEAD).tolist()
    leader = direction(best)
    return all(rival == best or direction(rival) @ leader > TWINS for rival in rivals)


def add_half(fits: dict[str, float], half: Mapping[str, float]) -> None:
    """Lifts the documents that fit one half of a request with two intents."""
    for document_id, value in half.items():
        fits[document_id] = max(fits.get(document_id, -math.inf), value - HALF_PENALTY)


def rank(fits: Mapping[str, float], limit: int, searched: int) -> Ranking:
    # Ties go by id, so that every worker gives the same answer.
    order = sorted((-value, document_id) for document_id, value in fits.items())
    hits = tuple(Hit(document_id, -negated) for negated, document_id in order[:limit])
    lead = order[1][0] - order[0][0] if len(order) > 1 else math.inf
    return Ranking(hits, verdict(-order[0][0], lead, searched), searched)


def score(fit: float) -> float:
    """From 0 to 1, on one scale for all queries. Below 0.5 is a poor match."""
    return 1 / (1 + math.exp((GOOD_FIT - fit) / _SPREAD))


def verdict(best: float, lead: float, searched: int) -> Verdict:
    if best < GOOD_FIT + CHANCE * math.log(max(searched / 12, 1)):
        return "no_good_match"
    return "close_call" if lead < CLOSE_LEAD else "clear"
