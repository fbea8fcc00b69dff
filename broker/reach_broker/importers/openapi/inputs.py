"""An operation's parameters and body as one flat object, which is what a model fills in best."""

import re
from collections.abc import Collection
from typing import get_args

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi import media
from reach_broker.importers.openapi.binding import Body, BodyField, Location, Parameter, is_among
from reach_broker.importers.openapi.dialect import Translator, without_required
from reach_broker.importers.openapi.references import as_list, as_object, resolve

_LOCATIONS = get_args(Location)
_BASE64 = {"type": "string", "contentEncoding": "base64"}
_FILE = {
    "description": "A file: its bytes in base64, alone or with a filename.",
    "anyOf": [
        _BASE64,
        {
            "type": "object",
            "properties": {
                "base64": _BASE64,
                "filename": {"type": "string"},
                "content_type": {"type": "string"},
            },
            "required": ["base64"],
            "additionalProperties": False,
        },
    ],
}
# A body with one of these says more than its list of properties does, so it stays whole.
_NOT_FLAT = frozenset(
    {"anyOf", "oneOf", "not", "if", "patternProperties", "dependentRequired", "dependentSchemas"}
    | {"minProperties", "maxProperties", "discriminator"}
)


class Inputs:
    def __init__(self, translator: Translator, omitted: Collection[str]) -> None:
        self._translator = translator
        self._omitted = omitted
        self.left_out: set[str] = set()
        """The omitted names that this operation declares."""
        self._properties: dict[str, Json] = {}
        self._required: list[str] = []
        self._together: dict[str, list[str]] = {}

    def schema(self) -> dict[str, Json]:
        schema = {"type": "object", "properties": self._properties, "additionalProperties": False}
        rules = {"required": self._required, "dependentRequired": self._together}
        return self._translator.bundle(schema | {keyword: rule for keyword, rule in rules.items() if rule})

    def add_parameters(self, path: str, written: list[dict[str, Json]]) -> list[Parameter]:
        for parameter in written:
            if parameter["in"] not in _LOCATIONS:
                raise ValueError(
                    f"parameter {parameter['name']!r} is in {parameter['in']!r}, which is not supported"
                )
        declared = {parameter["name"]: parameter for parameter in written if parameter["in"] == "path"}
        in_path = [
            declared.get(name, {"name": name, "in": "path", "schema": {"type": "string"}})
            for name in dict.fromkeys(re.findall(r"\{([^{}]+)\}", path))
        ]
        others = [p for p in written if p["in"] != "path" and not self._omits(p["in"], p["name"])]
        # Sorted, so that which of two namesakes keeps the plain name does not depend on the file's order.
        others.sort(key=lambda parameter: _LOCATIONS.index(parameter["in"]))
        return [self._add_parameter(parameter) for parameter in in_path + others]

    def _omits(self, location: str, name: str) -> bool:
        if is_omitted := is_among(location, name, self._omitted):
            self.left_out.add(name)
        return is_omitted

    def _add_parameter(self, written: dict[str, Json]) -> Parameter:
        name, location, schema = written["name"], written["in"], written.get("schema")
        style = written.get("style", "form" if location in ("query", "cookie") else "simple")
        if content := as_object(written.get("content")):
            media_type = media.easiest(content)
            schema = as_object(content[media_type]).get("schema")
            style = "json" if media.kind_of(media_type) == "json" else style
        is_required = location == "path" or written.get("required") is True
        key = name if name not in self._properties else self._free(f"{location}_{name}")
        plain = as_object(schema)
        translated = self._translator.translate({k: v for k, v in plain.items() if k != "default"})
        default = {"default": plain["default"]} if "default" in plain else {}
        self._add(key, translated | default, written, is_required)
        explode = written.get("explode", style == "form")
        return Parameter(key=key, name=name, location=location, style=style, explode=explode)

    def add_body(self, written: dict[str, Json], preferred: Collection[str]) -> Body | None:
        content = as_object(written.get("content"))
        if not content:
            return None
        media_type = media.easiest([name for name in content if media.essence(name) in preferred] or content)
        described = as_object(content[media_type])
        parts = self._translator.parts(described.get("schema"))
        if "*" in media_type:
            media_type = _concrete(media_type, parts)
        body = Body(
            media_type=media_type, kind=media.kind_of(media_type), required=written.get("required") is True
        )
        if body.kind in ("text", "binary"):
            body.key = self._free("body")
            as_text = {"type": "string", "contentMediaType": media_type}
            self._add(body.key, _FILE if body.kind == "binary" else as_text, written, body.required)
            return body
        fields = self._fields(parts)
        if body.kind != "json":
            self._encode_fields(body, fields, as_object(described.get("encoding")))
        schemas = {name: self._field_schema(found, body.fields.get(name)) for name, found in fields.items()}
        required = [
            name for part in parts if isinstance(part.get("required"), list) for name in part["required"]
        ]
        required += [name for name, found in fields.items() if as_object(found[0]).get("required") is True]
        declared = {name for part in parts for name in as_object(part.get("properties"))}
        is_flat = bool(declared) and all(map(_is_flat, parts)) and declared.issuperset(required)
        required = [name for name in dict.fromkeys(required) if name in schemas]
        is_spread = is_flat and self._properties.keys().isdisjoint(schemas)
        body.keys = list(schemas) if is_spread else []
        if body.kind == "form":
            body.other_names = sorted(declared.difference(body.keys))
        if is_spread:
            self._properties |= schemas
            if body.required:
                self._required += required
            elif required:
                self._together = dict.fromkeys(schemas, required)
            return body
        body.key = self._free("body")
        if is_flat or any(field.is_file for field in body.fields.values()):
            whole = {"type": "object", "properties": schemas, "required": required}
        elif not declared.isdisjoint(self._omitted):
            dropped = declared.difference(schemas)
            whole = {"allOf": [self._translator.translate(_without(part, dropped)) for part in parts]}
        else:
            whole = as_object(self._translator.translate(described.get("schema")))
        self._add(
            body.key, whole if body.kind == "json" else whole | {"type": "object"}, written, body.required
        )
        return body

    def _fields(self, parts: list[dict[str, Json]]) -> dict[str, list[Json]]:
        """Each property that a caller may send, with every schema that describes it."""
        fields: dict[str, list[Json]] = {}
        for part in parts:
            for name, schema in as_object(part.get("properties")).items():
                fields.setdefault(name, []).append(schema)
        return {
            name: found
            for name, found in fields.items()
            if not self._omits("body", name) and not any(map(self._translator.is_hidden, found))
        }

    def _encode_fields(self, body: Body, fields: dict[str, list[Json]], encodings: dict[str, Json]) -> None:
        for name, found in fields.items():
            encoding = as_object(encodings.get(name))
            content_type = str(encoding.get("contentType", "")).partition(",")[0].strip()
            style = encoding.get("style", "json" if media.kind_of(content_type) == "json" else "form")
            field = BodyField(
                style=style,
                explode=encoding.get("explode", style == "form"),
                is_file=body.kind == "multipart" and _is_binary(self._item(found[0])),
                content_type=content_type if content_type and "*" not in content_type else None,
            )
            if field != BodyField():
                body.fields[name] = field

    def _item(self, schema: Json) -> dict[str, Json]:
        """The schema of one value of a field that may be optional or a list."""
        found = self._present(schema)
        return self._present(found.get("items")) if "items" in found else found

    def _present(self, schema: Json) -> dict[str, Json]:
        found = resolve(self._translator.document, schema)
        branches = [b for b in as_list(found.get("anyOf") or found.get("oneOf")) if b != {"type": "null"}]
        return resolve(self._translator.document, branches[0]) if len(branches) == 1 else found

    def _field_schema(self, found: list[Json], field: BodyField | None) -> Json:
        if field and field.is_file:
            return {"type": "array", "items": _FILE} if "items" in self._present(found[0]) else _FILE
        translated = [self._translator.translate(schema) for schema in found]
        return translated[0] if len(translated) == 1 else {"allOf": translated}

    def _add(self, key: str, schema: dict[str, Json], written: dict[str, Json], is_required: bool) -> None:
        description = written.get("description")
        self._properties[key] = schema | {"description": str(description)} if description else schema
        if is_required:
            self._required.append(key)

    def _free(self, key: str) -> str:
        while key in self._properties:
            key += "_"
        return key


def _is_flat(part: dict[str, Json]) -> bool:
    return _NOT_FLAT.isdisjoint(part) and part.get("additionalProperties", False) is False


def _without(part: dict[str, Json], names: set[str]) -> dict[str, Json]:
    """One part of a schema, less these properties and the other parts."""
    own = {keyword: rule for keyword, rule in part.items() if keyword not in ("$ref", "allOf")}
    own["properties"] = {n: s for n, s in as_object(part.get("properties")).items() if n not in names}
    return as_object(without_required(own, names))


def _is_binary(schema: dict[str, Json]) -> bool:
    if schema.get("type") == "file" or "binary" in (schema.get("format"), schema.get("contentEncoding")):
        return True
    held = schema.get("contentMediaType")
    return isinstance(held, str) and "contentEncoding" not in schema and media.kind_of(held) == "binary"


def _concrete(media_range: str, parts: list[dict[str, Json]]) -> str:
    if media_range.startswith("text/"):
        return "text/plain"
    is_json = media_range.startswith(("*/", "application/")) and not any(map(_is_binary, parts))
    return "application/json" if is_json else "application/octet-stream"
