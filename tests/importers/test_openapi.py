import json
from email import message_from_bytes, policy
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reach_broker.importers.documents import DocumentError
from reach_broker.importers.openapi import (
    Binding,
    Parameter,
    RequestError,
    build_request,
    read_openapi,
    read_response,
)
from reach_broker.schemas import Schema

BASE = "http://127.0.0.1:1/v1"
STRING = {"type": "string"}
LIST, MAP = ["a", "b c"], {"R": 1, "G": True}


def api(paths, version="3.0.3", options=None, **rest):
    document = {"swagger" if version == "2.0" else "openapi": version, "paths": paths, **rest}
    return read_openapi(json.dumps(document).encode(), **options or {})


def tool(operation, path="/things", **rest):
    (found,) = api({path: {"post": operation}}, **rest).tools
    return found


def request(found, **params):
    schema = Schema(found["input_schema"])
    params = schema.with_defaults(params)
    assert schema.problems(params) == []
    return build_request(Binding.model_validate(found["binding"]), BASE + "/", params)


def body(schema, media_type="application/json", required=True):
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema}}}}


def parts(sent):
    head = f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_payload(decode=True),
        )
        for part in message_from_bytes(head + sent.body, policy=policy.HTTP).iter_parts()
    ]


@pytest.mark.parametrize(
    ("location", "style", "explode", "value", "expected"),
    [
        ("query", None, None, LIST, "?x=a&x=b%20c"),
        ("query", None, None, MAP, "?R=1&G=true"),
        ("query", None, None, "a&b=#", "?x=a%26b%3D%23"),
        ("query", None, None, 2.0, "?x=2"),
        ("query", None, None, None, ""),
        ("query", "form", False, ["a,b", "c"], "?x=a%2Cb,c"),
        ("query", "form", False, MAP, "?x=R,1,G,true"),
        ("query", "spaceDelimited", False, [1, 2], "?x=1%202"),
        ("query", "pipeDelimited", False, [1, 2], "?x=1%7C2"),
        ("query", "deepObject", True, {"a": {"b": [1]}}, "?x%5Ba%5D%5Bb%5D%5B0%5D=1"),
        ("path", None, None, LIST, "/a,b%20c"),
        ("path", None, True, MAP, "/R=1,G=true"),
        ("path", None, None, "../a?b", "/..%2Fa%3Fb"),
        ("path", None, None, "..", "/%2E%2E"),
        ("path", "label", True, LIST, "/.a.b%20c"),
        ("path", "label", False, ".", "/%2E%2E"),
        ("path", "matrix", False, LIST, "/;x=a,b%20c"),
        ("path", "matrix", True, MAP, "/;R=1;G=true"),
    ],
)
def test_styles(location, style, explode, value, expected):
    parameter = {"name": "x", "in": location, "style": style, "explode": explode}
    parameter = {key: said for key, said in parameter.items() if said is not None}
    found = tool({"parameters": [parameter]}, "/things/{x}" if location == "path" else "/things")
    assert request(found, x=value).url == f"{BASE}/things{expected}"


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text("./?#%\\{}a 天", min_size=1, max_size=5))
def test_a_path_value_is_always_one_segment(value):
    binding = Binding(
        method="GET", path="/a/{x}/b", parameters=[Parameter(key="x", name="x", location="path")]
    )
    url = urlsplit(build_request(binding, BASE, {"x": value}).url)
    *before, segment, after = url.path.split("/")
    assert (before, unquote(segment), after, url.query, url.fragment) == (["", "v1", "a"], value, "b", "", "")
    assert segment not in (".", "..")


