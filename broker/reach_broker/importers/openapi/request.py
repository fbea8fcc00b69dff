"""A call's parameters as an HTTP request. No value can change which resource or headers the request has."""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit, urlunsplit

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi import styles
from reach_broker.importers.openapi.binding import Binding, Body, BodyField, Encoding

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_PLACEHOLDER = re.compile(r"(\{[^{}]+\})")
_OCTETS = "application/octet-stream"


class RequestError(ValueError):
    """The caller's parameters cannot be sent. The message quotes none of their values."""


class HttpRequest(NamedTuple):
    method: str
    url: str
    """Fully encoded. Send it as it is: a client that normalises it would undo the escaping of `..`."""
    headers: dict[str, str]
    body: bytes


class _Names:
    """A key of an exploded object becomes a name, and must not stand in for another parameter.

    The query and a form share one set of names, since many servers read them as one.
    """

    def __init__(self, binding: Binding, fixed_query: str, omitted: Collection[str]) -> None:
        self.omitted = {*binding.omitted, *omitted}
        self._taken: set[str] = set()
        self.take([*self.omitted, *(parameter.name for parameter in binding.parameters)])
        self.take([name for name, _ in parse_qsl(fixed_query, keep_blank_values=True)])
        if binding.body and binding.body.kind in ("form", "multipart"):
            self.take([*binding.body.keys, *binding.body.other_names])

    def take(self, names: Collection[str]) -> None:
        self._taken.update(map(styles.escape, names))

    def pairs(self, key: str, name: str, value: Json, encoding: Encoding) -> list[tuple[str, str]]:
        pairs = styles.pairs(name, value, encoding, styles.escape)
        made = {each for each, _ in pairs}
        # To PHP and Rails, `user[]` is `user`.
        stems = {each.partition("%5B")[0] for each in made} if encoding.style != "deepObject" else set()
        own = styles.escape(name)
        if ((made | stems) - {own, own.partition("%5B")[0]}) & self._taken:
            raise RequestError(f"{key} has a key that is another parameter's name; remove it")
        self._taken |= made
        return pairs


def build_request(
    binding: Binding, base_url: str, params: dict[str, Json], omitted: Collection[str] = ()
) -> HttpRequest:
    """`omitted` are names that no caller may send, whether or not the operation declares them."""
    headers = {"Accept": binding.accept} if binding.accept else {}
    in_path: dict[str, str] = {}
    query: list[tuple[str, str]] = []
    cookies: list[tuple[str, str]] = []
    base = urlsplit(base_url)
    # Some documents tell operations apart by a fixed query or a fragment in the path.
    template, _, fixed_query = binding.path.partition("#")[0].partition("?")
    names = _Names(binding, f"{base.query}&{fixed_query}", omitted)
    for parameter in binding.parameters:
        if (value := params.get(parameter.key)) is None:
            continue
        if parameter.location == "path":
            in_path[parameter.name] = styles.inline(parameter, value, styles.escape)
        elif parameter.location == "header":
            headers[parameter.name] = _header(styles.inline(parameter, value, str), parameter.key)
        else:
            pairs = names.pairs(parameter.key, parameter.name, value, parameter)
            (query if parameter.location == "query" else cookies).extend(pairs)
    if cookies:
        headers["Cookie"] = "; ".join(map("=".join, cookies))
    body = b""
    if binding.body and (content := _content(binding.body, params, names)):
        headers["Content-Type"], body = content
    full_query = "&".join(filter(None, [base.query, _fill(fixed_query, in_path), *map("=".join, query)]))
    segments = (_fill(segment, in_path) for segment in template.split("/"))
    path = "/".join(
        segment.replace(".", "%2E") if segment in (".", "..") else segment for segment in segments
    )
    url = urlunsplit((base.scheme, base.netloc, base.path.rstrip("/") + path, full_query, ""))
    return HttpRequest(binding.method, url, headers, body)


def _fill(template: str, values: dict[str, str]) -> str:
    pieces = _PLACEHOLDER.split(template)
    for at, piece in enumerate(pieces):
        pieces[at] = values.get(piece[1:-1], "") if at % 2 else quote(piece, safe="%:@!$&'()*+,;=")
        # Without it the request would go to the collection instead of one of its members.
        if at % 2 and not pieces[at]:
            raise RequestError(f"{piece[1:-1]} is part of the path and must not be empty")
    return "".join(pieces)


def _header(text: str, key: str) -> str:
    if _CONTROL.search(text):
        raise RequestError(f"{key} is sent in a header and must not hold line breaks or control characters")
    return text.strip(" \t")


def _content(body: Body, params: dict[str, Json], names: _Names) -> tuple[str, bytes] | None:
    if body.key is None:
        value: Json = {key: params[key] for key in body.keys if key in params}
        if not value and not body.required:
            return None
    elif body.key in params:
        value = params[body.key]
    else:
        return None
    if body.kind != "binary" and isinstance(value, dict) and (unwanted := names.omitted & value.keys()):
        raise RequestError(f"{min(unwanted)} is left out of this API's calls; remove it")
    match body.kind:
        case "json":
            return body.media_type, styles.as_json(value).encode()
        case "text":
            return body.media_type, styles.as_text(value).encode()
        case "binary":
            content_type, data = _file(value, body.key or "body")
            return content_type or body.media_type, data
    fields = [
        (name, item, body.fields.get(name, BodyField())) for name, item in value.items() if item is not None
    ]
    if body.kind == "form":
        names.take(value)
        pairs = (
            pair for name, item, field in fields for pair in names.pairs(body.key or name, name, item, field)
        )
        return body.media_type, "&".join(map("=".join, pairs)).encode()
    parts = [part for name, item, field in fields for part in _parts(name, item, field)]
    # No part can contain its own hash, and the same call gives the same bytes.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:40]
    line = f"--{boundary}".encode()
    data = b"".join(line + b"\r\n" + part + b"\r\n" for part in parts) + line + b"--\r\n"
    return f"multipart/form-data; boundary={boundary}", data


def _parts(name: str, value: Json, field: BodyField) -> Iterator[bytes]:
    if field.is_file:
        for item in value if isinstance(value, list) else [value]:
            content_type, data = _file(item, name)
            filename = item.get("filename", name) if isinstance(item, dict) else name
            yield _part(name, data, content_type or field.content_type or _OCTETS, filename)
    elif field.style == "json" or isinstance(value, dict):
        yield _part(name, styles.as_json(value).encode(), field.content_type or "application/json")
    elif isinstance(value, list) and field.explode:
        for item in value:
            yield from _parts(name, item, field)
    else:
        for key, text in styles.pairs(name, value, field, str):
            yield _part(key, text.encode(), field.content_type)


def _part(name: str, data: bytes, content_type: str | None, filename: str | None = None) -> bytes:
    head = f'Content-Disposition: form-data; name="{_quoted(name)}"'
    if filename is not None:
        head += f'; filename="{_quoted(filename)}"'
    if content_type:
        head += f"\r\nContent-Type: {content_type}"
    return f"{head}\r\n\r\n".encode() + data


def _quoted(text: str) -> str:
    return re.sub(r'[\x00-\x1f"\\]', lambda match: f"%{ord(match[0]):02X}", text)


def _file(value: Json, key: str) -> tuple[str, bytes]:
    described = value if isinstance(value, dict) else {"base64": value}
    try:
        data = base64.b64decode("".join(described["base64"].split()), validate=True)
    except ValueError:
        raise RequestError(f"{key} is a file and must be given in base64") from None
    return _header(described.get("content_type", ""), f"the content_type of {key}"), data
