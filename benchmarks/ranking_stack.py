"""A stack of the benchmark's own, with catalogs registered as users register them."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_reach import ReachAgent
from agent_reach.home import credential_file
from agent_reach.registration import register_all
from benchmarks.ranking_data import Tool
from reach_infra.stack import Stack


@contextmanager
def own_stack() -> Iterator[tuple[Stack, str]]:
    """With the operator's URL."""
    with TemporaryDirectory() as scratch, Stack(Path(scratch)) as stack:
        yield stack, credential_file("operator", Path(scratch)).read_text()


async def register(operator: ReachAgent, domain: str, tools: Sequence[Tool]) -> dict[str, str]:
    """Returns the ids by name, once Discover finds them."""
    specs = [{"domain": domain, **tool} for tool in tools]
    outcome = await register_all(operator.connection, specs, on_batch=lambda _: None)
    if outcome.skipped:
        raise SystemExit(f"{len(outcome.skipped)} tools were refused. The first: {outcome.skipped[0]}")
    return dict(zip((tool["name"] for tool in tools), outcome.registered, strict=True))


@asynccontextmanager
async def identity(operator: ReachAgent, name: str, *allow: str) -> AsyncIterator[ReachAgent]:
    credentials = await operator.control("identity.add", name=name, rights={"allow": allow})
    async with ReachAgent(credentials["url"], default_timeout_ms=60_000) as agent:
        yield agent
