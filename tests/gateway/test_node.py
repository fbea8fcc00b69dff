"""The official TypeScript clients and the conformance suite. They need npm, and Node 22 or later."""

import json
import os
import shutil
import subprocess

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.gateway.support import HERE, REACH, output_of

pytestmark = pytest.mark.slow
SCENARIOS = {
    "2025-11-25": [
        "server-initialize",
        "server-session-lifecycle",
        "ping",
        "tools-list",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
    ],
    "2026-07-28": [
        "server-stateless",
        "tools-list",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
        "caching",
        "http-header-validation",
    ],
}
# These checks need the suite's own diagnostic tools, or prompts and resources, which the server has not.
OUT_OF_REACH = {
    "server-stateless": {
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel",
    },
    "caching": {
        "sep-2549-prompts-list-caching-hints",
        "sep-2549-resources-list-caching-hints",
        "sep-2549-resources-templates-list-caching-hints",
    },
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = shutil.copytree(HERE / "node", tmp_path_factory.mktemp("node") / "project")
    subprocess.run(
        ["npm", "install", "--engine-strict", "--ignore-scripts", "--silent"], cwd=folder, check=True
    )
    return folder


@pytest.fixture
async def signed_url(buyer):
    """The suite cannot send a token, so this adds one and passes everything else on as it is."""

    async def forward(request):
        headers = [*request.headers.items(), ("Authorization", f"Bearer {buyer['token']}")]
        async with session.request(
            request.method, f"{buyer['gateway']}/mcp", headers=headers, data=await request.read()
        ) as answer:
            return web.Response(status=answer.status, headers=answer.headers, body=await answer.read())

    async with aiohttp.ClientSession() as session, RawTestServer(forward) as proxy:
        yield str(proxy.make_url("/mcp"))


async def test_the_official_typescript_clients(project, shop, buyer):
    env = os.environ | {"REACH_TEST": json.dumps(buyer | {"command": [*REACH, "mcp"]})}
    printed = await output_of("node", "find_and_call.js", cwd=project, env=env)
    assert [json.loads(line) for line in printed.splitlines()] == [
        [revision, {"city": "Oslo", "days": 1}] for revision in (None, None, "2026-07-28", "2026-07-28")
    ]


@pytest.mark.parametrize(
    ("revision", "scenario"), [(revision, each) for revision, names in SCENARIOS.items() for each in names]
)
async def test_conformance(project, signed_url, tmp_path, revision, scenario):
    command = [
        "server",
        "--url",
        signed_url,
        "--spec-version",
        revision,
        "--scenario",
        scenario,
        "-o",
        tmp_path,
    ]
    await output_of("node_modules/.bin/conformance", *command, cwd=project, check=False)
    [report] = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    assert any(each["status"] == "SUCCESS" for each in checks)
    faults = [each for each in checks if each["status"] in ("FAILURE", "WARNING")]
    assert {each["id"] for each in faults} == OUT_OF_REACH.get(scenario, set()), faults
