import pytest

from reach_broker.importers.agent_file import read_agent_file
from reach_broker.importers.documents import DocumentError
from reach_broker.importers.short_form import to_schema

FILE = """\
name: order_query
version: 1.3.0
description: Look up an order's status and shipping date
capabilities:
  - id: query_order
    input: {user_id: string, order_id: string}
    output: {status: string, ship_date: string}
endpoint: {url: "http://localhost:8001/invoke", timeout: 15s}
auth: {type: none}
"""
STRING = {"type": "string"}


def read(old="", new=""):
    return read_agent_file(FILE.replace(old, new).encode())


def test_the_file_becomes_tools():
    assert read().endpoint.url == "http://localhost:8001/invoke"
    assert read().tools() == [
        {
            "name": "query_order",
            "description": "Look up an order's status and shipping date",
            "version": "1.3.0",
            "input_schema": {
                "type": "object",
                "properties": {"user_id": STRING, "order_id": STRING},
                "required": ["user_id", "order_id"],
            },
            "output_schema": {"type": "object", "properties": {"status": STRING, "ship_date": STRING}},
            "tags": {},
            "auth": "none",
            "timeout_hint_ms": 15_000,
        }
    ]


def test_a_blank_key_is_absent():
    assert read("    input:", "    description:\n    tags:\n    input:") == read()


def test_an_unquoted_version_keeps_its_zero():
    assert read("1.3.0", "1.10").version == "1.10.0"


@pytest.mark.parametrize(
    ("written", "ms"), [("15", 15_000), ("1.5s", 1_500), ("500ms", 500), ("2 min", 120_000)]
)
def test_durations(written, ms):
    assert read("15s", written).endpoint.timeout_ms == ms


def test_a_capability_takes_the_usual_options():
    options = "idempotent: true\n    guards: [{kind: host_in, param: url, hosts: [a.test]}]\n    input:"
    (tool,) = read("input:", options).tools()
    assert tool["idempotent"] is True
    assert tool["guards"] == [{"kind": "host_in", "param": "url", "hosts": ["a.test"]}]


@pytest.mark.parametrize(
    ("auth", "names"),
    [
        ("gateway_token", ()),
        ("{type: bearer, token: env:ORDERS}", ("ORDERS",)),
        ("{type: api-key, key: '${KEY}', name: key, location: query}", ("KEY",)),
        ("{type: basic, username: ann, password: env:PW}", ("PW",)),
        (
            "{type: oauth2, token_url: 'http://localhost/t', client_id: 7, client_secret: env:S}",
            ("S",),
        ),
    ],
)
def test_auth_names_its_secrets_and_survives_storage(auth, names):
    agent = read("{type: none}", auth)
    assert agent.auth.secret_names == names
    assert type(agent).model_validate_json(agent.model_dump_json()) == agent


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{type: none}", "{type: bearer, token: s3cret}", "token: name the secret as env:NAME"),
        ("{type: none}", "Bearer s3cret", "type is one of"),
        ("localhost", "ann:s3cret@localhost", "must not hold a user or password"),
        ("http://", "", "a URL looks like"),
        ("15s", "soon", "a duration looks like"),
        ("description", "descripton", "descripton: not a known key"),
        ("user_id: string", "user_id: strnig", "user_id has the unknown type 'strnig'"),
        ("user_id: string", "user_id: {type: string, min_lenght: 2}", "unknown keyword 'min_lenght'"),
        ("user_id: string", "user_id: {type: string, min_length: x}", "query_order.*minLength"),
        ("user_id", "tools", "which the payload uses"),
        ("endpoint:", "  - id: query_order\nendpoint:", "listed twice"),
    ],
)
def test_mistakes_are_named_and_secrets_are_not(old, new, cause):
    with pytest.raises(DocumentError, match=cause) as caught:
        read(old, new)
    assert "s3cret" not in str(caught.value)


def test_the_short_form():
    fields = {
        "city": {"type": "string", "required": True, "min_length": 2},
        "days": {"type": "int", "default": 1},
        "type": "string",
        "on": "date?",
        "tags?": "string[]",
        "rows": [{"sku": "str"}],
    }
    row = {"type": "object", "properties": {"sku": STRING}, "required": ["sku"]}
    schema = to_schema(fields)
    assert schema == {
        "type": "object",
        "properties": {
            "city": STRING | {"minLength": 2},
            "days": {"type": "integer", "default": 1},
            "type": STRING,
            "on": STRING | {"format": "date"},
            "tags": {"type": "array", "items": STRING},
            "rows": {"type": "array", "items": row},
        },
        "required": ["city", "type", "rows"],
    }
    assert to_schema(schema) is schema
