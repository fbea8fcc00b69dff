"""The indexed documents, and scopes over them.

An id keeps its number for the life of the process, even if it is not indexed yet or any more. So a scope
never goes stale: it covers its ids whenever they are indexed, and can never come to mean another one.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from reach_broker.search.keywords import Mask
from reach_broker.search.meaning import Evidence
from reach_broker.search.wording import Wording


def point_key(document_id: str) -> int:
    """The same in every worker, since they may share a Qdrant collection."""
    digest = hashlib.blake2b(document_id.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    key: int
    fingerprint: bytes
    meanings: tuple[Evidence | None, ...]
    """One for each model; None where the model cannot read the document."""
    wording: Wording


class Scope:
    """A prepared set of ids, for the engine that made it."""

    def __init__(self, members: Mask | None) -> None:
        self.members = members
        self.generation = -1
        self.visible: Mask = np.zeros(0, np.bool_)
        self.count = 0
        self.index_filter: object = None


class Catalog:
    """Not thread-safe: the engine's lock guards it."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.entries: dict[int, Entry] = {}
        self.by_key: dict[int, int] = {}
        self._indexed: Mask = np.zeros(0, np.bool_)
        self._generation = 0
        self._everything = Scope(None)

    def number(self, document_id: str) -> int:
        return self.numbers.setdefault(document_id, len(self.numbers))

    def get(self, document_id: str) -> Entry | None:
        return self.entries.get(self.numbers.get(document_id, -1))

    def update(self, changes: Mapping[int, Entry | None]) -> None:
        self._indexed = _resized(self._indexed, len(self.numbers))
        for number, entry in changes.items():
            self._indexed[number] = entry is not None
            if entry:
                self.entries[number] = entry
                self.by_key[entry.key] = number
            else:
                del self.by_key[self.entries.pop(number).key]
        self._generation += 1

    def scope(self, ids: Iterable[str]) -> Scope:
        numbers = [self.number(document_id) for document_id in ids]
        members = np.zeros(len(self.numbers), np.bool_)
        members[numbers] = True
        return Scope(members)

    def rescope(self, scope: Scope, inside: Mapping[str, bool]) -> None:
        assert scope.members is not None
        numbers = [self.number(document_id) for document_id in inside]
        scope.members = _resized(scope.members, len(self.numbers))
        scope.members[numbers] = list(inside.values())
        scope.generation = -1

    def current(self, scope: Scope | None) -> Scope:
        """The scope, with `visible` and `count` brought up to date."""
        scope = scope or self._everything
        if scope.generation != self._generation:
            scope.visible = self._indexed
            if scope.members is not None:
                scope.visible = self._indexed & _resized(scope.members, len(self._indexed))
            scope.count = int(np.count_nonzero(scope.visible))
            scope.index_filter = None
            scope.generation = self._generation
        return scope


def _resized(mask: Mask, size: int) -> Mask:
    resized = np.zeros(size, np.bool_)
    resized[: len(mask)] = mask[:size]
    return resized
