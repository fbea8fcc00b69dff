"""What BM25 misses, worked out for the candidates alone: words in the same order, and a name said in full."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reach_broker.search.embedder import Floats
from reach_broker.search.terms import words_of

# Both are in units of the keyword score.
PHRASE_WEIGHT = 0.4
NAME_WEIGHT = 0.3
_MAX_PHRASES = 48
_MAX_CHARACTERS = 2_000


@dataclass(frozen=True, slots=True)
class Wording:
    name: tuple[str, ...]
    text: str
    """Stems between spaces. Searching this takes far less memory than an index of all word pairs."""

    @classmethod
    def of(cls, name: list[str], fields: Sequence[list[str]]) -> "Wording":
        text = " | ".join(" ".join(words_of(field)) for field in (name, *fields))
        return cls(tuple(map(sys.intern, set(name))), f" {text[:_MAX_CHARACTERS]} ")


def bonuses(query: list[str], wordings: Sequence[Wording]) -> Floats:
    said = set(query)
    scores = [
        NAME_WEIGHT * (len(said.intersection(wording.name)) / max(len(wording.name), 1)) ** 2
        for wording in wordings
    ]
    everything = "".join(wording.text for wording in wordings)
    phrases = dict.fromkeys(f" {first} {second} " for first, second in pairwise(words_of(query)))
    for phrase in list(phrases)[:_MAX_PHRASES]:
        if phrase in everything:
            for at, wording in enumerate(wordings):
                if phrase in wording.text:
                    scores[at] += PHRASE_WEIGHT / math.sqrt(len(said))
    return np.array(scores, np.float32)
