"""The search engine behind Discover.

Any thread may search while another writes. Writers take turns, and do their slow work (embedding, talking
to Qdrant) without the lock that searches need; then they publish a small batch in one step. Qdrant only
proposes candidates, and all scores come from this process's own catalog, so a shared collection that is
ahead, behind or littered cannot put a wrong document into an answer.
"""

import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from reach_broker.search import candidates, scoring, wording
from reach_broker.search.catalog import Catalog, Entry, Scope
from reach_broker.search.collisions import Collision, find_collisions
from reach_broker.search.document import Document
from reach_broker.search.embedder import Floats, unit
from reach_broker.search.entries import Analysis, analyse, fingerprint
from reach_broker.search.errors import SearchError
from reach_broker.search.index import VectorIndex
from reach_broker.search.intents import two_intents
from reach_broker.search.keywords import KeywordIndex
from reach_broker.search.lessons import Learned, Lesson, Lessons
from reach_broker.search.meaning import similarities
from reach_broker.search.prepare import ensure_models
from reach_broker.search.scoring import Hit, Ranking, Verdict
from reach_broker.search.settings import SearchSettings
from reach_broker.search.space import Space
from reach_broker.search.terms import terms

__all__ = [
    "Collision",
    "Document",
    "Hit",
    "Lesson",
    "Ranking",
    "Scope",
    "SearchEngine",
    "SearchError",
    "SearchSettings",
    "Verdict",
]

# The embedded index holds the GIL while it writes a batch.
_BATCH = 64
# Part of a collection's name. Raise it when a document's point changes, so old workers keep their own.
_RECIPE = 1
_NOTHING = Ranking((), "no_good_match")


