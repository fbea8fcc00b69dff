"""The broker's own exchanges and queues, and the code that declares them. Clients can declare nothing."""

from typing import Any

import aiormq

from reach_broker.settings import Settings
from reach_contracts import routes

ACK = "reach.ack"
EVENTS = "reach.events"
LEDGER_QUEUE = "reach.ledger"
OVERFLOW = "reach.overflow"
# A private queue goes when its consumer does. This covers one that was never consumed.
UNUSED_QUEUE_MS = 30_000
REPLY_QUEUE_BYTES = 256 * 1024 * 1024


def suspects_queue(stage: str) -> str:
    """Requests that were in hand when two workers died. They are taken one at a time."""
    return f"{stage}.suspects"


async def declare_shared(channel: aiormq.Channel, settings: Settings) -> None:
    for stage in (*routes.STAGES, OVERFLOW):
        await channel.exchange_declare(stage, exchange_type="fanout", durable=True)
        await declare_queue(channel, stage, settings)
        await channel.queue_bind(stage, stage)
        await declare_queue(channel, suspects_queue(stage), settings)
    await channel.exchange_declare(routes.OUTCOME, exchange_type="direct", durable=True)
    await declare_queue(channel, LEDGER_QUEUE, settings)
    await channel.queue_bind(LEDGER_QUEUE, routes.OUTCOME, routes.LEDGER)
    await channel.exchange_declare(EVENTS, exchange_type="fanout", durable=True)
    await channel.queue_declare(
        ACK, durable=True, arguments={"x-queue-type": "quorum", "x-delivery-limit": -1}
    )


async def declare_queue(channel: aiormq.Channel, name: str, settings: Settings) -> None:
    await channel.queue_declare(name, durable=True, arguments={"x-queue-type": settings.queue_type})


async def declare_private(channel: aiormq.Channel, name: str) -> None:
    """A queue for one connection of one process. It is bounded, since that process may never read it."""
    arguments: dict[str, Any] = {
        "x-queue-type": "classic",
        "x-expires": UNUSED_QUEUE_MS,
        "x-max-length-bytes": REPLY_QUEUE_BYTES,
    }
    await channel.queue_declare(name, durable=True, auto_delete=True, arguments=arguments)


def policies(settings: Settings) -> dict[str, dict[str, Any]]:
    """Limits are policies, not queue arguments, so that changing one needs no new queue."""
    limit = {"max-length": settings.max_queue_length, "max-length-bytes": 1024**3}
    # Quorum queues can dead-letter only their oldest message, not the newest.
    overflow = "reject-publish-dlx" if settings.queue_type == "classic" else "drop-head"
    stages = {**limit, "overflow": overflow, "dead-letter-exchange": OVERFLOW}
    definitions = {
        "reach-stages": (r"^reach\.(discover|propose|execute|control)$", stages),
        "reach-spill": (r"^reach\.(overflow|ledger)$", limit),
        "reach-work": (r"^reach\.work:", {**limit, "message-ttl": 120_000, "expires": 86_400_000}),
    }
    return {
        name: {"pattern": pattern, "definition": definition, "apply-to": "queues"}
        for name, (pattern, definition) in definitions.items()
    }
