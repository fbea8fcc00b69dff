"""Each request is checked against the raw document, not against the importer's own binding."""

import json
import re
from email import message_from_bytes, policy
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import yaml

from reach_broker.importers.openapi import Binding, build_request, read_openapi
from reach_broker.schemas import Schema
from tests.shared_data import shared_data

TEXTS = ["a/b? &c", "12", "aabbcc", "#aabbcc", "http://localhost/", "2027-01-02T03:04:05Z", "a" * 40]


def samples(schema, root):
    """Values that may fit, with only the required properties."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]] | {
            k: v for k, v in schema.items() if k != "$ref"
        }
    if "const" in schema or schema.get("enum"):
        return schema.get("enum") or [schema["const"]]
    if branches := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
        return [value for branch in branches for value in samples(branch, root)]
    kinds = schema.get("type", "string")
    kind = kinds[0] if isinstance(kinds, list) else kinds
    if kind == "object":
        return [{name: fitting(schema["properties"][name], root) for name in schema.get("required", [])}]
    if kind == "array":
        return [[fitting(schema.get("items", {}), root)] * max(1, schema.get("minItems", 1)), ["1", "2"], []]
    if kind == "string":
        return ["aGk="] if "contentEncoding" in schema else TEXTS
    return {"boolean": [True], "null": []}.get(kind, [schema.get("minimum", 1)])


def fitting(schema, root):
    check = Schema(schema | {"$defs": root.get("$defs", {})} if "#/$defs" in str(schema) else schema)
    return next((value for value in samples(schema, root) if not check.problems(value)), None)


def texts(value):
    return [
        item if isinstance(item, str) else json.dumps(item)
        for item in (value if isinstance(value, list) else [value])
    ]


@pytest.mark.parametrize(
    ("file", "count"), [("petstore.yaml", 19), ("slack.json", 174), ("discord.json", 242)]
)
def test_every_operation_imports_and_builds_its_request(file, count):
    data = shared_data(f"openapi/{file}").read_bytes()
    raw = json.loads(data) if file.endswith("json") else yaml.safe_load(data)
    api = read_openapi(data)
    assert (len(api.tools), api.skipped, api.warnings) == (count, [], [])
    tools = {tool["name"]: tool for tool in api.tools}
    for path, item in raw["paths"].items():
        for method in item.keys() - {"parameters"}:
            tool = tools.pop(item[method]["operationId"])
            assert tool["description"] and tool["idempotent"] == (method == "get")
            check_request(tool, method, path, item.get("parameters", []) + item[method].get("parameters", []))
    assert not tools


def check_request(tool, method, path, declared):
    root = tool["input_schema"]
    wanted = {
        *root.get("required", []),
        *(parameter["name"] for parameter in declared),
        *list(root["properties"])[-1:],
    }
    wanted |= {name for key in wanted for name in root.get("dependentRequired", {}).get(key, [])}
    params = {key: fitting(schema, root) for key, schema in root["properties"].items() if key in wanted}
    assert Schema(root).problems(params) == [], tool["name"]
    sent = build_request(Binding.model_validate(tool["binding"]), "http://127.0.0.1:1/base", params)

    def given(place):
        names = [p["name"] for p in declared if p["in"] == place and p["name"] in params]
        return {name: texts(value) for name in names if (value := params.pop(name)) is not None}

    url, in_path = urlsplit(sent.url), given("path")
    segments = [re.sub(r"\{(\w+)\}", lambda m: in_path[m[1]][0], part) for part in f"/base{path}".split("/")]
    assert (sent.method, list(map(unquote, url.path.split("/")))) == (method.upper(), segments)
    assert parse_qs(url.query) == given("query")
    assert {k: [v] for k, v in sent.headers.items() if k not in ("Accept", "Content-Type")} == given("header")
    content_type = sent.headers.get("Content-Type", "")
    if content_type == "application/json":
        assert json.loads(sent.body) == params.get("body", params)
    elif content_type.startswith("multipart/form-data"):
        message = message_from_bytes(
            f"Content-Type: {content_type}\r\n\r\n".encode() + sent.body, policy=policy.HTTP
        )
        parts = {
            p.get_param("name", header="content-disposition"): p.get_payload(decode=True)
            for p in message.iter_parts()
        }
        assert parts == {
            key: b"hi" if value == "aGk=" else texts(value)[0].encode() for key, value in params.items()
        }
    elif content_type == "application/octet-stream":
        assert sent.body == b"hi"
    else:
        assert parse_qs(sent.body.decode()) == {key: texts(value) for key, value in params.items()}
