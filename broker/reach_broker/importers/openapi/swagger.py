"""A Swagger 2.0 operation in the shape of OpenAPI 3, so that the rest knows one shape."""

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi.media import kind_of
from reach_broker.importers.openapi.references import as_list, as_object, resolve

_NOT_SCHEMA = frozenset({"name", "in", "required", "collectionFormat", "allowEmptyValue", "schema"})
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def upgrade(document: dict[str, Json], operation: dict[str, Json]) -> dict[str, Json]:
    """The operation's parameters must already be resolved."""
    consumes, produces = (
        [str(name) for name in as_list(operation.get(key, document.get(key)))] or ["application/json"]
        for key in ("consumes", "produces")
    )
    parameters, form, body = [], [], None
    for parameter in operation["parameters"]:
        if parameter.get("in") == "body":
            # A body parameter is never a form, whatever else the operation consumes.
            types = [name for name in consumes if kind_of(name) not in ("form", "multipart")] or consumes
            body = parameter | {"content": {name: {"schema": parameter.get("schema")} for name in types}}
        elif parameter.get("in") == "formData":
            form.append(parameter)
        else:
            parameters.append(parameter | {"schema": _schema(parameter)} | _encoding(parameter))
    responses = {}
    for status, written in as_object(operation.get("responses")).items():
        if status.startswith("2"):
            schema = resolve(document, written).get("schema")
            responses[status] = {"content": {name: {"schema": schema} for name in produces} if schema else {}}
    body = _form(form, consumes) if form else body
    return operation | {"parameters": parameters, "requestBody": body, "responses": responses}


def base_url(document: dict[str, Json], fetched_with: str) -> str:
    """`fetched_with` is the scheme of the document's own URL, and empty for a file."""
    path = str(document.get("basePath") or "")
    if not document.get("host"):
        return path
    schemes = as_list(document.get("schemes")) or [fetched_with]
    return f"{'http' if 'http' in schemes and 'https' not in schemes else 'https'}://{document['host']}{path}"


def _schema(parameter: dict[str, Json]) -> Json:
    return parameter.get("schema") or {key: parameter[key] for key in parameter if key not in _NOT_SCHEMA}


def _encoding(parameter: dict[str, Json]) -> dict[str, Json]:
    if parameter.get("type") != "array":
        return {}
    written = str(parameter.get("collectionFormat"))
    return {"explode": written == "multi"} | ({"style": _STYLES[written]} if written in _STYLES else {})


def _form(fields: list[dict[str, Json]], consumes: list[str]) -> dict[str, Json]:
    kinds = set(map(kind_of, consumes))
    has_file = any(field.get("type") == "file" for field in fields)
    is_multipart = has_file or ("multipart" in kinds and "form" not in kinds)
    required = [field["name"] for field in fields if field.get("required") is True]
    media = {
        "schema": {
            "type": "object",
            "properties": {field["name"]: _schema(field) for field in fields},
            "required": required,
        },
        "encoding": {field["name"]: _encoding(field) for field in fields},
    }
    media_type = "multipart/form-data" if is_multipart else "application/x-www-form-urlencoded"
    return {"required": bool(required), "content": {media_type: media}}
