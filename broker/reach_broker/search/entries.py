"""Turns documents into what the indexes hold: evidence for each model, and keyword weights."""

import hashlib
from collections.abc import Sequence

from reach_broker.search.catalog import Entry, point_key
from reach_broker.search.document import MAX_EXAMPLES, Document, parameter_text, summary
from reach_broker.search.keywords import weigh
from reach_broker.search.meaning import Evidence
from reach_broker.search.space import Space
from reach_broker.search.terms import terms

_MAX_FIELD_CHARACTERS = 8_000


def fingerprint(document: Document) -> bytes:
    return hashlib.blake2b(repr(document).encode(), digest_size=16).digest()


def make_entries(documents: Sequence[Document], spaces: Sequence[Space]) -> list[Entry]:
    texts = [f"{summary(document)} {parameter_text(document)}".strip() for document in documents]
    meanings = [_meanings(documents, texts, space) for space in spaces]
    return [
        Entry(document.id, point_key(document.id), fingerprint(document), tuple(found))
        for document, *found in zip(documents, *meanings, strict=True)
    ]


def keyword_weights(document: Document) -> dict[str, float]:
    triggers = " ".join(document.triggers)
    fields = [document.name, document.description, parameter_text(document), document.domain]
    # Triggers count twice: they are the very words that their author expects in a query.
    fields += [" ".join(document.examples[:MAX_EXAMPLES]), triggers, triggers]
    return weigh([term for field in fields for term in terms(field[:_MAX_FIELD_CHARACTERS])])


def _meanings(documents: Sequence[Document], texts: Sequence[str], space: Space) -> list[Evidence | None]:
    described = space.tools(texts)
    sides = [(d.examples[:MAX_EXAMPLES], d.counter_examples[:MAX_EXAMPLES]) for d in documents]
    requests = space.requests([text for both in sides for side in both for text in side if text.strip()])
    return [
        Evidence.of(described[text], *([requests[t] for t in side if t in requests] for side in both))
        if text in described
        else None
        for text, both in zip(texts, sides, strict=True)
    ]
