"""Registering what people bring. The command line, the gateway and `reach apply` all come through here."""

import asyncio
from collections.abc import Callable

from agent_reach import ReachAgent
from agent_reach.registration import REGISTER_WAIT_MS, batches, until_discoverable
from reach_broker.importers.catalog import read_catalog
from reach_broker.importers.documents import DocumentError
from reach_contracts.control import Registered, Skipped
from reach_contracts.status import Status

OnProgress = Callable[[int, int], object]
"""Called with how many tools are done, and how many there are."""


async def register_document(
    agent: ReachAgent, data: bytes, domain: str | None = None, *, on_progress: OnProgress | None = None
) -> Registered:
    """Once it returns, Discover finds the tools. Raises DocumentError or ReachError."""
    catalog = await asyncio.to_thread(read_catalog, data)
    if domain is None:
        raise DocumentError("a catalog needs a domain for its tools; give one with --domain")
    outcome = Registered()
    for each in catalog.skipped:
        name = each.name or f"line {each.line}"
        outcome.skipped.append(Skipped(name=name, status=Status.BAD_REQUEST, reason=each.reason))
    done = 0
    for batch in batches([tool | {"domain": domain} for tool in catalog.tools]):
        result = await agent.ask("register", {"capabilities": batch}, REGISTER_WAIT_MS)
        part = Registered.model_validate(result.unwrap())
        outcome.registered += part.registered
        outcome.skipped += part.skipped
        await until_discoverable(agent.connection, REGISTER_WAIT_MS)
        done += len(batch)
        if on_progress:
            on_progress(done, len(catalog.tools))
    return outcome
