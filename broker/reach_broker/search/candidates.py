"""Picks the few documents that are worth scoring in full. Each source looks only inside the scope."""

from itertools import islice

import numpy as np

from reach_broker.search.catalog import Catalog, Scope
from reach_broker.search.embedder import Floats
from reach_broker.search.index import VectorIndex
from reach_broker.search.lessons import Learned

BY_MEANING = 32
BY_KEYWORDS = 12
BY_LESSONS = 12
# A filter costs Qdrant more for each member than a plain scan does. For a scope with at least this share
# of the catalog it is quicker to ask for more and drop the outsiders.
_WIDE_SHARE = 0.1


def by_meaning(index: VectorIndex, catalog: Catalog, scope: Scope, query: Floats, wanted: int) -> list[int]:
    if scope.count <= wanted:
        return list(np.flatnonzero(scope.visible).tolist())

    def inside(keys: list[int]) -> list[int]:
        known = (number for key in keys if (number := catalog.by_key.get(key)) is not None)
        return list(islice((number for number in known if scope.visible[number]), wanted))

    share = scope.count / len(catalog.entries)
    if share >= _WIDE_SHARE:
        found = inside(index.nearest(query, int(wanted * (2 / share - 0.75))))
        if len(found) == wanted:
            return found
    if scope.index_filter is None:
        members = np.flatnonzero(scope.visible).tolist()
        scope.index_filter = index.only([catalog.entries[number].key for number in members])
    return inside(index.nearest(query, wanted, scope.index_filter))


def by_keywords(scores: Floats) -> list[int]:
    strong = np.flatnonzero(scores > scores.max() / 2)
    if len(strong) > BY_KEYWORDS:
        strong = strong[np.argpartition(scores[strong], -BY_KEYWORDS)[-BY_KEYWORDS:]]
    return list(strong.tolist())


def by_lessons(learned: Learned, catalog: Catalog, scope: Scope, query: Floats) -> list[int]:
    numbers = (catalog.numbers.get(document_id, -1) for document_id in learned.nearest(query))
    return list(islice((n for n in numbers if n in catalog.entries and scope.visible[n]), BY_LESSONS))
