"""What each learner has taught. A learner's lessons change its own rankings and nobody else's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from reach_broker.search.embedder import Floats, unit
from reach_broker.search.meaning import Evidence
from reach_broker.search.space import Space
from reach_broker.search.vector_cache import Halves, text_key

MAX_PER_DOCUMENT = 24
MAX_PER_LEARNER = 4_000
MAX_IN_ALL = 25_000


@dataclass(frozen=True, slots=True)
class Lesson:
    document_id: str
    query: str
    positive: bool = True
    vectors: Mapping[str, bytes] = field(default_factory=dict, compare=False)
    """By model, as `teach` returned them before. The engine writes none to disk: they are personal data."""


@dataclass(frozen=True, slots=True)
class _Note:
    """A lesson without its text. It has a vector for each model that could read it."""

    positive: bool
    vectors: tuple[Halves | None, ...]


class Learned:
    """One learner's evidence by document id. Never changed, so searches read it without a lock."""

    def __init__(self, meanings: dict[str, tuple[Evidence, ...]]) -> None:
        self.meanings = meanings
        self._ids = [document_id for document_id, (first, *_) in meanings.items() if first.positives]
        self._directions = np.array([meanings[document_id][0].total for document_id in self._ids])
        if self._ids:
            self._directions /= np.linalg.norm(self._directions, axis=1, keepdims=True) + 1e-9

    def count(self, document_id: str) -> int:
        """The number of positive lessons."""
        return self.meanings[document_id][0].positives if document_id in self.meanings else 0

    def nearest(self, query: Floats) -> Iterator[str]:
        """Documents, starting with those whose lessons are most like the query."""
        if self._ids:
            yield from (self._ids[at] for at in np.argsort(-(self._directions @ query)))


class Lessons:
    """`learned` may be read from any thread; the methods belong to the writing thread."""

    def __init__(self, spaces: Sequence[Space]) -> None:
        self.learned: dict[str, Learned] = {}
        self._spaces = spaces
        # By learner, then by document id and query digest, oldest first.
        self._notes: dict[str, dict[tuple[str, bytes], _Note]] = {}

    def teach(self, learner: str, lessons: Sequence[Lesson]) -> list[Mapping[str, bytes]]:
        vectors = list(map(self._vectors, lessons))
        notes = self._notes.setdefault(learner, {})
        for lesson, found in zip(lessons, vectors, strict=True):
            if found:
                rows = tuple(space.lesson(found) for space in self._spaces)
                # A repeated lesson counts once, and the latest word on it stands.
                notes.pop(_place(lesson), None)
                notes[_place(lesson)] = _Note(lesson.positive, rows)
        self._drop(learner, _surplus(notes), {lesson.document_id for lesson in lessons})
        # The largest learner pays, so nobody can push out the lessons of one that has fewer.
        while (excess := sum(map(len, self._notes.values())) - MAX_IN_ALL) > 0:
            largest = max(self._notes, key=lambda name: len(self._notes[name]))
            oldest = list(self._notes[largest])
            self._drop(largest, oldest[: min(excess, len(oldest) // 10 + 1)])
        return vectors

    def retract(self, learner: str, lessons: Iterable[Lesson]) -> None:
        if places := set(map(_place, lessons)) & self._notes.get(learner, {}).keys():
            self._drop(learner, places)

    def _vectors(self, lesson: Lesson) -> Mapping[str, bytes]:
        return {
            space.embedder.name: lesson.vectors.get(space.embedder.name)
            or space.embedder.embed(lesson.query, "request").astype(np.float16).tobytes()
            for space in self._spaces
            if lesson.query.strip() and space.reads(lesson.query)
        }

    def _drop(self, learner: str, places: Iterable[tuple[str, bytes]], changed: Iterable[str] = ()) -> None:
        """Removes notes, and publishes the learner's new evidence."""
        notes = self._notes[learner]
        groups: dict[str, list[_Note]] = {document_id: [] for document_id in changed}
        for place in places:
            del notes[place]
            groups[place[0]] = []
        if not notes:
            del self._notes[learner]
            self.learned.pop(learner, None)
            return
        for (document_id, _), note in notes.items():
            if document_id in groups:
                groups[document_id].append(note)
        meanings = dict(self.learned[learner].meanings) if learner in self.learned else {}
        for document_id, group in groups.items():
            if group:
                meanings[document_id] = tuple(self._evidence(group, at) for at in range(len(self._spaces)))
            else:
                meanings.pop(document_id, None)
        self.learned[learner] = Learned(meanings)

    def _evidence(self, notes: Sequence[_Note], at: int) -> Evidence:
        sides: dict[bool, list[Floats]] = {True: [], False: []}
        for note in notes:
            if (vector := note.vectors[at]) is not None:
                sides[note.positive].append(unit(vector.astype(np.float32)))
        nothing = np.zeros(self._spaces[at].embedder.dimensions, np.float32)
        return Evidence.of(nothing, sides[True], sides[False])


def _place(lesson: Lesson) -> tuple[str, bytes]:
    return lesson.document_id, text_key(lesson.query, "request")


def _surplus(notes: dict[tuple[str, bytes], _Note]) -> list[tuple[str, bytes]]:
    """The oldest notes beyond the limits for a document and for a learner."""
    surplus = []
    per_document: dict[str, int] = {}
    kept = 0
    for place in reversed(notes):
        per_document[place[0]] = count = per_document.get(place[0], 0) + 1
        if count > MAX_PER_DOCUMENT or kept == MAX_PER_LEARNER:
            surplus.append(place)
        else:
            kept += 1
    return surplus
