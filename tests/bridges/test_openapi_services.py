import asyncio
import copy
import json

import pytest
from aiohttp import web

from reach_broker.importers.documents import DocumentError
from reach_broker.importers.openapi import Binding, build_request, read_openapi
from reach_broker.sources.imports import import_openapi
from reach_contracts.answers import ReachError
from tests.bridges.mocks import mock, removed_afterwards, set_secret
from tests.importers.test_real_openapi import fitting
from tests.shared_data import shared_data

ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
PET = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
PETS = {
    "/pets/{id}": {
        "parameters": [ID],
        "get": {
            "operationId": "getPet",
            "responses": {"200": {"content": {"application/json": {"schema": PET}}}},
        },
        "put": {"operationId": "putPet"},
        "delete": {"operationId": "deletePet", "tags": ["admin"]},
    }
}


async def load(world, paths, options=None, server=None, **how):
    document = {"openapi": "3.1.0", "paths": paths, "servers": [{"url": server}] if server else []}
    outcome = await import_openapi(
        world.operator, json.dumps(document).encode(), world.domain, options, **how
    )
    return removed_afterwards(world, outcome)


@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("petstore.yaml", 19),
        ("slack.json", 174),
        ("discord.json", 242),
    ],
)
async def test_every_operation_of_a_real_api_calls_its_mock(world, file, count):
    """tests/importers checks each built request against the document. Here it must arrive as built."""
    service = await mock(world, lambda seen: {"key": seen.headers["Idempotency-Key"]})
    data = shared_data(f"openapi/{file}").read_bytes()
    options = {
        "base_url": f"{service.url}/v1",
        "auth": {"type": "bearer", "token": f"env:{set_secret(world, 'k')}"},
    }
    outcome = removed_afterwards(world, await import_openapi(world.operator, data, world.domain, options))
    assert (len(outcome.registered), outcome.skipped, outcome.disabled) == (count, [], [])

    async def check(capability_id, tool):
        root = tool["input_schema"]
        wanted = {*root.get("required", []), *list(root["properties"])[-1:]}
        wanted |= {name for key in wanted for name in root.get("dependentRequired", {}).get(key, [])}
        params = {key: fitting(schema, root) for key, schema in root["properties"].items() if key in wanted}
        proposal = await world.operator.propose(capability_id, params)
        result = await world.operator.execute(proposal, timeout_ms=60_000)
        assert result.ok, (capability_id, result.error)
        seen = next(each for each in service.seen if each.headers["Idempotency-Key"] == result.data["key"])
        built = build_request(Binding.model_validate(tool["binding"]), options["base_url"], proposal.params)
        assert (seen.method, service.url + seen.url, seen.body) == (built.method, built.url, built.body)
        assert {name: seen.headers[name] for name in built.headers} == built.headers
        assert seen.headers["Authorization"] == "Bearer k"

    tools = read_openapi(data, omit_parameters=["token"] if file == "slack.json" else []).tools
    await asyncio.gather(*map(check, outcome.registered, tools))
    again = await import_openapi(world.operator, data, world.domain)
    assert (again.registered, again.new, again.changed) == (outcome.registered, [], [])


async def test_requests_and_replies_pass_unharmed(world):
    replies = {
        "empty": web.Response(status=204),
        "text": web.Response(text="plain"),
        "binary": web.Response(body=b"\xff\x00", content_type="image/png"),
        "odd": web.json_response({"name": 7}, headers={"Set-Cookie": "session=ann"}),
    }
    service = await mock(world, lambda seen: replies.get(seen.url.rpartition("/")[2], {"name": "Rex"}))
    await load(world, PETS, server=service.url)

    async def get(pet):
        return await world.operator.call(world.id("getPet"), {"id": pet})

    results = [await get(name) for name in replies]
    assert [each.data for each in results] == [
        None,
        "plain",
        {"content_type": "image/png", "base64": "/wA="},
        {"name": 7},
    ]
    assert "/name" in results[-1].warnings[0]
    for value, sent in (("..", "%2E%2E"), ("../a?b#c", "..%2Fa%3Fb%23c"), ("猫 %41", "%E7%8C%AB%20%2541")):
        assert (await get(value)).warnings is None
        assert service.seen[-1].url == f"/pets/{sent}" and "Cookie" not in service.seen[-1].headers

    service.answer = lambda seen: seen.hang_up()
    for name in ("putPet", "deletePet"):
        service.seen.clear()
        assert (await world.operator.call(world.id(name), {"id": "1"})).status == "outcome_unknown"
        assert len(service.seen) == 1

    service.answer = lambda seen: asyncio.Future()
    await load(world, PETS, {"timeout": "300ms"}, service.url)
    unanswered = await world.operator.call(world.id("putPet"), {"id": "1"}, timeout_ms=20_000)
    assert unanswered.status == "outcome_unknown" and unanswered.elapsed_ms < 10_000


