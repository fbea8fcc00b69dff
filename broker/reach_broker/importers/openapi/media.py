"""Media types."""

from collections.abc import Iterable

from reach_broker.importers.openapi.binding import BodyKind

_EASIEST_FIRST = ("json", "form", "multipart", "text", "binary")


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def kind_of(media_type: str) -> BodyKind:
    name = essence(media_type)
    if name.endswith(("/json", "+json")):
        return "json"
    if name == "application/x-www-form-urlencoded":
        return "form"
    if name == "multipart/form-data":
        return "multipart"
    if name.startswith("text/") or name.endswith(("/xml", "+xml", "yaml", "ndjson", "/jsonl", "/graphql")):
        return "text"
    return "binary"


def easiest(media_types: Iterable[str]) -> str:
    return min(
        media_types,
        key=lambda name: (_EASIEST_FIRST.index(kind_of(name)), essence(name) != "application/json"),
    )
