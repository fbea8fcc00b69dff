"""BM25 over numbered documents, with each term's rarity counted inside the caller's scope."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from reach_broker.search.embedder import Floats
from reach_broker.search.terms import length

Mask = NDArray[np.bool_]
Postings = tuple[NDArray[np.intp], Floats]

K1 = 1.5
B = 0.45
# A constant in place of the catalog's mean, so that no document's weights depend on another's.
USUAL_LENGTH = 30


def weigh(terms: list[str]) -> dict[str, float]:
    saturation = K1 * (1 - B + B * length(terms) / USUAL_LENGTH)
    return {sys.intern(term): n * (K1 + 1) / (n + saturation) for term, n in Counter(terms).items()}


class KeywordIndex:
    """One writer. It prepares a change without disturbing searches, and applies it in one quick step."""

    def __init__(self) -> None:
        self._postings: dict[str, Postings] = {}
        self._terms: dict[int, tuple[str, ...]] = {}

    def prepare(self, documents: Mapping[int, Mapping[str, float]]) -> dict[str, Postings]:
        """The postings that give these documents these weights. No weights removes a document."""
        added: defaultdict[str, dict[int, float]] = defaultdict(dict)
        stale: set[str] = set()
        for number, weights in documents.items():
            stale.update(self._terms.pop(number, ()))
            if weights:
                self._terms[number] = tuple(weights)
            for term, weight in weights.items():
                added[term][number] = weight
        replaced = np.fromiter(documents, np.intp)
        change = {}
        for term in stale | added.keys():
            numbers, values = self._postings.get(term, _EMPTY)
            if term in stale:
                keep = ~np.isin(numbers, replaced, kind="table")
                numbers, values = numbers[keep], values[keep]
            if new := added.get(term):
                numbers = np.concatenate((numbers, np.fromiter(new, np.intp)))
                values = np.concatenate((values, np.fromiter(new.values(), np.float32)))
            change[term] = numbers, values
        return change

    def apply(self, change: Mapping[str, Postings]) -> None:
        for term, postings in change.items():
            if len(postings[0]):
                self._postings[term] = postings
            else:
                del self._postings[term]

    def scores(self, terms: Collection[str], visible: Mask, count: int) -> Floats:
        """A score for every number; `count` of them are `visible`, and the rest score 0.

        A word that one document alone has is worth about 1 in a catalog of any size. The sum is divided by
        the root of the query's length, so it fades when few of the query's words match.
        """
        scores = np.zeros(len(visible), np.float32)
        scale = 1 / (_rarity(1, count) * math.sqrt(max(len(terms), 1)))
        for term in terms:
            if postings := self._postings.get(term):
                numbers, values = postings
                found = int(np.count_nonzero(visible[numbers]))
                np.add.at(scores, numbers, values * (scale * _rarity(found, count)))
        scores *= visible
        return scores


_EMPTY: Postings = np.zeros(0, np.intp), np.zeros(0, np.float32)


def _rarity(found: int, count: int) -> float:
    # Among a handful of documents, counts say little about how rare a word is.
    return math.log((count + 10) / (found + 0.5))
