"""Putting capabilities into the registry."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from agent_reach.connection import Connection
from reach_contracts import ids, limits, routes
from reach_contracts.control import Register, Registered
from reach_contracts.requests import Discover

BATCH_SPECS = 250
BATCH_BYTES = 2 * limits.MIB
REGISTER_WAIT_MS = 120_000


def batches(specs: Sequence[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for spec in specs:
        spec_size = len(to_json(spec))
        if batch and (len(batch) == BATCH_SPECS or size + spec_size > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(spec)
        size += spec_size
    if batch:
        yield batch


async def register_all(
    connection: Connection,
    specs: Sequence[dict[str, Any]],
    *,
    draft: bool = False,
    disabled: Sequence[str] = (),
    on_behalf_of: str | None = None,
    on_batch: Callable[[int], object] | None = None,
) -> Registered:
    """Register any number of specs, in order. With `on_batch`, each batch is awaited in Discover."""
    outcome = Registered()
    for batch in batches(specs):
        request = Register(capabilities=batch, draft=draft, disabled=list(disabled))
        result = await connection.control("register", request, REGISTER_WAIT_MS, on_behalf_of)
        part = Registered.model_validate(result.unwrap())
        outcome.registered += part.registered
        outcome.skipped += part.skipped
        if on_batch:
            await until_discoverable(connection, REGISTER_WAIT_MS)
            on_batch(len(batch))
    return outcome


async def until_discoverable(connection: Connection, wait_ms: int = 10_000) -> bool:
    """Wait until Discover has indexed this connection's last change. False if it did not answer in time."""
    probe = Discover(
        id=ids.new_id(), query="ready", top_k=1, context={"learn": False}, min_view=connection.view
    )
    return (await connection.request(routes.DISCOVER, probe, wait_ms)).ok
