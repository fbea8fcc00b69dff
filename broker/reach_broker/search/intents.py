"""Splits a request that says outright that it asks for two things."""

import re

from reach_broker.search.terms import length, terms

# A plain "and" is left alone: half of all requests with one intent have it, and each part costs a search.
_JOINER = re.compile(r"\b(?:and also|also|additionally|as well as|and then)\b|[;；]|另外|顺便|然后", re.I)
_FEWEST_WORDS = 2
_MAX_CHARACTERS = 500


def two_intents(query: str) -> list[str]:
    """The two halves around the most central joiner, or nothing."""
    if len(query) > _MAX_CHARACTERS:
        return []
    for joiner in sorted(_JOINER.finditer(query), key=lambda found: abs(found.start() - len(query) / 2)):
        halves = [query[: joiner.start()], query[joiner.end() :]]
        if all(length(terms(half)) >= _FEWEST_WORDS for half in halves):
            return halves
    return []
