"""What is searched, and the texts that are drawn from it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

# One huge schema or a flood of examples must not hold up everybody's indexing.
MAX_EXAMPLES = 32
_MAX_SCHEMA_TEXTS = 300
_MAX_SCHEMA_DEPTH = 8
_MAX_ENUM_VALUES = 20

_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SEPARATORS = re.compile(r"[\s_.:/-]+")


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    """`domain/name`: one document stands for all versions of a capability."""
    domain: str
    name: str
    """As in the source catalog, since its case and punctuation mark the words."""
    description: str = ""
    input_schema: Mapping[str, Any] = field(default_factory=dict, hash=False)
    examples: tuple[str, ...] = ()
    counter_examples: tuple[str, ...] = ()
    triggers: tuple[str, ...] = ()


def split_camel_case(text: str) -> str:
    return _CAMEL.sub(" ", text)


def spell_out(identifier: str) -> str:
    """`getHTTPStatus_v2` becomes `get HTTP Status v2`."""
    return _SEPARATORS.sub(" ", split_camel_case(identifier)).strip()


def summary(document: Document) -> str:
    return f"{spell_out(document.name)}: {document.description}".strip(": ")


def parameter_text(document: Document) -> str:
    """The names, descriptions and allowed values of the parameters, nested ones too."""
    return " ".join(islice(_schema_texts(document.input_schema, 0), _MAX_SCHEMA_TEXTS))


def _schema_texts(schema: object, depth: int) -> Iterator[str]:
    if depth > _MAX_SCHEMA_DEPTH or not isinstance(schema, Mapping):
        return
    if depth and isinstance(description := schema.get("description"), str):
        yield description
    if isinstance(values := schema.get("enum"), list):
        yield from (value for value in values[:_MAX_ENUM_VALUES] if isinstance(value, str))
    for keyword in ("properties", "$defs", "definitions"):
        if isinstance(members := schema.get(keyword), Mapping):
            for name, member in members.items():
                yield spell_out(name)
                yield from _schema_texts(member, depth + 1)
    yield from _schema_texts(schema.get("items"), depth + 1)
    for keyword in ("anyOf", "oneOf", "allOf"):
        if isinstance(branches := schema.get(keyword), list):
            for branch in branches:
                yield from _schema_texts(branch, depth + 1)
