"""Turns documents into what the indexes hold: evidence for each model, and keyword weights."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from reach_broker.search.catalog import Entry, point_key
from reach_broker.search.document import MAX_EXAMPLES, Document, parameter_text, summary
from reach_broker.search.keywords import weigh
from reach_broker.search.meaning import Evidence
from reach_broker.search.space import Space
from reach_broker.search.terms import terms
from reach_broker.search.wording import Wording

_MAX_FIELD_CHARACTERS = 8_000


class Analysis(NamedTuple):
    entry: Entry
    keywords: dict[str, float]


def fingerprint(document: Document) -> bytes:
    return hashlib.blake2b(repr(document).encode(), digest_size=16).digest()


def analyse(documents: Sequence[Document], spaces: Sequence[Space]) -> list[Analysis]:
    parameters = [parameter_text(document) for document in documents]
    texts = [f"{summary(d)} {text}".strip() for d, text in zip(documents, parameters, strict=True)]
    meanings = zip(*(_meanings(documents, texts, space) for space in spaces), strict=True)
    return list(map(_analysis, documents, parameters, meanings))


def _analysis(document: Document, parameters: str, meanings: tuple[Evidence | None, ...]) -> Analysis:
    name, triggers, description, details, examples, domain = (
        terms(text[:_MAX_FIELD_CHARACTERS])
        for text in (
            document.name,
            " ".join(document.triggers),
            document.description,
            parameters,
            " ".join(document.examples[:MAX_EXAMPLES]),
            document.domain,
        )
    )
    wording = Wording.of(name, [triggers, description, details])
    entry = Entry(document.id, point_key(document.id), fingerprint(document), meanings, wording)
    # Triggers count most: they are the very words that their author expects in a query.
    return Analysis(entry, weigh(name + description + details + examples + domain + triggers * 3))


def _meanings(documents: Sequence[Document], texts: Sequence[str], space: Space) -> list[Evidence | None]:
    described = space.vectors(texts, "tool")
    sides = [(d.examples[:MAX_EXAMPLES], d.counter_examples[:MAX_EXAMPLES]) for d in documents]
    examples = [text for both in sides for side in both for text in side if text.strip()]
    requests = space.vectors(examples, "request")
    return [
        Evidence.of(described[text], *([requests[t] for t in side if t in requests] for side in both))
        if text in described
        else None
        for text, both in zip(texts, sides, strict=True)
    ]
