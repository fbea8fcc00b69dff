"""`$ref`s inside an OpenAPI document. Other documents are never fetched."""

from urllib.parse import unquote

from reach_broker.importers.documents import Json
from reach_broker.schemas.keywords import follow_pointer

_MAX_HOPS = 32


def target(document: Json, reference: str) -> Json:
    if not reference.startswith("#/"):
        raise ValueError(
            f"$ref {reference[:200]!r} is not a pointer into this file; bundle the document first"
        )
    try:
        return follow_pointer(document, unquote(reference[1:]))[1]
    except LookupError:
        raise ValueError(f"$ref {reference[:200]!r} points at nothing") from None


def resolve(document: Json, item: Json) -> dict[str, Json]:
    """The object itself, with whatever stood beside its references laid over it."""
    for _ in range(_MAX_HOPS):
        item = as_object(item)
        if not isinstance(reference := item.get("$ref"), str):
            return as_object(item)
        item = as_object(target(document, reference)) | {key: item[key] for key in item if key != "$ref"}
    raise ValueError(f"$ref {reference!r} is part of a cycle that never ends")


def as_object(item: Json) -> dict[str, Json]:
    if item is None or isinstance(item, bool):
        return {}
    if not isinstance(item, dict):
        raise ValueError(f"expected an object, found {str(item)[:60]!r}")
    return item


def as_list(items: Json) -> list[Json]:
    if items is not None and not isinstance(items, list):
        raise ValueError(f"expected a list, found {str(items)[:60]!r}")
    return items or []
