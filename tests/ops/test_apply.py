import asyncio
import json
import re

import pytest

from reach_broker.importers.documents import DocumentError
from reach_broker.manifest import read_manifest
from tests.ops.support import ROOT, reach

API = """
openapi: 3.0.0
info: {title: Shop, version: "1"}
paths:
  /orders:
    get: {operationId: list_orders, summary: List orders, responses: {"200": {description: ok}}}
    delete: {operationId: drop_orders, summary: Drop orders, responses: {"200": {description: ok}}}
"""


def manifest(domain, allow, more=""):
    return f"""
identities:
  {domain}-assistant:
    allow: [{allow}]
sources:
  - {{file: tools.jsonl, domain: {domain}}}
  - openapi: shop.yaml
    domain: {domain}.shop
    base_url: http://shop.invalid
    exclude: [drop_orders]
{more}"""


@pytest.fixture
def apply(tmp_path):
    (tmp_path / "shop.yaml").write_text(API)
    (tmp_path / "tools.jsonl").write_text('{"name": "ping", "description": "Answers pong."}\n')

    async def run(world, text, *options):
        (tmp_path / "reach.yaml").write_text(text)
        done = await asyncio.to_thread(reach, world.stack.home, "apply", tmp_path / "reach.yaml", *options)
        if "--json" not in options:
            return done
        assert done.returncode == 0, done.stderr
        return [(step["action"], step["details"]) for step in json.loads(done.stdout)["steps"]]

    return run


async def names(world):
    return {each["name"] for each in await world.operator.control("identity.list")}


async def test_the_broker_comes_to_match_the_file(world, apply, tmp_path):
    domain, name = world.domain, f"{world.domain}-assistant"
    first = manifest(domain, f"{domain}/*")
    broken = await apply(world, manifest(domain, f"{domain}/*", "  - {file: lost.jsonl, domain: x}"))
    assert broken.returncode == 1 and "lost.jsonl: No such file" in broken.stderr
    planned = await apply(world, first, "--dry-run", "--json")
    assert [action for action, _ in planned] == ["add"] * 3
    assert name not in await names(world)
    assert await world.operator.control("capability.list", glob=f"{domain}[./]*") == []

    done = await apply(world, first, "--credentials-to", tmp_path / "new")
    assert done.returncode == 0, done.stderr
    assert "Changed 3 of 3." in done.stdout
    issued = json.loads((tmp_path / "new" / f"{name}.json").read_text())
    assert issued["token"] not in done.stdout + done.stderr
    agent = await world.connect(issued["url"])
    assert (await agent.call(f"{domain}/ping", {})).status == "no_provider"

    steps = await apply(world, manifest(domain, f"{domain}.shop/*"), "--json")
    assert steps[0] == ("change", [f"- allow {domain}/*", f"+ allow {domain}.shop/*"])
    assert [action for action, _ in steps[1:]] == ["keep", "keep"]
    listed = await agent.control("capability.list")
    assert [each["capability_id"] for each in listed] == [f"{domain}.shop/list_orders@1.0.0"]


async def test_prune_removes_only_what_an_operator_made(spare_world, apply):
    await spare_world.identity()
    await apply(spare_world, "identities:\n  kept:\n", "--prune", "--json")
    assert await names(spare_world) == {"kept", "operator", "gateway", "dev"}


def test_the_documented_example_is_valid_however_it_is_saved():
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)[1]
    read = read_manifest(example.encode())
    assert read.identities["assistant"].allow[1].approval is True
    assert read.sources[1].options["auth"] == {"type": "bearer", "token": "env:SHOP_TOKEN"}
    assert read_manifest(example.replace("\n", "\r\n").encode("utf-8-sig")) == read


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("identities: {a: {token: hunter2}}", "identities.a.token: not a known key"),
        ("identities: {operator: {}}", "the broker manages this identity"),
        ("identities: {'a b': {}}", "a name is 1 to 64"),
        ("identities: {a: {allow: [{glob: x, params: {type: nope}}]}}", "bad schema"),
        ("sources: [{mcp: 'http://h', domain: d, auth: {type: bearer, token: hunter2}}]", "env:NAME"),
        ("sources: [{mcp: 'http://u:hunter2@h', domain: d}]", "holds a credential"),
        ("sources: [{openapi: 'http://h/a?api_key=hunter2', domain: d}]", "holds a credential"),
        ("sources: [{mcp: 'http://a', domain: d}, {openapi: b, domain: d}]", "its own name"),
        ("sources: [{mcp: 'http://h'}]", "give the domain"),
        ("sources: [{domain: d}]", "exactly one of"),
        ("sources: [{file: f, include: [x]}]", "only a domain"),
        ("- a list", "top level"),
    ],
)
def test_a_mistake_is_named_and_a_secret_is_not_repeated(text, said):
    with pytest.raises(DocumentError, match=said) as refused:
        read_manifest(text.encode())
    assert "hunter2" not in str(refused.value)