def test_headers_cookies_and_what_cannot_be_sent():
    places = {
        "X-N": "header",
        "Host": "header",
        "Key": "header",
        "c": "cookie",
        "filter": "query",
        "role": "query",
    }
    found = tool(
        {"parameters": [{"name": name, "in": place} for name, place in places.items()]},
        "/things/{id}",
        components={"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "key"}}},
    )
    assert set(found["input_schema"]["properties"]) == {"id", "X-N", "c", "filter", "role"}
    assert request(found, id="1", c="a; b", **{"X-N": 5}).headers == {"X-N": "5", "Cookie": "c=a%3B%20b"}
    for params, cause in [
        ({"X-N": "a\r\nb"}, "line breaks"),
        ({"id": ""}, "empty"),
        ({"filter": {"role": 1}}, "another"),
    ]:
        with pytest.raises(RequestError, match=cause):
            request(found, **{"id": "1"} | params)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", ["user", "user[]", "id", "role", "sudo", "undeclared", "action", "x"])
def test_an_exploded_key_stands_in_for_no_other_name(name, is_open):
    fields = {"user": STRING, "id": {"readOnly": True}, "sudo": STRING, "meta": {}, "more": {}}
    form = body({"properties": fields, "additionalProperties": is_open}, "application/x-www-form-urlencoded")
    query = [{"name": each, "in": "query"} for each in ("filter", "role")]
    found = tool(form | {"parameters": query}, "/things?action=add", options={"omit_parameters": ["sudo"]})

    def send(in_query, in_form):
        given = {"meta": in_form, "more": {"x": 1}}
        params = {"filter": in_query} | ({"body": given} if is_open else given)
        return build_request(Binding.model_validate(found["binding"]), BASE, params, ["undeclared"])

    assert send({"a": 1}, {"b": 2})[1::2] == (f"{BASE}/things?action=add&a=1", b"b=2&x=1")
    for values in (({name: "other"}, {}), ({}, {name: "other"})):
        with pytest.raises(RequestError, match="another parameter's name"):
            send(*values)


def test_an_api_key_is_left_out_only_where_it_is_sent():
    places = [{"name": "key", "in": "query"}, {"name": "x-key", "in": "header"}]
    operation = {"parameters": places} | body({"properties": {"key": STRING}})
    found = tool(operation, options={"api_key": ("query", "key")})
    assert request(found, key="a")[1::2] == (f"{BASE}/things", b'{"key":"a"}')
    for options in ({"api_key": ("header", "X-Key")}, {"omit_parameters": ["X-Key"]}):
        assert set(tool(operation, options=options)["input_schema"]["properties"]) == {"key", "body"}


def test_a_parent_takes_its_subtypes_fields_but_no_omitted_one():
    pet = {
        "properties": {"kind": STRING, "sudo": STRING},
        "required": ["kind", "sudo"],
        "discriminator": {"propertyName": "kind"},
    }
    operation, components = body({"$ref": "#/components/schemas/Pet"}), {"schemas": {"Pet": pet}}
    cat = {"kind": "Cat", "lives": 9}
    assert request(tool(operation, components=components), body=cat | {"sudo": "a"}).body
    found = tool(operation, components=components, options={"omit_parameters": ["sudo"]})
    assert json.loads(request(found, body=cat).body) == cat
    assert Schema(found["input_schema"]).problems({"body": {"lives": 9}})
    with pytest.raises(RequestError, match="sudo is left out"):
        request(found, body=cat | {"sudo": "a"})


def test_read_only_is_seen_through_all_of():
    owned = {"properties": {"id": {"allOf": [{"$ref": "#/components/schemas/Id"}]}}, "required": ["id"]}
    inherited = {"allOf": [{"$ref": "#/components/schemas/Owned"}, {"required": ["id"]}]}
    found = tool(
        body(owned | {"properties": owned["properties"] | {"a": owned, "b": inherited}}),
        components={"schemas": {"Id": STRING | {"readOnly": True}, "Owned": owned}},
    )
    assert request(found, a={}, b={}).body == b'{"a":{},"b":{}}'


def test_the_same_name_in_path_query_and_body():
    operation = {"parameters": [{"name": "id", "in": "query"}]} | body({"properties": {"id": STRING}})
    found = tool(operation, "/things/{id}")
    sent = request(found, id="1", query_id="2", body={"id": "3"})
    assert (found["name"], sent.url, sent.body) == (
        "post_things_by_id",
        f"{BASE}/things/1?id=2",
        b'{"id":"3"}',
    )


def test_recursion_nullable_and_read_only():
    node = {"$ref": "#/components/schemas/Node"}
    properties = {
        "id": STRING | {"readOnly": True},
        "next": node | {"nullable": True},
        "kind": STRING | {"enum": ["a"], "nullable": True},
        "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "default": 5},
        "like": {"$ref": "#/paths/~1things/post/parameters/0/schema"},
    }
    operation = body(node) | {
        "parameters": [{"name": "page", "in": "query", "schema": {"type": "integer", "default": 1}}],
        "responses": {"200": {"content": {"application/json": {"schema": node}}}, "204": {}},
    }
    found = tool(
        operation,
        components={"schemas": {"Node": {"properties": properties, "required": ["id"]}, "Unused": {}}},
    )
    sent = request(found, next={"next": None, "kind": None}, like=3)
    assert (sent.url, json.loads(sent.body)) == (
        f"{BASE}/things?page=1",
        {"next": {"next": None, "kind": None}, "like": 3},
    )
    assert {
        p.pointer for p in Schema(found["input_schema"]).problems({"id": "1", "size": 0, "like": "x"})
    } == {"/id", "/size", "/like"}
    assert "Unused" not in found["input_schema"]["$defs"]
    assert Schema(found["output_schema"]).problems(None) == []
    assert Schema(found["output_schema"]).problems({})


def test_an_optional_body_is_whole_or_absent():
    found = tool(body({"properties": {"a": STRING, "b": STRING}, "required": ["a"]}, required=False))
    assert request(found).body == b""
    assert [problem.pointer for problem in Schema(found["input_schema"]).problems({"b": ""})] == ["/a"]


@pytest.mark.parametrize(
    ("media_type", "schema", "params", "expected"),
    [
        ("application/json", {"type": "array"}, {"body": [1]}, b"[1]"),
        (
            "application/json",
            {"properties": {"a": {}}, "additionalProperties": True},
            {"body": {"z": 1}},
            b'{"z":1}',
        ),
        ("text/csv", STRING, {"body": "é"}, "é".encode()),
        ("image/png", {}, {"body": "AP8="}, b"\x00\xff"),
        ("application/x-www-form-urlencoded", {"properties": {"a": {}}}, {"a": ["&", 1]}, b"a=%26&a=1"),
    ],
)
def test_bodies(media_type, schema, params, expected):
    sent = request(tool(body(schema, media_type)), **params)
    assert (sent.headers["Content-Type"], sent.body) == (media_type, expected)


def test_multipart():
    files = {"type": "array", "items": STRING | {"format": "binary"}}
    found = tool(body({"properties": {"files": files, "meta": {}, "n": {}}}, "multipart/form-data"))
    sent = request(found, files=["AP8=", {"base64": "aGk=", "filename": 'a"\n.txt'}], meta={"a": 1}, n=[1, 2])
    assert parts(sent) == [
        ("files", "files", b"\x00\xff"),
        ("files", "a%22%0A.txt", b"hi"),
        ("meta", None, b'{"a":1}'),
        ("n", None, b"1"),
        ("n", None, b"2"),
    ]
    with pytest.raises(RequestError, match="base64"):
        request(found, files=["not base64!"])


def test_swagger():
    parameters = [
        {"name": "ids", "in": "query", "type": "array", "items": {"type": "integer"}},
        {"name": "tag", "in": "query", "type": "array", "collectionFormat": "multi"},
        {"name": "token", "in": "formData", "type": "string", "required": True},
        {"name": "photo", "in": "formData", "type": "file", "required": True},
    ]
    found = tool({"parameters": parameters}, version="2.0", options={"omit_parameters": ["token"]})
    sent = request(found, ids=[1, 2], tag=["a", "b"], photo="aGk=")
    assert (sent.url, parts(sent)) == (f"{BASE}/things?ids=1,2&tag=a&tag=b", [("photo", "photo", b"hi")])
    whole = {"name": "pet", "in": "body", "schema": {"properties": {"name": STRING}}}
    assert request(tool({"parameters": [whole]}, version="2.0"), name="a").body == b'{"name":"a"}'


def test_a_bad_operation_harms_only_itself():
    remote = {"$ref": "http://127.0.0.1:1/a.json"}
    reply = {"responses": {"200": {"content": {"application/json": {"schema": remote}}}}}
    loop = {"$ref": "#/components/schemas/Loop"}
    found = api(
        {
            "/a": {
                "get": {"operationId": "x"} | reply,
                "put": body(remote),
                "post": body(loop),
                "delete": {"operationId": "x"},
            }
        },
        components={"schemas": {"Loop": {"allOf": [loop]}}},
    )
    assert [each["idempotent"] for each in found.tools] == [True, False]
    assert len({each["name"] for each in found.tools}) == 2
    assert [skipped.name for skipped in found.skipped] == ["put_a", "post_a"]
    assert "bundle" in found.skipped[0].reason and "cycle" in found.skipped[1].reason
    assert "will not be checked" in found.warnings[0]


def test_base_urls():
    variable = {"url": "http://{host}/v1/", "variables": {"host": {"default": "localhost"}}}
    assert api({}, servers=[variable]).base_url == "http://localhost/v1"
    assert api({}, servers=[{"url": "/v2"}]).base_url is None
    assert (
        api({}, servers=[{"url": "/v2"}], options={"url": "http://localhost/a.json"}).base_url
        == "http://localhost/v2"
    )
    for url, scheme in (("http://localhost/v2/api-docs", "http"), ("", "https")):
        assert api({}, "2.0", {"url": url}, host="localhost:8080").base_url == f"{scheme}://localhost:8080"

    paths = {"/a": {"get": {"servers": [{"url": "/v2"}]}, "put": {"servers": [{"url": "http://{region}"}]}}}
    found = api(paths, servers=[variable])
    assert [each["binding"]["server"] for each in found.tools] == ["http://localhost/v2"]
    assert "--base-url" in found.skipped[0].reason
    assert [each["binding"]["server"] for each in api(paths, options={"base_url": BASE}).tools] == [None] * 2
    with pytest.raises(DocumentError, match="not an OpenAPI document"):
        read_openapi(b"name: a")


@pytest.mark.parametrize(
    ("status", "content_type", "data", "expected"),
    [
        (204, "application/json", b"", None),
        (200, "application/problem+json", b'{"a": 18446744073709551617}', {"a": 2**64 + 1}),
        (200, "application/json", b"Done", "Done"),
        (200, "application/json", b"[NaN]", "[NaN]"),
        (200, "text/html", b"[1]", [1]),
        (200, "text/plain; charset=latin-1", b"\xe9", "é"),
        (200, "text/plain", b"12", "12"),
        (200, "image/png", b"\x00\xff", {"content_type": "image/png", "base64": "AP8="}),
        (200, "text/plain", b"\x00\xff", {"content_type": "text/plain", "base64": "AP8="}),
    ],
)
def test_replies(status, content_type, data, expected):
    binding = Binding(method="GET", path="/", accept="application/json")
    assert read_response(binding, status, {"content-type": content_type}, data) == expected
