import asyncio
import json
import os
import sys

import pytest

from reach_broker.importers.documents import DocumentError
from reach_broker.sources.imports import register_document
from tests.bridges.mocks import mock
from tests.shared_data import shared_data


async def reach(world, *arguments, given=""):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from reach_cli.main import main; main()", *arguments),
        env=os.environ | {"REACH_HOME": str(world.stack.settings().home)},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    printed, _ = await process.communicate(given.encode())
    assert process.returncode == 0
    return printed.decode()


async def test_an_api_is_imported_from_its_url_with_a_secret(world):
    document = {
        "openapi": "3.0.3",
        "servers": [{"url": "/v2"}],
        "paths": {"/a": {"get": {}}, "/b": {"get": {}}},
    }
    service = await mock(world, lambda seen: document if seen.url == "/openapi.json" else "answered")
    secret, source = f"{world.domain}_TOKEN", f"bridge.{world.domain}"
    await reach(world, "bridge", "secret", secret, given="typed\r\n")
    flags = ["--domain", world.domain, "--auth", f"bearer:{secret}", "--exclude", "GET /b", "--json"]
    outcome = json.loads(await reach(world, "import", "openapi", f"{service.url}/openapi.json", *flags))
    assert (outcome["registered"], outcome["skipped"]) == ([world.id("get_a@1.0.0")], [])
    assert (await world.operator.call(world.id("get_a"))).data == "answered"
    assert (service.seen[-1].url, service.seen[-1].headers["Authorization"]) == ("/v2/a", "Bearer typed")
    await reach(world, "bridge", "remove", source)
    assert (await world.operator.call(world.id("get_a"))).status == "retired"


async def test_a_catalog_registers_within_a_grant_and_is_found(world, tmp_path):
    owner = await world.identity(provide=[world.id("[!x]*")])
    catalog = tmp_path / "tools.jsonl"
    lines = [{"name": "tides", "description": "When the sea is high"}, {"name": "x"}, {"name": "air"}]
    catalog.write_text("\r\n".join([*map(json.dumps, lines), "{broken"]), "utf-8-sig")
    preview = await register_document(world.operator, catalog.read_bytes(), world.domain, dry_run=True)
    assert len(preview.new) == 3 and await world.operator.control("capability.list", glob=world.id("*")) == []

    flags = ["--domain", world.domain, "--as", owner["name"], "--json"]
    outcome = json.loads(await reach(world, "register", catalog, *flags))
    assert outcome["registered"] == [world.id("tides@1.0.0"), world.id("air@1.0.0")]
    assert [(each["name"], each["status"]) for each in outcome["skipped"]] == [
        ("line 4", "bad_request"),
        ("x", "denied"),
    ]
    assert (await world.operator.discover("high tide at sea", domain_filter=world.domain))[0].name == "tides"


async def test_one_entry_may_name_its_domain_and_use_the_short_form(world):
    parameters = {"city": {"type": "string", "required": True, "min_length": 2}}
    entry = {"name": "weather", "domain": world.domain, "parameters": parameters}
    await register_document(world.operator, json.dumps(entry).encode())
    proposal = await world.operator.propose(world.id("weather"), {"city": "x"})
    assert [problem.rule for problem in proposal.error.problems] == ["minLength"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "a"}', "--domain"),
        ("openapi: 3.0.0\npaths: {}", "reach import openapi"),
        ('{"mcpServers": {"a": {"command": "true"}}}', "reach bridge mcp"),
        ("name: a\n\tendpoint: b", "spaces, not tabs"),
    ],
)
async def test_the_wrong_kind_of_file_is_named(text, message):
    with pytest.raises(DocumentError, match=message):
        await register_document(None, text.encode())


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_thousands_of_real_tools_register_and_are_found(world):
    catalog = shared_data("discovery/sealtools/tools.jsonl")
    outcome = json.loads(await reach(world, "register", catalog, "--domain", world.domain, "--json"))
    assert (len(set(outcome["registered"])), outcome["skipped"]) == (4_076, [])
    last = json.loads(catalog.read_text().splitlines()[-1])
    found = await world.operator.discover(last["description"], domain_filter=world.domain)
    assert outcome["registered"][-1] in [each.capability_id for each in found]