class SearchEngine:
    """Starts empty: `sync` the documents and `teach` the lessons. Vectors seen before come from `folder`."""

    def __init__(
        self, folder: Path, cache: Path, settings: SearchSettings, qdrant_url: str | None = None
    ) -> None:
        self._spaces = [
            Space(model, folder / "vectors", english_only=at > 0)
            for at, model in enumerate(ensure_models(settings.models, cache))
        ]
        self._index = _open_index(folder, settings, qdrant_url, self._spaces[0])
        self._catalog = Catalog()
        self._keywords = KeywordIndex()
        self._lessons = Lessons(self._spaces)
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._teaching = threading.Lock()
        self._closed = False

    def __len__(self) -> int:
        return len(self._catalog.entries)

    @property
    def embedded(self) -> int:
        """How many vectors were computed for the cache, as opposed to read from it, since the start."""
        return sum(space.cache.embedded for space in self._spaces)

    def sync(self, upserts: Sequence[Document], removals: Sequence[str] = ()) -> None:
        """Removes, then adds or replaces; searches see both once it returns. Repeat it after a failure."""
        latest = {document.id: document for document in upserts}
        with self._writing:
            gone = [entry for name in set(removals) - latest.keys() if (entry := self._catalog.get(name))]
            if gone and not self._closed:
                self._index.delete([entry.key for entry in gone])
                self._publish([], gone)
            changed = [document for document in latest.values() if self._is_new(document)]
            for start in range(0, len(changed), _BATCH):
                if self._closed:
                    return
                batch = analyse(changed[start : start + _BATCH], self._spaces)
                self._index.upsert({entry.key: _direction(entry) for entry, _ in batch})
                self._publish(batch, [])

    def scope(self, ids: Iterable[str]) -> Scope:
        """A filter for `search`. It stays valid as documents come and go, and may name future ones."""
        ids = list(ids)
        with self._lock:
            return self._catalog.scope(ids)

    def rescope(self, scope: Scope, inside: Mapping[str, bool]) -> None:
        """Puts these ids into a scope, or takes them out."""
        with self._lock:
            self._catalog.rescope(scope, inside)

    def search(self, query: str, scope: Scope | None, limit: int, learner: str | None = None) -> Ranking:
        if limit < 1 or not query.strip():
            return _NOTHING
        learned = None if learner is None else self._lessons.learned.get(learner)
        fits, searched = self._fits(query, scope, limit, learned)
        for half in two_intents(query):
            scoring.add_half(fits, self._fits(half, scope, limit, learned)[0])
        return scoring.rank(fits, limit, searched) if fits else _NOTHING

    def teach(self, learner: str, lessons: Sequence[Lesson]) -> list[Mapping[str, bytes]]:
        """Give lessons oldest first: the oldest make room for the newest. Returns each one's `vectors`."""
        with self._teaching:
            return self._lessons.teach(learner, lessons)

    def retract(self, learner: str, lessons: Iterable[Lesson]) -> None:
        with self._teaching:
            self._lessons.retract(learner, lessons)

    def collisions(self, ids: Iterable[str]) -> list[Collision]:
        """Pairs that are too alike, the worst first. It compares all pairs: keep it off the event loop."""
        entries = [entry for name in sorted(set(ids)) if (entry := self._catalog.get(name))]
        return find_collisions([entry.id for entry in entries], np.array([_direction(e) for e in entries]))

    def close(self) -> None:
        """Also stops a running `sync`, after its current batch."""
        if self._closed:
            return
        self._closed = True
        with self._writing, self._lock:
            self._index.close()
            for space in self._spaces:
                space.cache.close()

    def _is_new(self, document: Document) -> bool:
        entry = self._catalog.get(document.id)
        return entry is None or entry.fingerprint != fingerprint(document)

    def _publish(self, batch: Sequence[Analysis], gone: Sequence[Entry]) -> None:
        with self._lock:
            added = {self._catalog.number(item.entry.id): item for item in batch}
            removed = [self._catalog.number(entry.id) for entry in gone]
        weights = {number: item.keywords for number, item in added.items()}
        postings = self._keywords.prepare(weights | {number: {} for number in removed})
        entries = {number: item.entry for number, item in added.items()}
        with self._lock:
            self._catalog.update({**entries, **dict.fromkeys(removed)})
            self._keywords.apply(postings)

    def _fits(
        self, query: str, scope: Scope | None, limit: int, learned: Learned | None
    ) -> tuple[dict[str, float], int]:
        """How well each candidate fits, by id, and the number of documents in scope."""
        vector, words = self._spaces[0].query(query), terms(query)
        entries, keywords, searched = self._candidates(words, vector, scope, limit, learned)
        if not entries:
            return {}, 0
        _, similarity = _similarities(0, vector, entries, learned)
        keywords += wording.bonuses(words, [entry.wording for entry in entries])
        taught = [learned.count(entry.id) for entry in entries] if learned else None
        fits = scoring.fit(similarity, keywords, taught)
        # The second model doubles the time of a search, so it is asked only when it could change the answer.
        if (
            len(self._spaces) > 1
            and not scoring.is_settled(fits, lambda at: _direction(entries[at]))
            and any(entry.meanings[1] for entry in entries)
            and self._spaces[1].reads(query)
        ):
            places, second = _similarities(1, self._spaces[1].query(query), entries, learned)
            fits[places] += scoring.ENGLISH_WEIGHT * (second - similarity[places])
        return dict(zip((entry.id for entry in entries), fits.tolist(), strict=True)), searched

    def _candidates(
        self, words: list[str], vector: Floats, scope: Scope | None, limit: int, learned: Learned | None
    ) -> tuple[list[Entry], Floats, int]:
        """The documents worth scoring, their keyword scores, and the number of documents in scope."""
        catalog = self._catalog
        with self._lock:
            scope = catalog.current(scope)
            if not scope.count:
                return [], np.zeros(0, np.float32), 0
            keywords = self._keywords.scores(dict.fromkeys(words), scope.visible, scope.count)
            found = candidates.by_meaning(
                self._index, catalog, scope, vector, max(limit, candidates.BY_MEANING)
            )
            found += candidates.by_keywords(keywords)
            if learned:
                found += candidates.by_lessons(learned, catalog, scope, vector)
            numbers = list(dict.fromkeys(found))
            return [catalog.entries[number] for number in numbers], keywords[numbers], scope.count


def _similarities(
    model: int, query: Floats, entries: Sequence[Entry], learned: Learned | None
) -> tuple[list[int], Floats]:
    """The places of the entries that this model can read, and their similarities."""
    tools = {at: meaning for at, entry in enumerate(entries) if (meaning := entry.meanings[model])}
    taught = [learned.meanings.get(entries[at].id) for at in tools] if learned else []
    lessons = [meanings[model] if meanings else None for meanings in taught]
    return list(tools), similarities(query, list(tools.values()), lessons)


def _direction(entry: Entry) -> Floats:
    meaning = entry.meanings[0]
    assert meaning, "the first model reads every document"
    return unit(meaning.total)


def _open_index(folder: Path, settings: SearchSettings, url: str | None, space: Space) -> VectorIndex:
    # Imported here because a worker needs only one of them, and qdrant-client is slow to import.
    if url is None:
        from reach_broker.search.edge_index import EdgeIndex

        return EdgeIndex(folder / "index", space.embedder.dimensions)
    from reach_broker.search.server_index import ServerIndex, connect

    key = settings.qdrant_api_key.get_secret_value() if settings.qdrant_api_key else None
    collection = f"{settings.qdrant_prefix}-{_RECIPE}-{space.embedder.name}"
    return ServerIndex(connect(url, key), collection, space.embedder.dimensions)
