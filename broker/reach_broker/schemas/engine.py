"""The one place where jsonschema-rs compiles a schema, always offline and under the limits."""

import json
from typing import Any
from urllib.parse import quote

import jsonschema_rs

from reach_broker.schemas import formats, patterns
from reach_broker.schemas.cost import MAX_WORK, Cost
from reach_broker.schemas.errors import SchemaError
from reach_broker.schemas.graph import ROOT_URI, Graph, Node
from reach_broker.schemas.keywords import Json, pointer
from reach_contracts import limits

MAX_BYTES = 1 * limits.MIB
MAX_DEPTH = 100


class Engine:
    def __init__(self, document: dict[str, Json] | bool) -> None:
        self._document = _private_copy(document)
        self.graph = Graph(self._document)
        self.cost = Cost(self.graph)
        self.has_heavy_patterns = patterns.has_heavy_patterns(self.graph)
        self._parts: dict[Node, jsonschema_rs.Validator] = {}
        self.validator = self._parts[self.graph.root] = self._compile(self._document, base_uri=ROOT_URI)

    def accepts(self, node: Node, value: Json) -> bool:
        """Whether one subschema accepts a value."""
        if not node.keywords:
            return not node.is_false
        if node not in self._parts:
            self._parts[node] = self._compile_part(node)
        if not self.cost.is_narrow and self.cost.exceeds(value, MAX_WORK):
            return False
        return self._parts[node].is_valid(value)

    def _compile_part(self, node: Node) -> jsonschema_rs.Validator:
        if not node.children and not node.targets and "$schema" not in self.graph.root.keywords:
            return self._compile(node.keywords)
        registry = jsonschema_rs.Registry([(ROOT_URI, self._document)], retriever=_refuse)
        return self._compile({"$ref": f"{ROOT_URI}#{quote(pointer(node.path))}"}, registry=registry)

    def _compile(self, document: dict[str, Json] | bool, **options: Any) -> jsonschema_rs.Validator:
        try:
            return jsonschema_rs.validator_for(
                document,
                offline=True,
                validate_formats=True,
                formats=formats.OVERRIDES,
                pattern_options=patterns.LINEAR,
                keywords={"pattern": patterns.BoundedPattern} if self.has_heavy_patterns else None,
                mask="the value",
                **options,
            )
        except jsonschema_rs.ValidationError as error:
            raise SchemaError(_explain(error)) from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise SchemaError(f"not a valid JSON Schema: {str(error)[:300]}") from None


def _refuse(uri: str) -> Json:
    raise SchemaError(f"{uri} is remote, and other documents are never fetched")


def _explain(error: jsonschema_rs.ValidationError) -> str:
    path = error.instance_path
    hint = {
        "type": "; the types are string, integer, number, boolean, array, object and null",
        "required": "; required is a list of names on the object",
    }.get(str(path[-1]) if path else "", "")
    found = f" (found {json.dumps(error.instance, ensure_ascii=False, default=str)[:80]})" if path else ""
    is_union = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf)
    cause = "the value is not one that this keyword takes" if is_union else error.message[:300]
    return f"not a valid JSON Schema at #{pointer(path)}{found}: {cause}{hint}"


def _private_copy(document: Json) -> Json:
    if not isinstance(document, dict | bool):
        raise SchemaError(f"a schema is a JSON object or a boolean, not {type(document).__name__}")
    # Counted level by level first: shared parts may make the text vastly larger than the objects.
    level, values = [document], 0
    for _ in range(MAX_DEPTH):
        containers = [item for item in level if isinstance(item, dict | list)]
        values += sum(map(len, containers))
        if values > MAX_BYTES // 2:
            raise _too_large()
        level = [item for box in containers for item in (box.values() if isinstance(box, dict) else box)]
        if not level:
            break
    else:
        raise SchemaError(f"the schema is nested more than {MAX_DEPTH} levels deep; move parts into $defs")
    try:
        text = json.dumps(document, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise SchemaError(f"the schema is not JSON: {error}") from None
    if len(text) > MAX_BYTES:
        raise _too_large()
    return json.loads(text)


def _too_large() -> SchemaError:
    return SchemaError(f"the schema is larger than {MAX_BYTES // limits.MIB} MiB; trim it or split the tool")
