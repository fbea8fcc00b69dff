"""An OpenAPI document as a list of tools."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import urljoin, urlsplit

from pydantic import ValidationError

from reach_broker.importers.documents import DocumentError, Json, load_document
from reach_broker.importers.openapi import outputs, swagger
from reach_broker.importers.openapi.binding import SAFE_METHODS, Binding
from reach_broker.importers.openapi.dialect import Translator
from reach_broker.importers.openapi.inputs import Inputs
from reach_broker.importers.openapi.references import as_list, as_object, resolve
from reach_broker.importers.tools import Skipped, Tool, check_tool, explain
from reach_broker.schemas import Schema
from reach_contracts import ids, limits

MAX_EXPANDED_BYTES = 256 * limits.MIB
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_DESCRIPTION_CHARS = 8_000
# These belong to the bridge, whatever the document says.
_OWN_HEADERS = frozenset(
    {"accept", "authorization", "connection", "content-length", "content-type", "host", "transfer-encoding"}
)


@dataclass
class Api:
    title: str
    version: str
    """The document's own, as written. It need not be a capability's version."""
    base_url: str | None
    """None if the document names no absolute one."""
    tools: list[Tool] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_openapi(
    data: bytes,
    *,
    url: str = "",
    base_url: str | None = None,
    api_key: tuple[str, str] | None = None,
    omit_parameters: Collection[str] = (),
    prefer_media_types: Collection[str] = (),
) -> Api:
    """An operation that cannot be translated is skipped. A file that is not OpenAPI raises DocumentError.

    `url` is where the document came from, for a relative server, and `base_url` replaces every server.
    `api_key` is the location and name of the key that the bridge supplies. `omit_parameters` are left out
    wherever they stand. `prefer_media_types` choose among request bodies, ahead of JSON.
    """
    document = load_document(data)
    if not isinstance(document, dict) or not re.match(r"2$|2\.0|3\.[01]", _version(document)):
        raise DocumentError(
            "not an OpenAPI document: it needs `openapi: 3.0.x` or `3.1.x`, or `swagger: '2.0'`"
        )
    try:
        return _Reader(document, url, base_url, api_key, omit_parameters, prefer_media_types).read()
    except ValueError as error:
        raise DocumentError(f"the OpenAPI document cannot be imported: {error}") from None


def _version(document: dict[str, Json]) -> str:
    return str(document.get("openapi") or document.get("swagger"))


class _Reader:
    def __init__(
        self,
        document: Json,
        url: str,
        base_url: str | None,
        api_key: tuple[str, str] | None,
        omitted: Collection[str],
        preferred: Collection[str],
    ) -> None:
        self._document = document
        self._has_own_servers = base_url is None
        self._omitted = omitted
        self._preferred = preferred
        self._is_swagger = _version(document).startswith("2")
        self._requests = Translator(document, "request")
        self._responses = Translator(document, "response")
        self._credentials = self._api_keys()
        if api_key:
            self._credentials.add(_place({"in": api_key[0], "name": api_key[1]}))
        info = as_object(document.get("info"))
        scheme = urlsplit(url).scheme
        server = swagger.base_url(document, scheme) if self._is_swagger else _first_server(document)
        self._api = Api(
            str(info.get("title", "")),
            str(info.get("version", "")),
            base_url or _absolute(url, server or "/"),
        )

    def read(self) -> Api:
        operations = self._operations()
        names = [_name(method, path, operation) for method, path, _, operation in operations]
        uses = Counter(names)
        expanded = 0
        for name, (method, path, item, operation) in zip(names, operations, strict=True):
            if uses[name] > 1:
                name = f"{name}_{method}_{ids.digest(path)[:6]}"
            try:
                text = json.dumps(self._tool(name, method, path, item, as_object(operation)))
            except (ValueError, TypeError, RecursionError) as error:
                reason = explain(error) if isinstance(error, ValidationError) else str(error)
                self._api.skipped.append(Skipped(f"{method.upper()} {path}: {reason}", name))
                continue
            expanded += len(text)
            if expanded > MAX_EXPANDED_BYTES:
                raise ValueError(
                    f"its schemas expand to over {MAX_EXPANDED_BYTES // limits.MIB} MiB; split it"
                )
            # Through text, so that no two tools share a mutable part.
            self._api.tools.append(json.loads(text))
        return self._api

    def _operations(self) -> list[tuple[str, str, Json, Json]]:
        operations: list[tuple[str, str, Json, Json]] = []
        for path, written in as_object(self._document.get("paths")).items():
            if path.startswith("x-"):
                continue
            try:
                if not path.startswith("/"):
                    raise ValueError("a path starts with /")
                item = resolve(self._document, written)
            except ValueError as error:
                self._api.skipped.append(Skipped(str(error), path))
            else:
                operations += [(method, path, item, item[method]) for method in item if method in _METHODS]
        for name in as_object(self._document.get("webhooks")):
            self._api.skipped.append(Skipped("a webhook is called by the API, not by its clients", name))
        return operations

    def _tool(self, name: str, method: str, path: str, item: Json, operation: dict[str, Json]) -> Tool:
        operation = operation | {"parameters": self._parameters(item, operation)}
        if self._is_swagger:
            operation = swagger.upgrade(self._document, operation)
        inputs = Inputs(self._requests, self._omitted)
        binding = Binding(
            method=method.upper(),
            path=path,
            parameters=inputs.add_parameters(path, operation["parameters"]),
            body=inputs.add_body(resolve(self._document, operation.get("requestBody")), self._preferred),
        )
        binding.omitted = sorted(inputs.left_out)
        if self._has_own_servers and (server := _first_server(operation) or _first_server(item)):
            binding.server = _absolute(self._api.base_url or "", server)
            if binding.server is None:
                raise ValueError(f"its server {server[:200]!r} is not a whole URL; give one with --base-url")
        tool: Tool = {
            "name": name,
            "description": _description(name, method, path, operation),
            "input_schema": inputs.schema(),
            "idempotent": binding.method in SAFE_METHODS,
            "strict_output": False,
            "tags": _tags(operation),
        }
        check_tool(tool)
        try:
            contents = outputs.successes(self._document, operation)
            binding.accept = outputs.accept(contents)
            if method != "head" and (schema := outputs.output_schema(self._responses, contents)):
                Schema(schema)
                tool["output_schema"] = schema
        except (ValueError, TypeError) as error:
            self._api.warnings.append(f"{name}: its replies will not be checked: {error}")
        return tool | {"binding": binding.model_dump(mode="json")}

    def _parameters(self, item: Json, operation: dict[str, Json]) -> list[dict[str, Json]]:
        found = {}
        for written in as_list(item.get("parameters")) + as_list(operation.get("parameters")):
            parameter = resolve(self._document, written)
            if parameter.get("name") is None or "in" not in parameter:
                raise ValueError("a parameter lacks its `name` or its `in`")
            place = _place(parameter)
            if place not in self._credentials and not (place[0] == "header" and place[1] in _OWN_HEADERS):
                found[place] = parameter | {"name": str(parameter["name"])}
        return list(found.values())

    def _api_keys(self) -> set[tuple[str, str]]:
        components = as_object(self._document.get("components"))
        schemes = as_object(components.get("securitySchemes") or self._document.get("securityDefinitions"))
        return {_place(s) for s in map(as_object, schemes.values()) if s.get("type") == "apiKey"}


def _absolute(base: str, server: str) -> str | None:
    url = urljoin(base, server)
    return url.rstrip("/") if url.startswith(("http://", "https://")) and "{" not in url else None


def _place(parameter: dict[str, Json]) -> tuple[str, str]:
    location, name = str(parameter.get("in")), str(parameter.get("name"))
    return location, name.lower() if location == "header" else name


def _first_server(holder: dict[str, Json]) -> str:
    server = as_object(next(iter(as_list(holder.get("servers"))), None))
    url = str(server.get("url", ""))
    defaults = {
        f"{{{name}}}": as_object(v).get("default") for name, v in as_object(server.get("variables")).items()
    }
    return re.sub(
        r"\{[^{}]*\}", lambda m: m[0] if defaults.get(m[0]) is None else str(defaults[m[0]]), url[:2_000]
    )


def _name(method: str, path: str, operation: Json) -> str:
    if isinstance(operation, dict) and operation.get("operationId"):
        return str(operation["operationId"])
    return "_".join([method, *re.findall(r"[^\W_]+", path.replace("{", "by_"))])


def _description(name: str, method: str, path: str, operation: dict[str, Json]) -> str:
    said = dict.fromkeys(str(operation.get(key) or "").strip() for key in ("summary", "description"))
    if text := "\n\n".join(filter(None, said)):
        return text[:_DESCRIPTION_CHARS]
    # Search needs words, and the name and the path are all there is.
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name)))
    return f"{words.capitalize()} ({method.upper()} {path})"


def _tags(operation: dict[str, Json]) -> dict[str, str]:
    groups = as_list(operation.get("tags"))
    tags = {"group": str(groups[0])} if groups else {}
    return tags | {"deprecated": "true"} if operation.get("deprecated") is True else tags
