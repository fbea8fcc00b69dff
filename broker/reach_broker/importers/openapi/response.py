"""An HTTP reply as a JSON value. Nothing that a service sends makes this fail."""

import base64
import json
from collections.abc import Mapping
from email.message import Message

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi import media
from reach_broker.importers.openapi.binding import Binding


def read_response(binding: Binding, status: int, headers: Mapping[str, str], body: bytes) -> Json:
    """JSON as itself, text as a string, nothing as None, and the rest as {content_type, base64}."""
    if status in (204, 205, 304) or binding.method == "HEAD":
        return None
    stated = next((value for name, value in headers.items() if name.lower() == "content-type"), None)
    content_type = stated or (binding.accept or "application/json").partition(",")[0]
    kind = media.kind_of(content_type)
    if not body:
        return "" if kind == "text" else None
    if kind in ("json", "text", "form"):
        header = Message()
        header["Content-Type"] = content_type
        try:
            text = body.decode(header.get_content_charset("utf-8")).removeprefix("\ufeff")
        except (ValueError, LookupError):
            return _binary(stated, body)
        # Services often label JSON as plain text or HTML, so the document's word counts too.
        expects_json = media.kind_of(binding.accept or "") == "json" and text.lstrip().startswith(("{", "["))
        return _json_or_text(text) if kind == "json" or expects_json else text
    return _binary(stated, body)


def _json_or_text(text: str) -> Json:
    try:
        value = json.loads(text)
        # NaN and lone surrogates parse, but cannot be passed on.
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return text
    return value


def _binary(content_type: str | None, body: bytes) -> dict[str, str]:
    name = media.essence(content_type or "application/octet-stream")
    return {"content_type": name, "base64": base64.b64encode(body).decode()}
