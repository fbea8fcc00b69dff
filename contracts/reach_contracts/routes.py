"""The exchanges and queues that clients touch."""

import re
from functools import lru_cache

from reach_contracts.ids import digest

DISCOVER = "reach.discover"
PROPOSE = "reach.propose"
EXECUTE = "reach.execute"
CONTROL = "reach.control"
OUTCOME = "reach.outcome"
STAGES = (DISCOVER, PROPOSE, EXECUTE, CONTROL)

# The routing key on `reach.outcome` for work that has a record.
LEDGER = "ledger"
DIRECT_REPLY = "amq.rabbitmq.reply-to"


def reply_prefix(identity: str) -> str:
    return f"reach.reply:{identity}:"


@lru_cache(maxsize=4096)
def work_queue(owner: str, key: str, *, nested: bool) -> str:
    """Nested calls have a queue of their own, so that they never wait behind the calls that await them."""
    if len(key.encode()) > 150:
        key = f"{key[:24]}~{digest(key)}"
    return f"reach.work:{owner}:{key}{':nested' if nested else ''}"


def permissions(identity: str) -> dict[str, str]:
    """All that RabbitMQ lets an identity do."""
    public = "|".join(map(re.escape, (*STAGES, OUTCOME)))
    return {
        "configure": "^$",
        "write": f"^({public})$",
        "read": rf"^reach\.(reply|work):{re.escape(identity)}:.+$",
    }