async def test_importing_again_follows_the_document_and_keeps_the_options(world):
    service = await mock(world, lambda seen: {"name": "Rex"})
    overrides = {
        "putPet": {"approval": True, "sensitive": ["id"]},
        "GET /pets/*": {"examples": ["Who is Rex?"]},
    }
    options = {"base_url": service.url, "exclude": ["tag:admin"], "overrides": overrides}
    preview = await load(world, PETS, options, dry_run=True)
    assert await world.operator.control("source.get", domain=world.domain) is None
    first = await load(world, PETS, options)
    assert preview.new == first.new == [world.id("getPet@1.0.0"), world.id("putPet@1.0.0")]

    paths = copy.deepcopy(PETS)
    paths["/pets/{id}"]["parameters"].append({"name": "lang", "in": "query", "schema": {"type": "string"}})
    paths["/pets"] = {"get": {"operationId": "listPets"}, "post": {"operationId": "addPet"}}
    second = await load(world, paths)
    assert second.changed == [world.id("getPet@1.1.0"), world.id("putPet@1.1.0")]
    assert (second.deprecated, second.disabled) == (first.new, [world.id("addPet@1.0.0")])
    call = world.operator.call
    assert (await call(world.id("getPet"), {"id": "1"})).capability_id == world.id("getPet@1.1.0")
    assert (await call(world.id("getPet@1.0.0"), {"id": "1"})).ok and (await call(world.id("listPets"))).ok
    assert (await world.operator.propose(world.id("putPet"), {"id": "1"})).needs_approval

    # Neither a change nor a spell of absence enables an operation.
    await load(world, paths | {"/pets": {"get": {"operationId": "listPets"}}})
    paths["/pets"]["post"]["parameters"] = [{"name": "dry", "in": "query", "schema": {"type": "boolean"}}]
    paths["/pets"].pop("get")
    third = await load(world, paths, {"overrides": {"getPet": {"approval": True}}})
    assert third.disabled == [world.id("addPet@1.1.0")]
    # The older version would be a way around the new approval.
    assert third.retired == [world.id("getPet@1.0.0"), world.id("listPets@1.0.0")]
    assert (await call(world.id("addPet"))).status == "retired"
    await world.operator.control("capability.set_state", capability=world.id("addPet@1.1.0"), state="active")
    assert (await load(world, paths)).disabled == [] and (await call(world.id("addPet"))).ok


async def test_neither_an_override_nor_an_older_version_gets_around_an_import(world):
    service = await mock(world, lambda seen: {})
    read = {"operationId": "read", "parameters": [{"name": "sudo", "in": "query"}]}
    turns, returns = {"operationId": "turns"}, {"operationId": "returns"}
    paths = {"/a": {"get": read}, "/b": {"get": turns}}
    options = {"base_url": service.url, "overrides": {"*": {"idempotent": True}}}
    await load(world, paths | {"/c": {"get": returns}}, options)
    await load(world, paths)
    paths |= {"/b": {"delete": turns}, "/c": {"delete": returns}, "/d": {"delete": {"operationId": "new"}}}
    later = await load(world, paths, {"omit_parameters": ["sudo"]})
    assert later.disabled == [world.id(each) for each in ("turns@1.1.0", "returns@1.0.0", "new@1.0.0")]
    assert later.retired == [world.id("read@1.0.0")]
    assert (await world.operator.call(world.id("read"), {"sudo": "root"})).status == "invalid_params"


async def test_mistakes_in_an_import_are_named_before_anything_changes(world):
    service, other = await mock(world, dict), await mock(world, dict)
    auth = {"type": "bearer", "token": f"env:{set_secret(world, 'k')}"}
    await load(world, PETS, {"auth": auth}, service.url)
    mistakes = [
        ({}, None, "--base-url"),
        ({}, other.url, "give its auth again"),
        ({"overrides": {"putpet": {"approval": True}}}, service.url, "no tool matches 'putpet'"),
        ({"overrides": {"putPet": {"aproval": True}}}, service.url, "aproval is not one of"),
        ({"auth": {"type": "bearer", "token": "xoxb-123"}}, service.url, "env:NAME"),
    ]
    for options, server, message in mistakes:
        with pytest.raises(DocumentError, match=message) as raised:
            await load(world, PETS, options, server)
        assert "xoxb" not in str(raised.value)

    cats = {"/cats": {"get": {}}}
    with pytest.raises(ReachError, match="another service"):
        await load(world, cats, {}, other.url, reset=True)
    assert (await load(world, cats, {}, other.url, name="cats")).registered == [world.id("get_cats@1.0.0")]
    assert (await load(world, PETS, {}, service.url)).source_changed is False
