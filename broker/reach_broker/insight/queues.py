"""What waits in RabbitMQ. It counts messages, and a message may be a frame of many calls."""

from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import aiormq
import httpx

from agent_reach.link.amqp import Link
from reach_broker import topology
from reach_broker.management import Management
from reach_contracts import limits, routes

LONGEST_QUEUES = 100


class SharedQueue(NamedTuple):
    queue: str
    pool: str
    harm: str
    """What happens while nobody consumes it."""


SHARED = {
    "discover": SharedQueue(routes.DISCOVER, "discovery", "Discover does not answer."),
    "propose": SharedQueue(routes.PROPOSE, "validation", "Propose does not answer."),
    "execute": SharedQueue(routes.EXECUTE, "execution", "No call is run or accepted."),
    "ack": SharedQueue(topology.ACK, "ack", "Tasks do not settle; the audit and these figures fall behind."),
    "control": SharedQueue(routes.CONTROL, "control", "Nobody can connect, register or start a task."),
}


class Depth(NamedTuple):
    messages: int
    consumers: int


async def shared_depths(link: Link) -> dict[str, Depth]:
    """By stage. Asked over AMQP, since the management API's figures are seconds old."""
    depths = {}

    async def ask(channel: aiormq.Channel) -> None:
        for stage, shared in SHARED.items():
            found = await channel.queue_declare(shared.queue, passive=True)
            depths[stage] = Depth(found.message_count or 0, found.consumer_count or 0)

    await link.declare(ask)
    return depths


def calls_in(messages: int, bytes_a_message: float | None, bytes_a_call: float | None) -> int:
    """An estimate from their sizes. A message too large to be a frame is one call."""
    if not bytes_a_message or not bytes_a_call or bytes_a_message > limits.FRAME_BYTES:
        return messages
    return round(messages * min(max(bytes_a_message / bytes_a_call, 1), limits.FRAME_ENVELOPES))


class QueueStatistics(Management):
    async def longest(self) -> dict[str, dict[str, Any]]:
        """By name, the stage and work queues that hold the most."""
        query = {
            "page": 1,
            "page_size": LONGEST_QUEUES,
            "name": r"^reach\.(?!reply:|events:)",
            "use_regex": "true",
            "sort": "messages_ready",
            "sort_reverse": "true",
            "columns": "name,messages_ready,message_bytes_ready",
        }
        page = await self._request("GET", f"queues/{self._vhost}?{urlencode(query, quote_via=quote)}")
        return {each["name"]: each for each in page["items"] if each.get("messages_ready")} if page else {}

    async def alarms(self) -> list[str]:
        """The resources that some node is short of, such as `memory` and `disk`."""
        try:
            await self._request("GET", "health/checks/alarms")
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                raise
            return sorted({alarm["resource"] for alarm in error.response.json()["alarms"]})
        return []
