"""OpenAPI's schema dialects as self-contained JSON Schema 2020-12."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Literal

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi.references import as_list, as_object, target
from reach_broker.schemas.keywords import map_subschemas, subschemas
from reach_broker.schemas.patterns import is_usable
from reach_contracts.ids import digest

_DROPPED = frozenset(
    {
        "$id",
        "$schema",
        "$anchor",
        "$defs",
        "definitions",
        "xml",
        "externalDocs",
        "discriminator",
        "nullable",
        "id",
    }
)
_DEFS = "#/$defs/"
_COMPONENT = re.compile(r"#/(?:components/schemas|definitions)/([\w.-]+)", re.A)
_MAX_MERGED = 256


class Translator:
    """For one direction: a request leaves out readOnly properties, and a response writeOnly ones."""

    def __init__(self, document: dict[str, Json], direction: Literal["request", "response"]) -> None:
        self.document = document
        self._is_request = direction == "request"
        self._ref_has_siblings = not str(document.get("openapi", "3.0")).startswith("3.0")
        self._references: dict[str, str] = {}
        self._definitions: dict[str, tuple[Json, list[str]]] = {}

    def translate(self, schema: Json) -> Json:
        if isinstance(schema, bool):
            return schema
        written = as_object(schema)
        kept = {
            k: v for k, v in written.items() if k not in _DROPPED and (k[:2] != "x-" or k == "x-sensitive")
        }
        if "$ref" in kept and not self._ref_has_siblings:
            kept = {
                key: kept[key] for key in ("$ref", "description", "writeOnly", "x-sensitive") if key in kept
            }
        self._settle_properties(kept)
        _modernise(kept)
        if "discriminator" in written and "oneOf" in kept and "anyOf" not in kept:
            # The discriminator chooses the branch, so the branches themselves often overlap.
            kept["anyOf"] = kept.pop("oneOf")
        if self._is_request and "default" in kept:
            # The broker fills defaults in, which would overwrite fields that an update left alone.
            default = json.dumps(kept.pop("default"), ensure_ascii=False)
            kept["description"] = f"{kept.get('description', '')} Default: {default}.".strip()
        translated = map_subschemas(kept, self.translate)
        if "$ref" in translated:
            translated["$ref"] = _DEFS + self._name(str(translated["$ref"]))
        return (
            _or_null(translated)
            if True in (written.get("nullable"), written.get("x-nullable"))
            else translated
        )

    def bundle(self, schema: dict[str, Json]) -> dict[str, Json]:
        """A translated schema with the definitions that it needs, and no others."""
        needed: dict[str, Json] = {}
        pending = list(_used(schema))
        while pending:
            if (name := pending.pop()) not in needed:
                if name not in self._definitions:
                    definition = self.translate(target(self.document, self._references[name]))
                    self._definitions[name] = definition, list(_used(definition))
                needed[name], uses = self._definitions[name]
                pending += uses
        return schema | {"$defs": dict(sorted(needed.items()))} if needed else schema

    def parts(self, schema: Json) -> list[dict[str, Json]]:
        """An untranslated schema and all that it includes through $ref and allOf."""
        found = [as_object(schema)]
        for part in found:
            if "$ref" in part:
                found.append(as_object(target(self.document, str(part["$ref"]))))
            found += map(as_object, as_list(part.get("allOf")))
            if len(found) > _MAX_MERGED:
                raise ValueError(f"$ref and allOf form a cycle, or join more than {_MAX_MERGED} schemas")
        return found

    def is_hidden(self, schema: Json) -> bool:
        keyword = "readOnly" if self._is_request else "writeOnly"
        return next((part[keyword] for part in self.parts(schema) if keyword in part), None) is True

    def _settle_properties(self, schema: dict[str, Json]) -> None:
        required = schema.pop("required", None)
        names = list(required) if isinstance(required, list) else []
        properties = as_object(schema.get("properties"))
        names += [name for name, sub in properties.items() if as_object(sub).get("required") is True]
        # `required` may name a property that another part of an allOf declares.
        members = as_list(schema.get("allOf"))
        is_asked = names or any("required" in as_object(member) for member in members)
        parts = self.parts(schema) if is_asked else [schema]
        hidden = {
            name
            for part in parts
            for name, sub in as_object(part.get("properties")).items()
            if self.is_hidden(sub)
        }
        if members and hidden:
            schema["allOf"] = [without_required(member, hidden) for member in members]
        if "properties" in schema:
            # A response keeps them declared, so that one sent anyway is still known to be secret.
            schema["properties"] = {
                n: s for n, s in properties.items() if not (self._is_request and n in hidden)
            }
        if names := [name for name in dict.fromkeys(map(str, names)) if name not in hidden]:
            schema["required"] = names

    def _name(self, reference: str) -> str:
        match = _COMPONENT.fullmatch(reference)
        if match and self._references.setdefault(match[1], reference) == reference:
            return match[1]
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2]) + "-" + digest(reference)[:8]
        self._references[name] = reference
        return name


def without_required(schema: Json, names: Collection[str]) -> Json:
    if not isinstance(required := as_object(schema).get("required"), list):
        return schema
    return schema | {"required": [name for name in required if str(name) not in names]}


def _modernise(schema: dict[str, Json]) -> None:
    for keyword in ("description", "title", "format", "pattern"):
        if keyword in schema and not isinstance(schema[keyword], str):
            del schema[keyword]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if not isinstance(schema.get("examples", []), list):
        del schema["examples"]
    if "example" in schema:
        schema.setdefault("examples", [schema.pop("example")])
    if schema.get("enum") == []:
        # Generators write this, though to the letter it would refuse every value.
        del schema["enum"]
    if schema.get("type") == "file":
        schema |= {"type": "string", "format": "binary"}
    if isinstance(schema.get("items"), list):
        # OpenAPI has no tuples here; documents that write a list mean a choice.
        schema["items"] = {"anyOf": schema["items"]} if schema["items"] else {}
    if "pattern" in schema and not is_usable(schema["pattern"]):
        # Written for another language's engine. The service still checks it.
        schema["description"] = f"{schema.get('description', '')} Pattern: {schema.pop('pattern')}".strip()


def _or_null(schema: dict[str, Json]) -> dict[str, Json]:
    if not isinstance(schema.get("type"), str) or schema.keys() & {
        "$ref",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "const",
    }:
        wording = {key: schema.pop(key) for key in ("description", "title") if key in schema}
        return wording | {"anyOf": [schema, {"type": "null"}]}
    if "enum" in schema and None not in as_list(schema["enum"]):
        schema["enum"] = [*as_list(schema["enum"]), None]
    return schema | {"type": list(dict.fromkeys([schema["type"], "null"]))}


def _used(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict):
        if "$ref" in schema:
            yield schema["$ref"].removeprefix(_DEFS)
        for _, sub in subschemas(schema):
            yield from _used(sub)
