import json

import pytest

from reach_broker.importers.catalog import read_catalog
from reach_broker.importers.documents import DocumentError
from tests.shared_data import shared_data

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [
    {"name": name, "description": "Rain\u2028or sun", "input_schema": SCHEMA} for name in ("天气 查询", "a.b")
]
MCP = [
    {
        "name": t["name"],
        "description": t["description"],
        "inputSchema": SCHEMA,
        "annotations": {"idempotentHint": True},
    }
    for t in TOOLS
]


def lines(entries, end="\n"):
    return end.join(json.dumps(entry, ensure_ascii=False) for entry in entries)


@pytest.mark.parametrize(
    "text",
    [
        lines(TOOLS),
        "\ufeff\r\n" + lines(TOOLS, "\r\n\r\n"),
        json.dumps(TOOLS, indent=2),
        json.dumps({"tools": MCP}),
        json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": MCP}}, indent=1),
        lines({"tools": [tool]} for tool in MCP),
        json.dumps([{"type": "function", "function": tool} for tool in TOOLS]).replace(
            "input_schema", "parameters"
        ),
    ],
    ids=["lines", "windows", "array", "mcp", "envelope", "pages", "functions"],
)
def test_every_form_gives_the_same_tools(text):
    catalog = read_catalog(text.encode())
    assert (catalog.tools, catalog.skipped) == (TOOLS, [])


def test_only_capability_fields_pass():
    data = b'{"name": "a", "version": 1.10, "idempotent": true, "binding": {}, "domain": "x", "stars": 5}'
    assert read_catalog(data).tools == [
        {
            "name": "a",
            "version": "1.10",
            "idempotent": True,
            "description": "",
            "input_schema": {"type": "object"},
        }
    ]


def test_bad_entries_are_skipped_with_their_lines():
    bad = [
        {"description": "x"},
        {"name": "b", "input_schema": {"type": "str"}},
        TOOLS[0],
        5,
        {"name": "c", "input_shema": SCHEMA},
    ]
    catalog = read_catalog(f'{{"name": "cut\n{lines([TOOLS[0], *bad, TOOLS[1]])}'.encode())
    assert catalog.tools == TOOLS
    causes = [
        "not valid JSON",
        "name: Field required",
        "input_schema: not a valid",
        "line 2 has the same",
        "an object",
        "input_shema",
    ]
    assert [skipped.line for skipped in catalog.skipped] == [1, 3, 4, 5, 6, 7]
    assert all(cause in skipped.reason for cause, skipped in zip(causes, catalog.skipped, strict=True))


def test_lines_are_known_inside_an_envelope():
    data = b'{"id": "]",\n"result": {"tools": [\n{"name": "a"},\n\n{"name": ""}]}}'
    assert [skipped.line for skipped in read_catalog(data).skipped] == [5]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b"name,description\na,b", "no line is a JSON object"),
        (b'[\n{"name": "a"}\n{"name": "b"}]', "line 3"),
        (b'{"openapi": "3.0.0"}', "reach import openapi"),
        (b'{"jsonrpc": "2.0", "error": {}}', "no result"),
    ],
)
def test_what_is_no_catalog_is_refused(data, cause):
    with pytest.raises(DocumentError, match=cause):
        read_catalog(data)


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("discovery/sealtools/tools.jsonl", 4076),
        ("discovery/acebench_zh/tools.jsonl", 1455),
        ("mcp/github-mcp-server.json", 117),
    ],
)
def test_real_catalogs(path, count):
    catalog = read_catalog(shared_data(path).read_bytes())
    assert (len(catalog.tools), catalog.skipped) == (count, [])
    assert not any("idempotent" in tool for tool in catalog.tools)


def test_a_markdown_fence_is_named():
    with pytest.raises(DocumentError, match="Markdown fence"):
        read_catalog(b'```json\n{"tools": [\n{"name": "a"},\n{"name": "b"}\n]}\n```')
