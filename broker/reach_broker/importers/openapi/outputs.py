"""What an operation answers when it succeeds, as `read_response` gives it."""

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi import media
from reach_broker.importers.openapi.dialect import Translator
from reach_broker.importers.openapi.references import as_object, resolve

_BINARY = {
    "type": "object",
    "properties": {
        "content_type": {"type": "string"},
        "base64": {"type": "string", "contentEncoding": "base64"},
    },
    "required": ["content_type", "base64"],
}


def successes(document: Json, operation: dict[str, Json]) -> dict[str, dict[str, Json]]:
    """The content of each 2xx response, by status."""
    responses = sorted(as_object(operation.get("responses")).items())
    return {
        status: as_object(resolve(document, r).get("content")) for status, r in responses if status[:1] == "2"
    }


def accept(contents: dict[str, dict[str, Json]]) -> str | None:
    return (
        ", ".join(dict.fromkeys(media.easiest(content) for content in contents.values() if content)) or None
    )


def output_schema(translator: Translator, contents: dict[str, dict[str, Json]]) -> dict[str, Json] | None:
    """None where the document leaves any success undescribed."""
    choices: list[Json] = []
    for status, content in contents.items():
        choice = {"type": "null"} if status in ("204", "205") else _described(translator, content)
        if not choice:
            return None
        if choice not in choices:
            choices.append(choice)
    if not choices:
        return None
    return translator.bundle(choices[0] if len(choices) == 1 else {"anyOf": choices})


def _described(translator: Translator, content: dict[str, Json]) -> dict[str, Json]:
    if not content:
        return {}
    media_type = media.easiest(content)
    schema = as_object(content[media_type]).get("schema")
    written = resolve(translator.document, schema)
    kind = media.kind_of(media_type)
    if written.get("type") == "file" or written.get("format") == "binary":
        return _BINARY if kind == "binary" and "*" not in media_type else {}
    if kind == "json" or media_type == "*/*":
        return as_object(translator.translate(schema))
    return {"type": "string"} if kind in ("text", "form") else _BINARY
