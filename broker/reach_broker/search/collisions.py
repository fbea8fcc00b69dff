"""Finds documents that a query could hardly tell apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reach_broker.search.embedder import Floats

TOO_ALIKE = 0.9
# A thousand copies of one tool are half a million pairs; a few for each say as much.
_MAX_PER_DOCUMENT = 5
_BLOCK = 256


class Collision(NamedTuple):
    first: str
    second: str
    similarity: float


def find_collisions(ids: Sequence[str], vectors: Floats) -> list[Collision]:
    found = []
    for start in range(0, len(ids), _BLOCK):
        block = vectors[start : start + _BLOCK] @ vectors[start:].T
        for offset, row in enumerate(block):
            later = row[offset + 1 :]
            alike = np.flatnonzero(later >= TOO_ALIKE)
            for at in alike[np.argsort(-later[alike], kind="stable")[:_MAX_PER_DOCUMENT]]:
                first = start + offset
                found.append(Collision(ids[first], ids[first + 1 + at], min(float(later[at]), 1.0)))
    return sorted(found, key=lambda collision: -collision.similarity)
