"""Parameters written the short way, `{city: string, days: {type: integer, minimum: 1}}`, as JSON Schema."""

import re

from reach_broker.importers.documents import Json
from reach_broker.schemas.spelling import plain

_TYPES = {
    **{
        name: {"type": name} for name in ("string", "integer", "number", "boolean", "object", "array", "null")
    },
    **{
        name: {"type": "string", "format": name}
        for name in ("date", "date-time", "time", "email", "uuid", "uri")
    },
    "any": {},
}
_ALIASES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
    "datetime": "date-time",
    "url": "uri",
}
_KEYWORD_NAMES = (
    "type description title default examples enum const format pattern minLength maxLength minimum maximum "
    "exclusiveMinimum exclusiveMaximum multipleOf items minItems maxItems uniqueItems properties required "
    "additionalProperties minProperties maxProperties anyOf oneOf allOf not writeOnly deprecated x-sensitive"
)
_KEYWORDS = {plain(name): name for name in _KEYWORD_NAMES.split()} | {
    "min": "minimum",
    "max": "maximum",
    "sensitive": "x-sensitive",
}
_LIST_OF = re.compile(r"(.+)\[\]|(?:list|array)\[(.+)\]")


def to_schema(fields: Json, *, require: bool = True) -> dict[str, Json]:
    """A full JSON Schema passes unchanged. Raises ValueError, naming the field.

    A bare type is required, unless it ends in `?` or `require` is false. A mapping of keywords is required
    if it says `required: true`.
    """
    if fields is None:
        return {"type": "object"}
    if not isinstance(fields, dict):
        raise ValueError("write names with their types, such as {order_id: string}, or a JSON Schema")
    return fields if _is_full_schema(fields) else _object(fields, "", require)


def _is_full_schema(fields: dict[str, Json]) -> bool:
    if not fields.keys().isdisjoint(("$schema", "$ref", "$defs", "allOf", "anyOf", "oneOf")):
        return True
    if isinstance(properties := fields.get("properties"), dict) and "type" not in fields:
        return fields.keys() <= set(_KEYWORDS.values()) and all(
            isinstance(p, dict) for p in properties.values()
        )
    return fields.get("type") == "object" and (
        "properties" in fields or fields.keys() <= set(_KEYWORDS.values())
    )


def _object(fields: dict[str, Json], place: str, require: bool) -> dict[str, Json]:
    properties, required = {}, []
    for written, field in fields.items():
        name = written.removesuffix("?")
        optional = name != written or (isinstance(field, str) and field.endswith("?"))
        properties[name] = _field(field, f"{place}{name}", require)
        if field.get("required") is True if _is_keywords(field) else require and not optional:
            required.append(name)
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _is_keywords(field: Json) -> bool:
    """Else a mapping is a nested object's fields."""
    if not isinstance(field, dict):
        return False
    return not field.keys().isdisjoint(("type", "enum", "const", "anyOf", "oneOf", "allOf", "required"))


def _field(field: Json, place: str, require: bool) -> dict[str, Json]:
    if isinstance(field, str):
        return _named_type(field.removesuffix("?").strip().lower(), place)
    if isinstance(field, list) and len(field) == 1:
        return {"type": "array", "items": _field(field[0], place, require)}
    if _is_keywords(field):
        return _keywords(field, place, require)
    if isinstance(field, dict):
        return _object(field, f"{place}.", require)
    raise ValueError(f"{place} needs a type, such as string, [string] or {{enum: [a, b]}}")


def _named_type(name: str, place: str) -> dict[str, Json]:
    if len(name) < 80 and (match := _LIST_OF.fullmatch(name)):
        return {"type": "array", "items": _named_type(match[1] or match[2], place)}
    if (schema := _TYPES.get(_ALIASES.get(name, name))) is None:
        raise ValueError(f"{place} has the unknown type {name[:40]!r}; use one of {', '.join(_TYPES)}")
    return dict(schema)


def _keywords(field: dict[str, Json], place: str, require: bool) -> dict[str, Json]:
    schema: dict[str, Json] = {}
    for written, value in field.items():
        keyword = _KEYWORDS.get(plain(written))
        if keyword is None:
            raise ValueError(
                f"{place} has the unknown keyword {written!r}; correct it, or write a JSON Schema"
            )
        if keyword == "type" and isinstance(value, str):
            schema = _field(value, place, require) | schema
        elif keyword == "items":
            schema["items"] = _field(value, place, require)
        elif keyword == "properties" and isinstance(value, dict):
            schema = (
                _object(value, f"{place}.", require and not isinstance(field.get("required"), list)) | schema
            )
        elif keyword == "required" and not isinstance(value, bool | list):
            raise ValueError(f"{place}.required must be true or false")
        elif keyword != "required" or isinstance(value, list):
            schema[keyword] = value
    return schema
